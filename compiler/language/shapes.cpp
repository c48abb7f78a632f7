#include "compiler/language/shapes.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/language/indices.h"

namespace kiln::language {

bool DeclaredShape::is_open(const syntax::Node& node) const {
  return node.as<syntax::Name>() && !scope_.slots.contains(node.span.text());
}

std::vector<DeclaredShape::Part> DeclaredShape::parts() const {
  std::vector<Part> result;
  for (const syntax::Node* item : declaration_.shape) {
    const auto* splice = item->as<syntax::Splice>();
    result.push_back(splice ? Part{splice->pack, true} : Part{.node = item, .spliced = false, .width = 1});
  }
  return result;
}

void DeclaredShape::evaluate(Part& part) {
  if (is_open(*part.node)) return;
  part.value = evaluator_.constant(*part.node, scope_);
  if (const auto* pack = std::get_if<Pack>(&*part.value); pack && part.spliced) {
    part.width = pack->size();
  } else {
    require_number(*part.value, part.node->span);
  }
}

/// Gives the one part without a width the dimensions that the others leave.
void DeclaredShape::spread(std::vector<Part>& parts, std::size_t rank, const std::string& actual) const {
  Part* free = nullptr;
  std::size_t taken = 0;
  for (Part& part : parts) {
    if (free && !part.width) {
      fail(part.node->span, "the lengths of {} and {} are both unknown\nanother tensor or a list must fix one of them",
           quote(free->node->span), quote(part.node->span));
    }
    if (!part.width) free = &part;
    taken += part.width.value_or(0);
  }
  if (free ? taken > rank : taken != rank) {
    fail(declaration_.span, "{} must have {}{} dimensions, but {}", declaration_.name.text(), free ? "at least " : "",
         taken, actual);
  }
  if (free) free->width = rank - taken;
}

bool DeclaredShape::has_several_packs() const { return std::ranges::count_if(parts(), &Part::spliced) > 1; }

void DeclaredShape::take(const Shape& actual) {
  std::vector<Part> all = parts();
  for (Part& part : all) {
    if (part.spliced && has_several_packs()) evaluate(part);
  }
  spread(all, actual.size(), fmt::format("its shape is [{}]", fmt::join(actual, ", ")));
  auto size = actual.begin();
  for (const Part& part : all) {
    Pack sizes;
    while (sizes.size() < *part.width) sizes.push_back(static_integer(*size++));
    if (is_open(*part.node)) scope_.declare(part.node->span, {part.spliced ? Value(sizes) : Value(sizes[0])});
  }
}

void DeclaredShape::check(const Shape& actual) {
  const std::string found = fmt::format("its shape is [{}]", fmt::join(actual, ", "));
  std::vector<Part> all = parts();
  for (Part& part : all) evaluate(part);
  spread(all, actual.size(), found);
  const std::vector<std::optional<int64_t>> expected = sizes(actual.size());
  std::size_t dimension = 0;
  for (const Part& part : all) {
    for (const std::size_t end = dimension + *part.width; dimension < end; ++dimension) {
      if (expected[dimension].value_or(actual[dimension]) == actual[dimension]) continue;
      fail(part.node->span, "dimension {} of {} must have size {}, but {}{}", dimension, declaration_.name.text(),
           *expected[dimension], found, evaluator_.explain(*part.node, scope_));
    }
  }
}

std::optional<std::size_t> DeclaredShape::rank() {
  std::size_t count = 0;
  for (Part& part : parts()) {
    if (part.spliced) evaluate(part);
    if (!part.width) return std::nullopt;
    count += *part.width;
  }
  return count;
}

std::vector<std::optional<int64_t>> DeclaredShape::sizes(std::size_t rank) {
  std::vector<Part> all = parts();
  for (Part& part : all) evaluate(part);
  spread(all, rank, fmt::format("it is defined with {} indices", rank));
  std::vector<std::optional<int64_t>> result;
  for (const Part& part : all) {
    const Pack* pack = part.value ? std::get_if<Pack>(&*part.value) : nullptr;
    for (std::size_t element = 0; element < *part.width; ++element) {
      std::optional<int64_t>& size = result.emplace_back();
      if (!part.value) continue;
      size = require_size(pack ? (*pack)[element] : std::get<Number>(*part.value), *part.node, scope_, evaluator_);
    }
  }
  return result;
}

}  // namespace kiln::language

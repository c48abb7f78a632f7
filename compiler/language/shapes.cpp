#include "compiler/language/shapes.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/language/indices.h"
#include "support/names.h"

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
    fail(declaration_.span, "{} must have {}{}, but {}", declaration_.name.text(), free ? "at least " : "",
         counted(taken, "dimension"), actual);
  }
  if (free) free->width = rank - taken;
}

/// The length of a known pack that `name` meets in the arithmetic or the comparisons of `node`.
std::optional<std::size_t> DeclaredShape::length_met(std::string_view name, const syntax::Node& node) {
  bool is_mentioned = false;
  std::optional<std::size_t> length;
  for (std::vector<const syntax::Node*> pending = {&node}; !pending.empty();) {
    const syntax::Node& next = *pending.back();
    pending.pop_back();
    if (next.as<syntax::Name>()) {
      is_mentioned = is_mentioned || next.span.text() == name;
      const auto slot = scope_.slots.find(next.span.text());
      const Pack* pack =
          slot != scope_.slots.end() && slot->second.value ? std::get_if<Pack>(&*slot->second.value) : nullptr;
      if (pack) length = pack->size();
    }
    if (next.as<syntax::Subscript>() || next.as<syntax::List>()) continue;
    const auto* chain = next.as<syntax::Chain>();
    for (const syntax::Node* child : syntax::children(next)) {
      if (!chain || chain->kind != syntax::Chain::Kind::logical) {
        pending.push_back(child);
      } else if (const auto found = length_met(name, *child)) {
        return found;
      }
    }
  }
  return is_mentioned ? length : std::nullopt;
}

std::optional<std::size_t> DeclaredShape::length_met(std::string_view name) {
  std::vector<const syntax::Node*> places;
  for (const syntax::Let& let : def_.lets) places.push_back(let.value);
  for (const syntax::Require& requirement : def_.requirements) places.push_back(requirement.condition);
  for (const syntax::TensorDeclaration& output : def_.outputs) places.append_range(output.shape);
  for (const syntax::Node* place : places) {
    if (const auto length = length_met(name, *place)) return length;
  }
  return std::nullopt;
}

bool DeclaredShape::has_several_packs() const { return std::ranges::count_if(parts(), &Part::spliced) > 1; }

void DeclaredShape::take(const Shape& actual, bool is_callers) {
  std::vector<Part> all = parts();
  for (Part& part : all) {
    if (!part.spliced || !has_several_packs()) continue;
    evaluate(part);
    if (is_open(*part.node)) part.width = length_met(part.node->span.text());
  }
  spread(all, actual.size(), "its shape is " + spell(actual));
  auto size = actual.begin();
  for (const Part& part : all) {
    Pack sizes;
    for (std::size_t element = 0; element < *part.width; ++element, ++size) {
      const auto place = part.spliced ? std::optional(element) : std::nullopt;
      const bool is_new = is_callers && is_open(*part.node);
      sizes.push_back(
          static_integer(is_new ? evaluator_.sizes.take(part.node->span.text(), place, size->constant()) : *size));
    }
    if (is_open(*part.node)) scope_.declare(part.node->span, {part.spliced ? Value(sizes) : Value(sizes[0])});
  }
}

void DeclaredShape::check(const Shape& actual) {
  const std::string found = "its shape is " + spell(actual);
  std::vector<Part> all = parts();
  for (Part& part : all) evaluate(part);
  spread(all, actual.size(), found);
  const std::vector<std::optional<ir::Index>> expected = sizes(actual.size());
  std::size_t dimension = 0;
  for (const Part& part : all) {
    for (const std::size_t end = dimension + *part.width; dimension < end; ++dimension) {
      if (!expected[dimension] || agree(*expected[dimension], actual[dimension], part.node->span, evaluator_.sizes))
        continue;
      fail(part.node->span, "dimension {} of {} must have size {}, but {}{}", dimension, declaration_.name.text(),
           to_string(*expected[dimension]), found, evaluator_.explain(*part.node, scope_));
    }
  }
}

Shape DeclaredShape::generalize(const Shape& typical) {
  Shape shape;
  for (const std::optional<ir::Index>& size : sizes(typical.size()))
    shape.push_back(size.value_or(typical[shape.size()]));
  return shape;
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

std::vector<std::optional<ir::Index>> DeclaredShape::sizes(std::size_t rank) {
  std::vector<Part> all = parts();
  for (Part& part : all) evaluate(part);
  spread(all, rank, fmt::format("it is defined with {} indices", rank));
  std::vector<std::optional<ir::Index>> result;
  for (const Part& part : all) {
    const Pack* pack = part.value ? std::get_if<Pack>(&*part.value) : nullptr;
    for (std::size_t element = 0; element < *part.width; ++element) {
      std::optional<ir::Index>& size = result.emplace_back();
      if (!part.value) continue;
      size = require_size(pack ? (*pack)[element] : std::get<Number>(*part.value), *part.node, scope_, evaluator_);
    }
  }
  return result;
}

}  // namespace kiln::language

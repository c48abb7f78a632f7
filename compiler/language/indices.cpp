#include "compiler/language/indices.h"

#include <algorithm>

#include "compiler/language/limits.h"
#include "kiln/tensor_type.hpp"

namespace kiln::language {

ir::Index require_size(const Number& number, const syntax::Node& node, const Scope& scope, Evaluator& evaluator) {
  if (const auto* dynamic = number.expr.as<ir::IndexValue>()) {
    evaluator.sizes.require(ir::test(ir::Condition::non_negative(dynamic->index)), node.span,
                            fmt::format("the size {} cannot be negative", to_string(dynamic->index)));
    return dynamic->index;
  }
  if (!number.expr.as<ir::Constant>()) {
    fail(node.span,
         "{} cannot follow run-time sizes\nin a shape they may be added, multiplied, and divided by constants",
         quote(node.span));
  }
  const std::optional<int64_t> size = number.as_integer();
  if (size && *size >= 0 && *size <= kMaxBytes) return *size;
  const char* fault = !is_integer(number.type()) ? "must be an integer"
                      : size && *size < 0        ? "cannot be negative"
                                                 : "is limited to 2^62";
  fail(node.span, "a size {}, but {} is {}{}{}", fault, quote(node.span), *spell(number),
       evaluator.explain(node, scope),
       is_real(number.type()) ? "\nwrite an integer without a point, and divide integers with //" : "");
}

IndexInference::IndexInference(Evaluator& evaluator, Scope& scope, const std::vector<syntax::Index>& indices,
                               const std::vector<const syntax::Node*>& bodies, std::optional<std::size_t> rank)
    : evaluator_(evaluator), scope_(scope), indices_(indices) {
  declare(indices);
  if (rank) {
    Use& left_side = uses_.emplace_back(Use{.shape = Shape(*rank)});
    for (const Local& local : locals_) left_side.items.push_back({local.length});
  }
  const auto is_open = [](const syntax::Index& index) { return index.is_pack || !index.extent; };
  if (std::ranges::none_of(indices, is_open)) return;
  for (const syntax::Node* body : bodies) {
    if (body) read(*body);
  }
  solve();
}

std::size_t IndexInference::new_length(std::optional<std::size_t> hint) {
  lengths_.push_back({.parent = lengths_.size(), .hint = hint});
  return lengths_.size() - 1;
}

std::size_t IndexInference::root(std::size_t length) const {
  while (lengths_[length].parent != length) length = lengths_[length].parent;
  return length;
}

IndexInference::LengthId IndexInference::meet(LengthId a, LengthId b) {
  if (!a || !b) return a ? a : b;
  const std::size_t older = std::min(root(*a), root(*b));
  const std::size_t newer = std::max(root(*a), root(*b));
  lengths_[newer].parent = older;
  if (!lengths_[older].hint) lengths_[older].hint = lengths_[newer].hint;
  return older;
}

std::optional<std::size_t> IndexInference::width(LengthId length) const {
  return length ? lengths_[root(*length)].value : 1;
}

const IndexInference::Local* IndexInference::find_local(const syntax::Node& node) const {
  if (!node.as<syntax::Name>()) return nullptr;
  const auto found = std::find_if(locals_.rbegin(), locals_.rend(),
                                  [&](const Local& local) { return local.name == node.span.text(); });
  return found == locals_.rend() ? nullptr : &*found;
}

void IndexInference::declare(const std::vector<syntax::Index>& indices) {
  if (std::ssize(indices) > kMaxNesting) fail(indices.back().name, "indices are limited to {} at once", kMaxNesting);
  std::vector<Local> opened;
  for (const syntax::Index& index : indices) {
    const LengthId extent = index.extent ? read(*index.extent) : std::nullopt;
    opened.push_back({index.name.text(), index.is_pack ? meet(new_length(), extent) : std::nullopt, &index});
  }
  locals_.append_range(opened);
}

IndexInference::LengthId IndexInference::read(const syntax::Node& node) {
  if (const Local* local = find_local(node)) return local->length;
  if (node.as<syntax::Name>()) {
    const std::optional<Value> value = evaluator_.find(node.span, scope_);
    const Pack* pack = value ? std::get_if<Pack>(&*value) : nullptr;
    return pack ? LengthId(new_length(pack->size())) : std::nullopt;
  }
  if (const auto* chain = node.as<syntax::Chain>()) return read_chain(*chain);
  if (const auto* subscript = node.as<syntax::Subscript>()) return read_subscript(*subscript);
  if (const auto* choice = node.as<syntax::Conditional>()) {
    if (const auto truth = static_truth(*choice->condition)) return read(*truth ? *choice->if_true : *choice->if_false);
  }

  const auto outer = std::ssize(locals_);
  if (const auto* reduction = node.as<syntax::Reduction>()) declare(reduction->indices);
  if (const auto* lambda = node.as<syntax::Function>()) locals_.push_back({lambda->parameters[0].name.text()});
  const bool is_elementwise = !node.as<syntax::Reduction>() && !node.as<syntax::Function>() && !node.as<syntax::List>();
  const std::vector<const syntax::Node*> children = syntax::children(node);
  LengthId length;
  for (const syntax::Node* child : children) {
    const LengthId inner = read(*child);
    if (is_elementwise) length = meet(length, inner);
  }
  locals_.erase(locals_.begin() + outer, locals_.end());
  if (!node.as<syntax::List>()) return length;
  const bool splices = std::ranges::any_of(children, [](auto* item) { return item->template as<syntax::Splice>(); });
  return new_length(splices ? std::nullopt : std::optional(children.size()));
}

IndexInference::LengthId IndexInference::read_chain(const syntax::Chain& chain) {
  LengthId length;
  for (const syntax::Node* operand : chain.operands) {
    const bool decides = chain.operators[0].text() == "or";
    if (chain.kind == syntax::Chain::Kind::logical && static_truth(*operand) == decides) break;
    length = meet(length, read(*operand));
  }
  return chain.kind == syntax::Chain::Kind::arithmetic ? length : std::nullopt;
}

IndexInference::LengthId IndexInference::read_subscript(const syntax::Subscript& subscript) {
  Use use{.subject = subscript.subject->span};
  LengthId last;
  for (const syntax::Node* item : subscript.items) {
    const auto* splice = item->as<syntax::Splice>();
    const Local* local = find_local(splice ? *splice->pack : *item);
    const syntax::Index* index = local ? local->index : nullptr;
    last = read(*item);
    if (splice && !last) last = new_length();
    use.items.push_back({last, index && index->is_pack == last.has_value() ? index : nullptr});
  }
  const bool is_named = subscript.subject->as<syntax::Name>() && !find_local(*subscript.subject);
  if (!is_named && !is_static(*subscript.subject)) {
    read(*subscript.subject);
    return last;
  }
  const Value subject = evaluator_.evaluate(*subscript.subject, scope_);
  const auto* tensor = std::get_if<Tensor>(&subject);
  const auto* list = std::get_if<Pack>(&subject);
  if ((tensor && tensor->shape) || (list && !last)) {
    use.shape = tensor ? *tensor->shape : Shape{std::ssize(*list)};
    uses_.push_back(std::move(use));
  }
  return list ? last : std::nullopt;
}

/// Whether an expression uses no index and no tensor.
bool IndexInference::is_static(const syntax::Node& node) {
  if (!node.as<syntax::Name>()) {
    return std::ranges::all_of(syntax::children(node), [&](const syntax::Node* child) { return is_static(*child); });
  }
  const std::optional<Value> value = find_local(node) ? std::nullopt : evaluator_.find(node.span, scope_);
  if (!value) return false;
  if (const auto* number = std::get_if<Number>(&*value)) return number->is_static;
  if (const auto* pack = std::get_if<Pack>(&*value)) return std::ranges::all_of(*pack, &Number::is_static);
  return std::holds_alternative<Function>(*value);
}

std::optional<bool> IndexInference::static_truth(const syntax::Node& node) {
  if (const auto* chain = node.as<syntax::Chain>(); chain && chain->kind == syntax::Chain::Kind::logical) {
    const bool decides = chain->operators[0].text() == "or";
    std::optional<bool> result = !decides;
    for (const syntax::Node* operand : chain->operands) {
      const std::optional<bool> truth = static_truth(*operand);
      if (truth == decides) return decides;
      if (!truth) result = std::nullopt;
    }
    return result;
  }
  if (!is_static(node)) return std::nullopt;
  const Number truth = evaluator_.condition(node, scope_);
  return truth.is_known() ? std::optional(truth.is(true)) : std::nullopt;
}

/// Gives a length to the one set of packs in a use that has none, if there is just one.
bool IndexInference::solve(const Use& use) {
  std::optional<std::size_t> unknown;
  std::size_t known = 0;
  std::size_t mentions = 0;
  for (const Item& item : use.items) {
    known += width(item.length).value_or(0);
    if (width(item.length)) continue;
    if (unknown && unknown != root(*item.length)) return false;
    unknown = root(*item.length);
    ++mentions;
  }
  if (unknown) lengths_[*unknown].value = (use.shape.size() - std::min(known, use.shape.size())) / mentions;
  return unknown.has_value();
}

void IndexInference::solve() {
  const auto solve_ranks = [&] {
    while (std::ranges::count_if(uses_, [&](const Use& use) { return solve(use); }) > 0) {
    }
  };
  solve_ranks();
  for (Length& length : lengths_) {
    if (!length.value) length.value = length.hint;
  }
  solve_ranks();
  for (std::size_t place = 0; place < indices_.size(); ++place) {
    const Span& name = indices_[place].name;
    const std::optional<std::size_t> length = width(locals_[place].length);
    if (!length) {
      fail(name,
           "nothing fixes the length of the pack {0}\nsubscript a tensor with it, or give it a pack of extents: {0}... "
           "< S",
           name.text());
    }
    if (std::cmp_greater(*length, kMaxRank))
      fail(name, "{} has {} indices, and the limit is rank {}", name.text(), *length, kMaxRank);
  }
}

std::size_t IndexInference::rank() const {
  std::size_t count = 0;
  for (const Local& local : locals_) count += *width(local.length);
  return count;
}

ir::Index IndexInference::subscripted_extent(const syntax::Index& index, std::size_t element) const {
  const Use* first = nullptr;
  std::size_t first_dimension = 0;
  for (const Use& use : uses_) {
    std::size_t dimension = element;
    for (const Item& item : use.items) {
      if (!width(item.length) || dimension >= use.shape.size()) break;
      if (item.alone == &index && !first) std::tie(first, first_dimension) = std::pair(&use, dimension);
      if (item.alone == &index &&
          !agree(use.shape[dimension], first->shape[first_dimension], use.subject, evaluator_.sizes)) {
        const int64_t one = first->shape[first_dimension].constant();
        const int64_t other = use.shape[dimension].constant();
        fail(use.subject,
             "{0} subscripts dimension {1} of {2}, of size {3}, and dimension {4} of {5}, of size {6}\n"
             "the two must agree, unless its extent is written: {0} < {7}",
             index.name.text(), first_dimension, quote(first->subject), one, dimension, quote(use.subject), other,
             std::min(one, other));
      }
      dimension += *width(item.length);
    }
  }
  if (first) return first->shape[first_dimension];
  fail(index.name, "nothing fixes the extent of {0}, which subscripts no dimension alone\nwrite it: {0}{1} < N",
       index.name.text(), index.is_pack ? "..." : "");
}

ir::Index IndexInference::extent(const syntax::Index& index, std::size_t element,
                                 const std::optional<ir::Index>& declared) {
  if (!index.extent) return declared ? *declared : subscripted_extent(index, element);
  const Span& span = index.extent->span;
  const Value value = evaluator_.constant(*index.extent, scope_);
  const Pack* pack = index.is_pack ? std::get_if<Pack>(&value) : nullptr;
  const std::size_t length = *width(locals_[&index - indices_.data()].length);
  if (pack && pack->size() != length) {
    fail(span, "{} stands for {} indices, but {} has {} elements{}", index.name.text(), length, quote(span),
         pack->size(), evaluator_.explain(*index.extent, scope_));
  }
  return require_size(pack ? (*pack)[element] : require_number(value, span), *index.extent, scope_, evaluator_);
}

Domain IndexInference::open(const std::vector<std::optional<ir::Index>>& declared) {
  Domain domain{evaluator_.new_scope({.parent = &scope_})};
  for (std::size_t place = 0; place < indices_.size(); ++place) {
    const syntax::Index& index = indices_[place];
    Pack elements;
    for (std::size_t element = 0; element < *width(locals_[place].length); ++element) {
      const ir::Index size =
          extent(index, element, declared.empty() ? std::nullopt : declared[domain.variables.size()]);
      const std::string name = index.is_pack ? fmt::format("{}{}", index.name.text(), element) : quote(index.name);
      const ir::Variable& variable = domain.variables.emplace_back(name, size);
      elements.push_back({ir::index_value(size != 0 ? ir::Index(variable) : 0)});
    }
    domain.scope.declare(index.name, {index.is_pack ? Value(elements) : Value(elements[0])});
  }
  return domain;
}

}  // namespace kiln::language

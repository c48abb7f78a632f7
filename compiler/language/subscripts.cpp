#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "compiler/language/evaluator.h"
#include "compiler/language/limits.h"
#include "compiler/language/ranges.h"
#include "support/names.h"

namespace kiln::language {
namespace {

using Op = ir::Operator;

/// One subscript of an access, and what it must stay inside.
struct Position {
  const Number& number;
  const Span& written;
  ir::Index size;
  std::string dimension;
};

std::string advice(const Position& position) {
  const std::string written = quote(position.written);
  const std::string last = to_string(position.size - 1);
  if (position.size == 0) return "there is nothing to read: guard the access with `if` or `where`";
  const std::string repeat_edge = fmt::format("to repeat the edge: clamp({}, 0, {})", written, last);
  if (position.number.is_static) return fmt::format("subscripts run from 0 to {}", last);
  return fmt::format("to skip what is outside, use `where` or `if` with the condition 0 <= {} < {}\n{}", written,
                     to_string(position.size), repeat_edge);
}

/// A proof with run-time sizes, of an access that is in range at the typical ones. What it cannot show for all sizes it
/// leaves for a launch to check.
ir::Interval prove_for_sizes(const Position& position, std::vector<ir::Expr> guards, const syntax::Subscript& subscript,
                             const Span& span, Sizes& sizes) {
  const ir::Expr value = ir::cast(DType::i64, position.number.expr);
  const Range inside{0, static_cast<long double>(position.size.range().high - 1)};
  const auto range = [&] { return range_of(position.number.expr, sizes.with_requirements(guards), inside); };
  const auto is_inside = [&] {
    return range().low >= 0 && is_at_most(position.number.expr, position.size - 1, sizes.with_requirements(guards));
  };
  if (range().empty()) return {0, -1};
  const std::string subject = quote(subscript.subject->span);
  const auto assume = [&](const ir::Index& slack) {
    const ir::Expr test = ir::test(ir::Condition::non_negative(slack));
    const auto* condition = test.as<ir::Test>();
    sizes.require(test, span,
                  fmt::format("{} stays inside {} only if {}", quote(span), subject,
                              condition ? to_string(condition->condition) : "it is never read"),
                  guards);
    guards.push_back(test);
  };
  if (const std::optional<ir::Index> index = ir::as_index(value)) {
    for (const ir::Index& slack : {*index, position.size - 1 - *index}) {
      if (!is_at_most(ir::index_value(-slack), 0, sizes.with_requirements(guards))) assume(least(slack));
    }
  } else if (!is_inside()) {
    assume(position.size - 1);
    if (!is_inside()) {
      fail(span, "{} cannot be shown to stay inside {}{} at all run-time sizes\n{}", quote(position.written),
           position.dimension, subject, advice(position));
    }
  }
  const Range found = range();
  return {static_cast<int64_t>(std::max(found.low, inside.low)),
          static_cast<int64_t>(std::min(found.high, inside.high))};
}

/// Proves that a subscript is in range, and gives the values that it takes: none if the access is never reached.
ir::Interval prove(const Position& position, const std::vector<ir::Expr>& guards, const syntax::Subscript& subscript,
                   const Span& span, Sizes& sizes) {
  const Number& number = position.number;
  if (!is_integer(number.type())) {
    fail(position.written, "a subscript must be an integer, but {} is {}\n{}", quote(position.written),
         describe(number),
         is_real(number.type()) ? "`//` divides integers, and i64(floor(x)) rounds a real number down"
                                : "cast it with i64()");
  }
  if (sizes.any_dynamic()) return prove_for_sizes(position, guards, subscript, span, sizes);
  const Range inside{0, static_cast<long double>(position.size.constant() - 1)};
  const Range range = range_of(number.expr, guards, inside);
  if (range.empty()) return {0, -1};
  if (range.within(inside)) return {static_cast<int64_t>(range.low), static_cast<int64_t>(range.high)};
  const std::string reach = range.low == range.high ? fmt::format("is {:.0f}", range.low)
                                                    : fmt::format("runs from {:.0f} to {:.0f}", range.low, range.high);
  const std::string subject = quote(subscript.subject->span);
  fail(span, "{} is read outside its bounds\n{} {}, but {}{} has size {}\n{}", subject, quote(position.written), reach,
       position.dimension, subject, position.size.constant(), advice(position));
}

}  // namespace

Value Evaluator::evaluate(const syntax::Subscript& subscript, const Span& span, Scope& scope) {
  const Value subject = evaluate(*subscript.subject, scope);
  if (const auto* tensor = std::get_if<Tensor>(&subject)) return read(*tensor, subscript, span, scope);
  const auto* pack = std::get_if<Pack>(&subject);
  if (!pack) {
    fail(span, "only tensors and lists have subscripts, but {} is {}{}", quote(subscript.subject->span),
         describe(subject), explain(*subscript.subject, scope));
  }
  if (subscript.items.size() != 1) fail(span, "a list takes one subscript, not {}", subscript.items.size());
  const syntax::Node& item = *subscript.items[0];
  return broadcast({{{}, item.span, evaluate(item, scope)}}, span,
                   [&](const Pack& position) { return pick(*pack, position[0], subscript, span); });
}

/// One scalar for each dimension. A scalar that is spliced fills the dimensions that the others leave.
Evaluator::Arguments Evaluator::expand_subscripts(const syntax::Subscript& subscript, const Tensor& tensor,
                                                  const Span& span, Scope& scope) {
  Arguments result;
  std::optional<std::ptrdiff_t> filler;
  for (const syntax::Node* item : subscript.items) {
    const auto* splice = item->as<syntax::Splice>();
    const Span& written = splice ? splice->pack->span : item->span;
    if (item->as<syntax::Name>() && !find(written, scope)) {
      fail(written,
           "unknown index {0}\nname it on the left, as in y[{0}] = ..., or in a reduction, as in sum({0}: ...)",
           written.text());
    }
    const Value value = evaluate(*item, scope);
    if (const auto* pack = std::get_if<Pack>(&value); pack && splice) {
      for (const Number& element : *pack) result.push_back({{}, written, element});
      continue;
    }
    if (splice && filler) fail(item->span, "nothing fixes how often {} is repeated here", quote(written));
    if (splice) filler = std::ssize(result);
    result.push_back({{}, written, require_number(value, written)});
  }
  const std::size_t rank = tensor.shape->size();
  if (filler && result.size() - 1 <= rank) {
    const Argument repeated = result[*filler];
    result.erase(result.begin() + *filler);
    result.insert(result.begin() + *filler, rank - result.size(), repeated);
  }
  if (result.size() != rank) {
    fail(span, "{} has the shape {}, so it takes {}, not {}", quote(subscript.subject->span), spell(*tensor.shape),
         counted(rank, "subscript"), result.size());
  }
  return result;
}

Number Evaluator::read(const Tensor& tensor, const syntax::Subscript& subscript, const Span& span, Scope& scope) {
  if (const auto* absent = std::get_if<Number>(&tensor.contents)) return *absent;
  const Arguments positions = expand_subscripts(subscript, tensor, span, scope);
  Number unreachable{ir::cast(tensor.type, static_integer(0).expr)};
  if (std::ranges::contains(guards_, ir::boolean(false))) return unreachable;

  std::vector<ir::Index> indices;
  std::vector<std::pair<ir::Variable, ir::Expr>> computed;
  for (std::size_t d = 0; d < positions.size(); ++d) {
    const Number& number = std::get<Number>(positions[d].value);
    const Position position{number, positions[d].span, (*tensor.shape)[d], fmt::format("dimension {} of ", d)};
    const ir::Interval range = prove(position, guards_, subscript, span, sizes);
    if (range.empty()) return unreachable;
    const ir::Expr value = ir::cast(DType::i64, number.expr);
    if (const std::optional<ir::Index> index = ir::as_index(value)) {
      indices.push_back(*index);
      continue;
    }
    auto [known, end] = computed_subscripts_.equal_range(value);
    known = std::find_if(known, end, [&](const auto& entry) { return entry.second.range() == range; });
    if (known == end) known = computed_subscripts_.emplace(value, ir::Variable("at", range));
    indices.emplace_back(known->second);
    if (!std::ranges::contains(computed, std::pair(known->second, value))) computed.emplace_back(known->second, value);
  }
  ir::Expr element = ir::access(std::get<ir::TensorId>(tensor.contents), tensor.type, std::move(indices));
  for (const auto& [variable, value] : computed) element = ir::bind(variable, value, element);
  return {element};
}

/// An element of a list. A position that is not constant looks in a table, or if the elements are few or are not
/// constants, chooses by a balanced tree of selections.
Number Evaluator::pick(const Pack& pack, const Number& position, const syntax::Subscript& subscript, const Span& span) {
  const ir::Interval range =
      prove({position, subscript.items[0]->span, std::ssize(pack), ""}, guards_, subscript, span, sizes);
  if (position.is_known() && !range.empty()) return pack[range.low];
  DType type = arithmetic.common_type(pack);
  if (is_real(type) && !arithmetic.checked && std::ranges::all_of(pack, &Number::is_static))
    type = arithmetic.default_real;
  if (range.empty()) return cast(pack.empty() ? DType::i64 : type, static_integer(0));

  constexpr int64_t kLargestTree = 32;
  const std::span reached(&pack[range.low], range.high - range.low + 1);
  if (reached.size() > kMaxTableEntries)
    fail(span, "an index may choose among at most {} elements of a list\npass a longer one as a tensor",
         kMaxTableEntries);
  spend(reached.size(), span);
  const bool is_number = type != DType::boolean && type == ir::computing_type(type);
  if (reached.size() > kLargestTree && is_number && std::ranges::all_of(reached, &Number::is_known)) {
    const Number place = arithmetic.apply(Op::subtract, {position, static_integer(range.low)}, span);
    std::vector operands = {ir::cast(DType::u32, place.expr)};
    for (const Number& entry : reached) operands.push_back(ir::cast(type, entry.expr));
    return {ir::apply(Op::lookup, std::move(operands))};
  }
  const auto tree = [&](const auto& self, int64_t low, int64_t high) -> Number {
    if (low == high) return cast(type, pack[low]);
    const int64_t middle = (low + high + 1) / 2;
    const Number is_below = arithmetic.apply(Op::less, {position, static_integer(middle)}, span);
    return arithmetic.select(is_below, self(self, low, middle - 1), self(self, middle, high));
  };
  return tree(tree, range.low, range.high);
}

}  // namespace kiln::language

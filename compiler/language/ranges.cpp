#include "compiler/language/ranges.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <unordered_map>

#include "ir/facts.h"
#include "support/overloaded.h"

namespace kiln::language {
namespace {

using ir::Expr;
using Op = ir::Operator;
using Real = long double;
static_assert(std::numeric_limits<Real>::digits >= 64);

constexpr Real kInfinity = std::numeric_limits<Real>::infinity();
constexpr Range kNatural = {0, kInfinity};
constexpr Range kNothing = {kInfinity, -kInfinity};
/// How many cases one proof may split into, through `or`, `!=` and `if`.
constexpr int kMaxCases = 512;

Real to_real(ir::Scalar value, DType type) {
  if (is_real(type)) return std::get<double>(value);
  const int64_t bits = std::get<int64_t>(value);
  return type == DType::u64 ? static_cast<Real>(static_cast<std::uint64_t>(bits)) : static_cast<Real>(bits);
}

Range whole(DType type) { return {to_real(ir::lowest(type), type), to_real(ir::highest(type), type), is_real(type)}; }

Range hull(const Range& a, const Range& b) {
  if (a.empty() || b.empty()) return a.empty() ? b : a;
  return {std::min(a.low, b.low), std::max(a.high, b.high), a.may_be_nan || b.may_be_nan};
}

/// The range of a function that is monotonic in each operand.
template <class Function>
Range corners(const Range& a, const Range& b, Function function) {
  const auto [low, high] =
      std::minmax({function(a.low, b.low), function(a.low, b.high), function(a.high, b.low), function(a.high, b.high)});
  return {low, high, a.may_be_nan || b.may_be_nan};
}

template <class Function>
Range ends(const Range& a, Function function) {
  return corners(a, a, [&](Real value, Real) { return function(value); });
}

/// Allows for an error of some units in the last place of a real type.
Range widen(const Range& range, DType type, int ulps) {
  const int digits = type == DType::f64 ? 53 : type == DType::f32 ? 24 : 8;
  const Real largest = type == DType::f64 ? 0x1p1023L : type == DType::f16 ? 0x1p15L : 0x1p127L;
  const Real least = type == DType::f64 ? 0x1p-1022L : type == DType::f16 ? 0x1p-14L : 0x1p-126L;
  const auto upward = [&](Real value) {
    if (std::abs(value) >= largest) return value > 0 ? kInfinity : -largest;
    if (std::abs(value) < least) return value > 0 ? least : 0;
    const Real unit = std::ldexp(1.0L, std::ilogb(value) + 1 - digits);
    return (std::ceil(value / unit) + ulps) * unit;
  };
  return {-upward(-range.low), upward(range.high), range.may_be_nan};
}

/// What integer and real arithmetic share, before wrapping or rounding.
std::optional<Range> exact_range(Op op, const Range& a, const Range& b) {
  if (op == Op::min) return corners(a, b, [](Real x, Real y) { return std::min(x, y); });
  if (op == Op::max) return corners(a, b, [](Real x, Real y) { return std::max(x, y); });
  if (op == Op::negate) return ends(a, std::negate());
  if (op == Op::abs) return Range{std::max({a.low, -a.high, 0.0L}), std::max(-a.low, a.high), a.may_be_nan};
  if (!std::isfinite(a.low + a.high + b.low + b.high)) return std::nullopt;
  if (op == Op::add) return corners(a, b, std::plus());
  if (op == Op::subtract) return corners(a, b, std::minus());
  if (op == Op::multiply) return corners(a, b, std::multiplies());
  return std::nullopt;
}

std::optional<Range> integer_range(Op op, DType type, const Range& a, const Range& b) {
  const bool is_shift_count = b.low >= 0 && b.high < 8 * size_of(type);
  const auto scaled = [](Real value, Real shift) { return std::floor(std::ldexp(value, static_cast<int>(shift))); };
  if (op == Op::floor_divide && b.low > 0) {
    return corners(a, b, [](Real x, Real y) { return std::floor(x / y); });
  }
  if (op == Op::remainder && b.low >= 0) {
    return Range{0, std::min(std::max(b.high - 1, 0.0L), a.low >= 0 ? a.high : kInfinity)};
  }
  if (op == Op::shift_left && is_shift_count) return corners(a, b, scaled);
  if (op == Op::shift_right && is_shift_count) return corners(a, ends(b, std::negate()), scaled);
  if (op == Op::bit_and && (a.low >= 0 || b.low >= 0)) {
    return Range{0, std::min(a.low >= 0 ? a.high : kInfinity, b.low >= 0 ? b.high : kInfinity)};
  }
  if ((op == Op::bit_or || op == Op::bit_xor) && a.low >= 0 && b.low >= 0) {
    return Range{0, scaled(2, std::logb(std::max({a.high, b.high, 1.0L}))) - 1};
  }
  return exact_range(op, a, b);
}

std::optional<Range> real_range(Op op, DType type, const Range& a, const Range& b) {
  constexpr int kFunctionUlps = 16;
  if (op == Op::floor) return ends(a, [](Real x) { return std::floor(x); });
  if (op == Op::ceil) return ends(a, [](Real x) { return std::ceil(x); });
  if (op == Op::round) return ends(a, [](Real x) { return std::nearbyint(x); });
  if (op == Op::sqrt && a.low >= 0) return widen(ends(a, [](Real x) { return std::sqrt(x); }), type, kFunctionUlps);
  if (op == Op::sin || op == Op::cos || op == Op::tanh || op == Op::erf)
    return widen({-1, 1, true}, type, kFunctionUlps);
  if (op == Op::divide && (b.low > 0 || b.high < 0) && std::isfinite(b.low + b.high)) {
    return widen(corners(a, b, std::divides()), type, kFunctionUlps);
  }
  const std::optional<Range> exact = exact_range(op, a, b);
  return exact ? std::optional(widen(*exact, type, 0)) : std::nullopt;
}

Range conversion_range(Op op, DType from, DType to, const Range& a) {
  if (is_real(to)) return widen(a, to, 0);
  if (to == DType::boolean || (op == Op::cast && !is_real(from))) return a.within(whole(to)) ? a : whole(to);
  const Range saturated = ends(a, [&](Real x) {
    return std::clamp(op == Op::cast ? std::trunc(x) : std::nearbyint(x), whole(to).low, whole(to).high);
  });
  return hull({saturated.low, saturated.high}, a.may_be_nan ? Range{0, 0} : kNothing);
}

/// `value` without the casts around it that cannot change it.
Expr without_widening(const Expr& value) {
  const auto* apply = value.as<ir::Apply>();
  if (!apply || apply->op != Op::cast) return value;
  const DType from = apply->operands[0].type();
  const bool widens = is_real(from) == is_real(value.type()) && size_of(from) < size_of(value.type()) &&
                      whole(from).within(whole(value.type()));
  return widens ? without_widening(apply->operands[0]) : value;
}

/// `lesser < greater`, or `<=`. Unless it is `ordered`, a NaN on either side would satisfy it too.
struct Order {
  Expr lesser;
  Expr greater;
  bool strict;
  bool ordered;
};

/// One case of a proof: what is known at some place, and the ranges that follow.
class Case {
 public:
  explicit Case(int& budget) : budget_(budget) {}

  void assume(const Expr& condition, bool holds = true) {
    const auto* apply = condition.as<ir::Apply>();
    if (condition == ir::boolean(!holds)) unreachable_ = true;
    if (const auto* test = condition.as<ir::Test>()) assume_test(test->condition, holds);
    if (!apply) return;
    const Expr& a = apply->operands.front();
    const Expr& b = apply->operands.back();
    if (apply->op == Op::bit_not) assume(a, !holds);
    if (apply->op == (holds ? Op::bit_and : Op::bit_or)) {
      assume(a, holds);
      assume(b, holds);
    }
    if (apply->op == (holds ? Op::bit_or : Op::bit_and)) alternatives_.push_back({a, b, holds});
    if (apply->op == Op::less || apply->op == Op::less_equal) {
      assume_order({holds ? a : b, holds ? b : a, (apply->op == Op::less) == holds, holds});
    }
    if (apply->op == (holds ? Op::equal : Op::not_equal)) {
      assume_order({a, b, false, true});
      assume_order({b, a, false, true});
    }
    if (apply->op == (holds ? Op::not_equal : Op::equal) && is_integer(a.type())) {
      alternatives_.push_back({ir::apply(Op::less, {a, b}), ir::apply(Op::less, {b, a}), true});
    }
  }

  /// Splits into cases until the range comes within `wanted`, or nothing is left to split.
  Range prove(const Expr& value, const Range& wanted) {
    const Range found = range(value);
    if (found.within(wanted) || alternatives_.empty() || budget_ <= 0) return found;
    const Alternative split = alternatives_.back();
    alternatives_.pop_back();
    return hull(given(split.first, split.holds).prove(value, wanted),
                given(split.second, split.holds).prove(value, wanted));
  }

  bool is_at_most(const Expr& value, const ir::Index& limit) {
    const auto bounds = [&](const Expr& part) { return is_at_most(part, limit); };
    const auto bounds_value = [&](const Order& order) {
      return order.lesser == without_widening(value) && is_at_most(order.greater, limit + (order.strict ? 1 : 0));
    };
    if (const auto index = ir::as_index(value))
      return prove(ir::index_value(limit - *index), kNatural).within(kNatural);
    if (--budget_ < 0) return false;
    if (range(value).high <= range(ir::index_value(limit)).low || std::ranges::any_of(orders_, bounds_value))
      return true;
    if (const auto* reduce = value.as<ir::Reduce>()) {
      return reduce->position != 0 && bounds(ir::index_value(greatest(reduce->position)));
    }
    const auto* apply = value.as<ir::Apply>();
    if (!apply) return false;
    const std::vector<Expr>& operands = apply->operands;
    switch (apply->op) {
      case Op::min:
        return std::ranges::any_of(operands, bounds);
      case Op::max:
        return std::ranges::all_of(operands, bounds);
      case Op::select:
        return given(operands[0], true).is_at_most(operands[1], limit) &&
               given(operands[0], false).is_at_most(operands[2], limit);
      case Op::remainder:
        return range(operands[1]).low > 0 && is_at_most(operands[1], limit + 1);
      case Op::cast:
        return is_integer(operands[0].type()) && range(operands[0]).within(whole(value.type())) && bounds(operands[0]);
      default:
        return false;
    }
  }

 private:
  /// At least one of two conditions has the truth `holds`.
  struct Alternative {
    Expr first;
    Expr second;
    bool holds;
  };

  Case given(const Expr& condition, bool holds) const {
    --budget_;
    Case narrower = *this;
    narrower.assume(condition, holds);
    narrower.known_.clear();
    return narrower;
  }

  void assume_test(const ir::Condition& condition, bool holds) {
    const ir::Condition negative = ir::Condition::less(condition.index(), 0);
    if (holds || !condition.is_equality()) {
      facts_.assume(holds ? condition : negative);
    } else {
      alternatives_.push_back({ir::test(negative), ir::test(ir::Condition::less(0, condition.index())), true});
    }
  }

  void assume_order(const Order& order) {
    // Bounds that data puts on an index go to the facts, where they also bound the indices that depend on it.
    constexpr Real kSafe = 0x1p61L;
    const int gap = order.strict ? 1 : 0;
    if (const auto* index = order.lesser.as<ir::IndexValue>(); index && std::abs(range(order.greater).high) < kSafe) {
      facts_.assume(ir::Condition::non_negative(static_cast<int64_t>(range(order.greater).high) - gap - index->index));
    }
    if (const auto* index = order.greater.as<ir::IndexValue>(); index && std::abs(range(order.lesser).low) < kSafe) {
      facts_.assume(ir::Condition::non_negative(index->index - gap - static_cast<int64_t>(range(order.lesser).low)));
    }
    orders_.push_back({without_widening(order.lesser), without_widening(order.greater), order.strict, order.ordered});
    known_.clear();
  }

  Range range(const Expr& value) {
    if (unreachable_) return kNothing;
    if (const auto found = known_.find(value); found != known_.end()) return found->second;
    Range result = unguarded_range(value);
    known_.emplace(value, result);  // Already now, since an order leads from one side to the other and back.
    for (const Order& order : orders_) {
      const bool is_lesser = order.lesser == value;
      if (!is_lesser && order.greater != value) continue;
      const Range other = range(is_lesser ? order.greater : order.lesser);
      if (!order.ordered && other.may_be_nan) continue;
      const auto step = [&](Real bound) {
        if (!order.strict || !is_real(value.type())) return order.strict ? 1.0L : 0.0L;
        return std::isfinite(bound) ? std::abs(bound) * 0x1p-60L : 0;  // Less than any real type can resolve.
      };
      if (is_lesser) result.high = std::min(result.high, other.high - step(other.high));
      if (!is_lesser) result.low = std::max(result.low, other.low + step(other.low));
      result.may_be_nan = result.may_be_nan && !order.ordered;
    }
    return known_[value] = result;
  }

  Range unguarded_range(const Expr& value) {
    const DType type = value.type();
    return std::visit(Overloaded{
                          [&](const ir::Constant& constant) {
                            const Real number = to_real(constant.value, type);
                            return std::isnan(number) ? whole(type) : Range{number, number};
                          },
                          [&](const ir::IndexValue& index) {
                            const ir::Interval interval = facts_.range(index.index);
                            return Range{static_cast<Real>(interval.low), static_cast<Real>(interval.high)};
                          },
                          [&](const ir::Apply& apply) { return apply_range(apply, type); },
                          [&](const ir::Reduce& reduce) { return reduce_range(reduce, type); },
                          [&](const auto&) { return whole(type); },
                      },
                      value.node().kind);
  }

  Range apply_range(const ir::Apply& apply, DType type) {
    const std::vector<Expr>& operands = apply.operands;
    if (type == DType::boolean) return whole(type);
    if (apply.op == Op::select) {
      if (budget_ <= 0) return hull(range(operands[1]), range(operands[2]));
      return hull(given(operands[0], true).range(operands[1]), given(operands[0], false).range(operands[2]));
    }
    if (apply.op == Op::lookup) {
      const auto widened = [&](const Range& so_far, const Expr& entry) { return hull(so_far, range(entry)); };
      return std::accumulate(operands.begin() + 1, operands.end(), kNothing, widened);
    }
    const Range a = range(operands.front());
    const Range b = range(operands.back());
    if (a.empty() || b.empty()) return kNothing;
    if (apply.op == Op::cast || apply.op == Op::convert) return conversion_range(apply.op, operands[0].type(), type, a);
    const auto result = is_real(type) ? real_range(apply.op, type, a, b) : integer_range(apply.op, type, a, b);
    return result && result->within(whole(type)) ? *result : whole(type);  // Past its type, an integer wraps.
  }

  Range reduce_range(const ir::Reduce& reduce, DType type) {
    const bool has_terms =
        reduce.condition == ir::boolean(true) &&
        std::ranges::all_of(reduce.variables, [&](auto& each) { return facts_.range(each.size()).low > 0; });
    if (reduce.reducer == ir::Reducer::argmax || reduce.reducer == ir::Reducer::argmin) {
      return {has_terms ? 0.0L : -1.0L, static_cast<Real>(reduce.position.range().high)};
    }
    if (reduce.reducer == ir::Reducer::max || reduce.reducer == ir::Reducer::min) {
      return has_terms ? range(reduce.term) : whole(type);
    }
    if (reduce.reducer != ir::Reducer::sum || is_real(type)) return whole(type);
    Range count = {has_terms ? 1.0L : 0.0L, 1};
    for (const ir::Variable& variable : reduce.variables) {
      count.low *= variable.is_dynamic() ? 1 : variable.extent();
      count.high *= variable.size().range().high;
    }
    const Range total = corners(count, hull(range(reduce.term), {0, 0}), std::multiplies());
    return total.within(whole(type)) ? total : whole(type);
  }

  int& budget_;
  bool unreachable_ = false;
  ir::Facts facts_;
  std::vector<Order> orders_;
  std::vector<Alternative> alternatives_;
  std::unordered_map<Expr, Range> known_;
};

}  // namespace

Range range_of(const Expr& value, std::span<const Expr> guards, const Range& wanted) {
  int budget = kMaxCases;
  Case place(budget);
  if (const Range unguarded = Case(place).prove(value, wanted); unguarded.within(wanted)) return unguarded;
  for (const Expr& guard : guards) place.assume(guard);
  return place.prove(value, wanted);
}

bool is_at_most(const Expr& value, const ir::Index& limit, std::span<const Expr> guards) {
  int budget = kMaxCases;
  Case place(budget);
  for (const Expr& guard : guards) place.assume(guard);
  return place.is_at_most(value, limit);
}

}  // namespace kiln::language

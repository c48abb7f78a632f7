#include "templates/reducer.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <map>
#include <utility>

namespace kiln::templates {

using ir::Operator;
using kir::Value;
using kir::Values;

namespace {

/// The fields of the mean and of the variance, which alone has the third.
enum Moment : std::uint8_t { kCount, kMean, kSquares };
/// The fields of `argmax` and `argmin`. The position is unsigned, so that the -1 of an empty state loses every tie.
enum Best : std::uint8_t { kValue, kPosition };

/// The fields of `sum_exp`. While the greatest term is minus infinity, the sum only counts the terms.
enum Exponentials : std::uint8_t { kGreatest, kSum };

/// How many terms may share an origin: those of one lane, and those of all lanes.
constexpr int64_t kMostGathered = 16;
constexpr int64_t kMostGatheredLanes = 32;

bool finds_position(ir::Reducer kind) { return kind == ir::Reducer::argmax || kind == ir::Reducer::argmin; }

Operator operator_of(ir::Reducer kind) {
  switch (kind) {
    case ir::Reducer::prod:
      return Operator::multiply;
    case ir::Reducer::max:
    case ir::Reducer::argmax:
    case ir::Reducer::sum_exp:
      return Operator::max;
    case ir::Reducer::min:
    case ir::Reducer::argmin:
      return Operator::min;
    default:
      return Operator::add;
  }
}

Value neutral(kir::Builder& builder, Operator op, DType type) {
  if (op == Operator::max || op == Operator::min) {
    return builder.constant(type, op == Operator::max ? ir::lowest(type) : ir::highest(type));
  }
  return builder.constant(type, op == Operator::multiply ? 1 : 0);
}

Value half(kir::Builder& builder, Value vector, int first, int lanes) {
  std::vector<kir::Lane> picked;
  picked.reserve(lanes);
  for (int lane = 0; lane < lanes; ++lane) picked.push_back({vector, first + lane});
  return builder.pick(std::move(picked));
}

}  // namespace

Values flatten(std::span<const State> states) {
  Values values;
  for (const State& state : states) values.append_range(state.fields);
  return values;
}

std::vector<State> unflatten(std::span<const Value> values, std::size_t count) {
  std::vector<State> states(count);
  for (std::size_t i = 0; i < values.size(); ++i) states[i / (values.size() / count)].fields.push_back(values[i]);
  return states;
}

std::vector<DType> Reducer::fields(const ir::Reduce& reduce) {
  const DType type = reduce.term.type();
  if (finds_position(reduce.reducer)) return {type, DType::u64};
  if (reduce.reducer == ir::Reducer::sum_exp) return {type, type};
  return std::vector<DType>(reduce.reducer == ir::Reducer::var ? 3 : (is_moment(reduce.reducer) ? 2 : 1), type);
}

State Reducer::empty() const {
  const Value nothing = neutral(*builder_, operator_of(kind_), type_);
  if (finds_position(kind_)) return {{nothing, neutral(*builder_, Operator::min, DType::u64)}};
  if (kind_ == ir::Reducer::sum_exp) return {{nothing, builder_->constant(type_, 0)}};
  if (!is_moment(kind_)) return {{nothing}};
  State state{{nothing, builder_->constant(type_, std::numeric_limits<double>::quiet_NaN())}};
  if (kind_ == ir::Reducer::var) state.fields.push_back(nothing);
  return state;
}

State Reducer::of_term(Value term, Value present, Value position) const {
  if (builder_->is_true(present) && !builder_->target().is_simt()) present = {};
  if (finds_position(kind_)) return {{term, builder_->cast(DType::u64, position)}, present};
  if (kind_ == ir::Reducer::sum_exp) return {{term, builder_->constant(type_, 1)}, present};
  if (!is_moment(kind_)) return {{term}, present};
  State state{empty().fields, present};
  state.fields[kCount] = builder_->constant(type_, 1);
  state.fields[kMean] = term;
  return state;
}

bool Reducer::has_cheap_extremes() const { return builder_->target().backend == Backend::ptx && type_ == DType::f32; }

/// Left to right, so that a sum of products is a chain of multiply-adds; then across lanes and threads, by halves.
Value Reducer::fold(Operator op, const std::vector<Operand>& operands, const Reach& reach, bool may_drop_nan) const {
  kir::Builder& builder = *builder_;
  const auto combine = [&](Value a, Value b) {
    if (!may_drop_nan || op == Operator::add || has_cheap_extremes()) return builder.apply(op, {a, b});
    return builder.select(builder.apply(Operator::less, op == Operator::min ? Values{a, b} : Values{b, a}), a, b);
  };
  const Value nothing = neutral(builder, op, builder.type(operands.front().value).element);
  Value total = nothing;
  for (auto next = operands.begin(); next != operands.end();) {
    // A run of operands that are present together needs only one selection.
    const Value present = next->present;
    Value extended = total;
    for (; next != operands.end() && next->present == present; ++next) {
      if (next->value != nothing) extended = extended == nothing ? next->value : combine(extended, next->value);
    }
    total = present ? builder.select(present, extended, total) : extended;
  }
  for (int lanes = reach.lanes / 2; lanes > 0; lanes /= 2) {
    total = combine(half(builder, total, 0, lanes), half(builder, total, lanes, lanes));
  }
  for (const int partner : reach.partners) total = builder.apply(op, {total, builder.shuffle_xor(total, partner)});
  return total;
}

State Reducer::merge(std::span<const State> states, const Reach& reach) const {
  std::vector<State> possible;
  std::ranges::copy_if(states, std::back_inserter(possible),
                       [&](const State& s) { return !builder_->is_false(s.present); });
  if (possible.empty()) return empty();
  if (possible.size() == 1 && !possible[0].present && reach.lanes == 1 && reach.partners.empty()) return possible[0];
  if (is_moment(kind_)) return merge_moments(gather_terms(possible, reach.lanes), {.partners = reach.partners});
  if (finds_position(kind_)) return merge_best(possible, reach);
  if (kind_ == ir::Reducer::sum_exp) return merge_exponentials(possible, reach);
  return {{fold(operator_of(kind_), field_of(possible, 0), reach)}};
}

std::vector<Reducer::Operand> Reducer::field_of(std::span<const State> states, std::size_t field) {
  std::vector<Operand> operands;
  operands.reserve(states.size());
  for (const State& state : states) operands.push_back({state.fields[field], state.present});
  return operands;
}

/// Distances from the first term are exactly 0 where all are equal. They need neither a division nor a second look at
/// the terms, and with so few terms their squares cancel little.
Values Reducer::moments_of(std::span<const State> terms, int lanes) const {
  constexpr std::size_t kChain = 4;
  kir::Builder& builder = *builder_;
  const auto number = [&](double value) { return builder.constant(type_, value); };
  const Value leading = lanes > 1 ? builder.lane(terms[0].fields[kMean], 0) : terms[0].fields[kMean];
  const Value is_finite = builder.apply(
      Operator::less, {builder.apply(Operator::abs, {leading}), builder.constant(type_, ir::highest(type_))});
  const Value origin = builder.named("origin", builder.select(is_finite, leading, number(0)));
  std::vector<Operand> sums;
  std::vector<Operand> squares;
  for (std::size_t first = 0; first < terms.size(); first += kChain) {
    std::vector<Operand> distances;
    std::vector<Operand> products;
    for (const State& term : terms.subspan(first, std::min(kChain, terms.size() - first))) {
      const Value distance = builder.named("distance", builder.apply(Operator::subtract, {term.fields[kMean], origin}));
      distances.push_back({distance});
      products.push_back({builder.apply(Operator::multiply, {distance, distance})});
    }
    sums.push_back({fold(Operator::add, distances, {})});
    squares.push_back({fold(Operator::add, products, {})});
  }
  const auto count = static_cast<double>(terms.size() * lanes);
  const Value total = fold(Operator::add, sums, {.lanes = lanes});
  const Value shift = builder.apply(Operator::multiply, {total, number(1 / count)});
  Values fields = {number(count), builder.apply(Operator::add, {origin, shift})};
  if (kind_ == ir::Reducer::var) {
    fields.push_back(builder.apply(Operator::subtract, {fold(Operator::add, squares, {.lanes = lanes}),
                                                        builder.apply(Operator::multiply, {total, shift})}));
  }
  return fields;
}

std::vector<State> Reducer::gather_terms(std::span<const State> states, int lanes) const {
  constexpr int64_t kFewest = 4;
  const int64_t most = std::max<int64_t>(lanes > 1 ? kMostGatheredLanes / lanes : kMostGathered, 1);
  const auto is_term = [&](const State& state) {
    return builder_->as_constant(state.fields[kCount]) == ir::Scalar{1.0} &&
           (lanes == 1 || (!has_cheap_extremes() && (!state.present || builder_->type(state.present).lanes == 1)));
  };
  std::map<Value, std::vector<State>> together;
  std::vector<State> gathered;
  for (const State& state : states) (is_term(state) ? together[state.present] : gathered).push_back(state);
  for (auto& [present, terms] : together) {
    if (std::ssize(terms) * lanes < kFewest) gathered.append_range(std::exchange(terms, {}));
  }
  if (lanes > 1 && !gathered.empty()) gathered = {merge_moments(gathered, {.lanes = lanes})};
  for (const auto& [present, terms] : together) {
    for (std::span rest(terms); !rest.empty();) {
      const std::size_t count = rest.size() / ceil_div(rest.size(), most);
      gathered.push_back({moments_of(rest.first(count), lanes), present});
      rest = rest.subspan(count);
    }
  }
  return gathered;
}

/// The mean is kept between the least and the greatest of the means that it comes from. That makes it exact where they
/// are all the same, and then the squares are exactly 0.
State Reducer::merge_moments(std::vector<State> parts, const Reach& reach) const {
  kir::Builder& builder = *builder_;
  const auto is_sure = [&](const State& part) { return !part.present || builder.is_true(part.present); };
  if (parts.size() == 1 && is_sure(parts[0]) && reach.lanes == 1 && reach.partners.empty()) return {parts[0].fields};
  for (State& part : parts) {
    const Value filled = builder.apply(Operator::less, {builder.constant(type_, 0), part.fields[kCount]});
    part.present = part.present ? builder.apply(Operator::bit_and, {part.present, filled}) : filled;
  }
  const auto over_parts = [&](Operator op, const auto& value_of) {
    std::vector<Operand> operands;
    operands.reserve(parts.size());
    for (const State& part : parts) operands.push_back({value_of(part.fields), part.present});
    return fold(op, operands, reach, /*may_drop_nan=*/true);  // The total carries any NaN.
  };
  const auto weighted = [&](const Values& part, Value value) {
    return builder.apply(Operator::multiply, {part[kCount], value});
  };
  const auto mean_of = [](const Values& part) { return part[kMean]; };

  const Value count = over_parts(Operator::add, [](const Values& part) { return part[kCount]; });
  const Value total = over_parts(Operator::add, [&](const Values& part) { return weighted(part, part[kMean]); });
  const Value least = builder.named("least", over_parts(Operator::min, mean_of));
  const Value greatest = builder.named("greatest", over_parts(Operator::max, mean_of));
  const Value rough = builder.apply(Operator::divide, {builder.named("total", total), builder.named("count", count)});
  const Value mean = builder.apply(Operator::min, {builder.apply(Operator::max, {rough, least}), greatest});
  State merged{{count, builder.named("mean", mean)}};
  if (kind_ == ir::Reducer::mean) return merged;

  const Value squares = over_parts(Operator::add, [&](const Values& part) {
    const Value deviation = builder.named("deviation", builder.apply(Operator::subtract, {part[kMean], mean}));
    const Value between = builder.apply(Operator::multiply, {weighted(part, deviation), deviation});
    return fold(Operator::add, {{part[kSquares]}, {between}}, {});
  });
  merged.fields.push_back(builder.named("squares", squares));
  return merged;
}

State Reducer::merge_exponentials(std::span<const State> states, const Reach& reach) const {
  kir::Builder& builder = *builder_;
  const Value greatest = builder.named("greatest", fold(Operator::max, field_of(states, kGreatest), reach));
  std::vector<Operand> scaled;
  for (const State& state : states) {
    const Value factor =
        builder.apply(Operator::exp, {builder.apply(Operator::subtract, {state.fields[kGreatest], greatest})});
    scaled.push_back({builder.apply(Operator::multiply, {state.fields[kSum], factor}), state.present});
  }
  const Value only_counts = builder.apply(Operator::equal, {greatest, neutral(builder, Operator::max, type_)});
  const Value own = builder.select(only_counts, fold(Operator::add, field_of(states, kSum), {.lanes = reach.lanes}),
                                   fold(Operator::add, scaled, {.lanes = reach.lanes}));
  return {{greatest, fold(Operator::add, {{own}}, {.partners = reach.partners})}};
}

State Reducer::merge_best(std::span<const State> states, const Reach& reach) const {
  kir::Builder& builder = *builder_;
  const Value best = builder.named("best", fold(operator_of(kind_), field_of(states, kValue), reach));
  std::vector<Operand> positions;
  for (const State& state : states) {
    Value wins = builder.apply(Operator::equal, {state.fields[kValue], best});
    if (is_real(type_))
      wins = builder.apply(Operator::bit_or, {wins, builder.apply(Operator::isnan, {state.fields[kValue]})});
    if (state.present) wins = builder.apply(Operator::bit_and, {wins, state.present});
    positions.push_back({state.fields[kPosition], wins});
  }
  return {{best, builder.named("position", fold(Operator::min, positions, reach))}};
}

Value Reducer::finish(const State& state, ir::Reducer wanted) const {
  if (finds_position(wanted)) return builder_->cast(DType::i64, state.fields[kPosition]);
  if (kind_ == ir::Reducer::sum_exp && wanted == ir::Reducer::sum) {
    const Value is_empty = builder_->apply(Operator::equal, {state.fields[kSum], builder_->constant(type_, 0)});
    const Value is_undefined = builder_->apply(Operator::isinf, {state.fields[kGreatest]});
    const Value nan = builder_->constant(type_, std::numeric_limits<double>::quiet_NaN());
    return builder_->select(is_empty, state.fields[kSum], builder_->select(is_undefined, nan, state.fields[kSum]));
  }
  if (wanted == ir::Reducer::var)
    return builder_->apply(Operator::divide, {state.fields[kSquares], state.fields[kCount]});
  return state.fields[wanted == ir::Reducer::mean ? kMean : 0];
}

}  // namespace kiln::templates

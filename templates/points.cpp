#include "templates/points.h"

#include <algorithm>
#include <map>

namespace kiln::templates {

using ir::Index;
using kir::Value;

Points::Points(Emitter& emitter, ir::Layout layout, int vector_width)
    : emitter_(&emitter), layout_(std::move(layout)), vector_width_(vector_width) {
  for (int item = 0; item < layout_.items(); ++item) items_.push_back(layout_.item(item));
  std::vector<kir::Lane> numbers;
  numbers.reserve(lanes());
  for (int lane = 0; lane < lanes(); ++lane) numbers.push_back({emitter.constant(DType::u32, lane)});
  emitter.bind(layout_.lane, emitter.pick(std::move(numbers)));
}

std::vector<Index> Points::in_items(const Index& index) const {
  // Most registers enter linearly, and then only move the constant: the rest is worked out once for each of its cases.
  std::vector<std::pair<std::size_t, int64_t>> linear;
  std::vector<std::size_t> others;
  Index rest = index;
  for (std::size_t place = 0; place < items_.front().size(); ++place) {
    const ir::Variable& variable = items_.front()[place].first;
    if (!index.uses(variable)) continue;
    const std::optional<int64_t> coefficient = index.coefficient(variable);
    if (coefficient && std::ranges::contains(layout_.registers, variable)) {
      linear.emplace_back(place, *coefficient);
      rest = rest - Index(variable) * *coefficient;
    } else {
      others.push_back(place);
    }
  }
  std::map<std::vector<std::size_t>, Index> cases;
  std::vector<Index> result;
  result.reserve(items_.size());
  for (const ir::Substitution& item : items_) {
    std::vector<std::size_t> key;
    key.reserve(others.size());
    for (const std::size_t place : others) {
      const Index& value = item[place].second;
      key.push_back(value.as_constant() ? value.constant() : value.as_variable()->hash());
    }
    auto found = cases.find(key);
    if (found == cases.end()) found = cases.emplace(std::move(key), rest.substitute(item)).first;
    int64_t shift = 0;
    for (const auto& [place, coefficient] : linear) shift += coefficient * item[place].second.constant();
    result.push_back(found->second + shift);
  }
  return result;
}

Index Points::in_lane(const Index& index, int lane) const {
  return index.uses(layout_.lane) ? index.substitute({{layout_.lane, lane}}) : index;
}

Points Points::nested(const ir::Layout& inner) const {
  ir::Layout layout = layout_;
  layout.registers.append_range(inner.registers);
  if (inner.lanes() > 1) layout.lane = inner.lane;
  for (const auto& [variable, index] : inner.coordinates) {
    layout.coordinates.emplace_back(variable, index.substitute(layout_.coordinates));
  }
  for (const ir::Condition& bound : inner.bounds) layout.bounds.push_back(bound.substitute(layout_.coordinates));
  layout.known.append_range(inner.known);

  Points result(*emitter_, std::move(layout), vector_width_);
  const int inner_items = inner.items();
  for (int item = 0; item < result.items(); ++item) {
    const ir::Substitution& outer = items_[item / inner_items];
    result.items_[item].insert(result.items_[item].end(), outer.begin() + std::ssize(layout_.registers), outer.end());
  }
  return result;
}

Points Points::with(const ir::Variable& variable, const Tile& values) const {
  Points result = *this;
  std::map<Value, ir::Variable> stand_ins;
  for (int item = 0; item < items(); ++item) {
    const auto [found, is_new] = stand_ins.try_emplace(values[item], variable.name(), variable.range());
    if (is_new) emitter_->bind(found->second, values[item]);
    result.items_[item].emplace_back(variable, found->second);
  }
  return result;
}

Mask& Mask::where(const std::vector<ir::Condition>& conditions) {
  const ir::Layout& layout = points_.layout();
  for (const ir::Condition& condition : conditions) {
    if (!std::ranges::contains(layout.known, condition)) within({condition.substitute(layout.coordinates)});
  }
  return *this;
}

Mask& Mask::within(const std::vector<ir::Condition>& conditions) {
  for (const ir::Condition& condition : conditions) {
    if (condition.decide() != true) clauses_.push_back({condition.is_equality(), points_.in_items(condition.index())});
  }
  return *this;
}

Value Mask::test(const Index& index, bool is_equality) const {
  if (is_equality) return points_.emitter().test(ir::Condition::zero(index));
  Value& value = inequalities_[index];
  if (!value) value = points_.emitter().test(ir::Condition::non_negative(index));
  return value;
}

/// In a fixed order and without repeats, so that equal conjunctions are one value.
template <class Test>
Value Mask::all_clauses(const Test& test) const {
  Emitter& emitter = points_.emitter();
  std::vector<Value> values;
  values.reserve(clauses_.size());
  for (const Clause& clause : clauses_) values.push_back(test(clause));
  std::ranges::sort(values, {}, [&](Value value) { return std::pair(emitter.type(value).lanes, value); });
  values.erase(std::unique(values.begin(), values.end()), values.end());
  Value all = emitter.boolean(true);
  for (const Value value : values) all = emitter.apply(ir::Operator::bit_and, {all, value});
  return all;
}

Value Mask::element(int item, int lane) const {
  return all_clauses([&](const Clause& clause) {
    return points_.emitter().lane(test(points_.in_lane(clause.indices[item], lane), clause.is_equality), lane);
  });
}

Value Mask::item(int number) const {
  Emitter& emitter = points_.emitter();
  if (clauses_.empty() || !emitter.target().is_simt()) {
    return all_clauses([&](const Clause& clause) { return test(clause.indices[number], clause.is_equality); });
  }
  // A GPU compares lane by lane in any case, and single tests are more often shared or known.
  std::vector<kir::Lane> lanes;
  lanes.reserve(points_.lanes());
  for (int lane = 0; lane < points_.lanes(); ++lane) lanes.push_back({element(number, lane)});
  return emitter.pick(std::move(lanes));
}

}  // namespace kiln::templates

#include "templates/survey.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>
#include <unordered_map>

#include "templates/emitter.h"

namespace kiln::templates {

using ir::Index;
using ir::Variable;

namespace {

/// Longer periods are all the same to a template: too long to unroll.
constexpr int64_t kLongestPeriod = int64_t{1} << 20;

int64_t period_in(const Index& index, const Variable& variable) {
  int64_t period = 1;
  for (const ir::Term& term : index.terms()) {
    const ir::Atom& atom = term.atom;
    if (atom.kind() == ir::Atom::Kind::variable || !atom.uses(variable)) continue;
    int64_t own = period_in(atom.left(), variable);
    if (atom.kind() == ir::Atom::Kind::quotient || atom.kind() == ir::Atom::Kind::remainder) {
      const int64_t divisor = atom.right().constant();
      own *= std::min(divisor / std::gcd(divisor, atom.left().coefficient(variable).value_or(1)), kLongestPeriod);
    }
    period = std::min(std::lcm(period, std::min(own, kLongestPeriod)), kLongestPeriod);
  }
  return period;
}

}  // namespace

double Touch::stride(const Variable& variable) const {
  const Index place = typical(position);
  if (const auto coefficient = place.coefficient(variable)) return std::abs(static_cast<double>(*coefficient));
  ir::Substitution others;
  for (const Variable& other : place.variables()) {
    if (other != variable) others.emplace_back(other, other.range().low);
  }
  const ir::Interval range = place.substitute(others).range();
  return std::max(static_cast<double>(range.high - range.low), 1.0) /
         static_cast<double>(variable.size().range().high - 1);
}

Survey::Survey(const ir::Program& program, std::span<const Variable> variables, std::vector<ir::Expr> values,
               std::span<const ir::Store> stores) {
  const auto is_surveyed = [&](const Index& index) {
    return std::ranges::all_of(index.variables(),
                               [&](const Variable& one) { return std::ranges::contains(variables, one); });
  };
  for (const ir::Store& store : stores) values.push_back(store.value);
  const std::vector<ir::Expr> bindings = ir::find_all<ir::Bind>(values);
  const auto is_from_data = [&](const Variable& variable) {
    return std::ranges::any_of(bindings,
                               [&](const ir::Expr& node) { return node.as<ir::Bind>()->variable == variable; });
  };
  const auto note = [&](ir::TensorId tensor, const std::vector<Index>& subscripts, bool is_store) {
    const ir::SizedType& type = program.tensors[tensor].type;
    Touch touch{tensor, &type, subscripts, position(type, subscripts), is_store};
    indices_.push_back(touch.position);
    const std::vector<ir::Condition> inside = bounds(type, subscripts);
    for (const ir::Condition& bound : inside) indices_.push_back(bound.index());
    gathers_ += std::ranges::any_of(touch.position.variables(), is_from_data) ? 1 : 0;
    if (!is_surveyed(touch.position)) return;
    // A broadcast dimension's subscript is in the tests, though not in the position.
    for (const ir::Condition& bound : inside) {
      if (is_surveyed(bound.index())) tests_.push_back(bound);
    }
    double points = 1;
    for (const Variable& variable : touch.position.variables()) points *= static_cast<double>(variable.extent());
    touch.bytes = std::min(points, static_cast<double>(type.elements())) * size_of(type.dtype);
    const auto smaller = std::ranges::upper_bound(touches_, touch.bytes, std::greater<>(), &Touch::bytes);
    touches_.insert(smaller, std::move(touch));
  };
  for (const ir::Expr& node : ir::post_order(values)) {
    if (const auto* access = node.as<ir::Access>()) note(access->tensor, access->subscripts, false);
    if (const auto* value = node.as<ir::IndexValue>()) indices_.push_back(value->index);
    if (const auto* test = node.as<ir::Test>()) indices_.push_back(test->condition.index());
    has_guards_ = has_guards_ || node.as<ir::Test>() != nullptr;
    if (const auto* apply = node.as<ir::Apply>()) instructions_ += info(apply->op).cost;
    if (const auto* reduce = node.as<ir::Reduce>()) indices_.push_back(reduce->position);
  }
  for (const ir::Store& store : stores) note(store.tensor, store.subscripts, true);
  find_families();
}

void Survey::find_families() {
  std::unordered_map<ir::Expr, std::vector<Touch*>> families;
  for (Touch& touch : touches_) {
    std::vector<Index> varying = touch.subscripts;
    for (Index& subscript : varying) subscript = subscript - subscript.constant();
    if (!touch.is_store) families[ir::access(touch.tensor, touch.type->dtype, varying)].push_back(&touch);
  }
  for (const auto& [shape, members] : families) {
    std::vector<int64_t> spread;
    for (std::size_t d = 0; d < members.front()->subscripts.size(); ++d) {
      const auto offset = [&](const Touch* touch) { return touch->subscripts[d].constant(); };
      const auto [least, greatest] = std::ranges::minmax(members, {}, offset);
      spread.push_back(offset(greatest) - offset(least));
    }
    for (Touch* touch : members) std::tie(touch->family, touch->spread) = std::pair(std::ssize(members), spread);
  }
}

std::span<const Touch> Survey::large_touches() const {
  const auto is_large = [&](const Touch& touch) { return touch.bytes * 8 >= touches_.front().bytes; };
  return {touches_.begin(), std::ranges::partition_point(touches_, is_large)};
}

double Survey::bytes() const {
  std::map<ir::TensorId, double> reached;
  double total = 0;
  for (const Touch& touch : touches_) {
    const double whole = static_cast<double>(touch.type->elements()) * size_of(touch.type->dtype);
    const double more = std::min(touch.bytes, whole - reached[touch.tensor]);
    reached[touch.tensor] += more;
    total += more;
  }
  return total;
}

const Touch& Survey::largest_store() const { return *std::ranges::find_if(touches_, &Touch::is_store); }

std::vector<Axis> Survey::axes(std::vector<Variable> variables, const Touch& lead) const {
  std::erase_if(variables, [](const Variable& variable) { return variable.extent() == 1; });
  // What `lead` does not use goes outermost, in the order of the largest tensor that does use it.
  std::ranges::sort(variables, {}, [&](const Variable& variable) {
    if (lead.position.uses(variable)) return std::tuple(1, -lead.stride(variable), variable);
    const auto user = std::ranges::find_if(touches_, [&](const Touch& touch) { return touch.position.uses(variable); });
    return std::tuple(0, user == touches_.end() ? -std::numeric_limits<double>::infinity() : -user->stride(variable),
                      variable);
  });
  std::vector<Axis> axes;
  for (const Variable& variable : variables) {
    if (variable.is_dynamic()) {
      axes.push_back(axis_of(variable, brick_length(variable)));
      continue;
    }
    if (axes.empty() || axes.back().cut || !can_merge(axes.back(), variable)) axes.emplace_back();
    axes.back().variables.push_back(variable);
    axes.back().extent *= variable.extent();
  }
  return axes;
}

bool Survey::can_merge(const Axis& outer, const Variable& inner) const {
  return std::ranges::all_of(indices_, [&](const Index& index) {
    const std::optional<int64_t> large = index.coefficient(outer.variable());
    const std::optional<int64_t> small = index.coefficient(inner);
    return large && small && *large % inner.extent() == 0 && *large / inner.extent() == *small;
  });
}

int64_t Survey::period(const Axis& axis) const {
  int64_t period = 1;
  for (const Index& index : indices_)
    period = std::min(std::lcm(period, period_in(index, axis.variable())), kLongestPeriod);
  return period;
}

int64_t Survey::brick_length(const Variable& variable) const {
  constexpr int64_t kVector = 16;
  const int64_t length = std::max<int64_t>(typical(variable.size()).constant(), 1);
  int64_t multiple = period({{variable}});
  if (multiple > std::max(length, kVector)) multiple = 1;
  for (const Touch& touch : large_touches()) {
    const int64_t stride = std::abs(touch.position.coefficient(variable).value_or(0));
    if (stride > 0 && stride < kVector) multiple = std::lcm(multiple, kVector / std::gcd(stride, kVector));
  }
  return round_up(length, multiple);
}

bool Survey::slide_together(const Axis& one, const Axis& other) const {
  return std::ranges::any_of(touches_, [&](const Touch& touch) {
    return std::ranges::any_of(touch.subscripts, [&](const Index& subscript) {
      return subscript.uses(one.variable()) && subscript.uses(other.variable());
    });
  });
}

bool Survey::slides(const Axis& axis) const {
  return std::ranges::any_of(touches_, [&](const Touch& touch) {
    return !touch.is_store && std::ranges::any_of(touch.subscripts, [&](const Index& subscript) {
      return subscript.uses(axis.variable()) && subscript.variables().size() > 1;
    });
  });
}

}  // namespace kiln::templates

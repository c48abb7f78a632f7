#include "compiler/passes/recomputation.h"

#include <algorithm>

#include "compiler/passes/definitions.h"

namespace kiln::passes {
namespace {

using namespace ir;

/// Writing an element and reading it back.
constexpr double kStoreCost = 80;

}  // namespace

std::vector<Window> windows_of(const Expr& read, const Reduce& reduction) {
  std::vector<Window> windows;
  for (const Index& subscript : subscripts_of(read)) {
    std::vector<Variable> pair = subscript.variables();
    const auto is_tap = [&](const Variable& variable) { return std::ranges::contains(reduction.variables, variable); };
    if (pair.size() != 2 || std::ranges::partition(pair, is_tap).size() != 1 || pair[0].extent() > kMostTaps) continue;
    // A dilated window's taps meet different elements.
    if (std::abs(subscript.coefficient(pair[0]).value_or(1)) != 1) continue;
    const int64_t stride = std::abs(subscript.coefficient(pair[1]).value_or(1));
    windows.push_back({static_cast<double>(pair[0].extent()), static_cast<double>(stride)});
  }
  return windows;
}

double cost_of(const Expr& value) {
  double cost = 0;
  for (const Expr& node : post_order({&value, 1})) {
    if (node.as<Access>() != nullptr) cost += kReadCost;
    const auto* application = node.as<Apply>();
    if (application == nullptr) continue;
    // Conversions and guards ride along with a load.
    const OperatorInfo& about = info(application->op);
    if (application->op != Operator::cast && (node.type() != DType::boolean || about.is_test)) cost += about.cost;
  }
  return cost;
}

double evaluations_of(const Expr& read, const Definition& reader) {
  const auto* reduction = reader.value.as<Reduce>();
  if (reduction == nullptr) return points_of(reader.indices);
  double evaluations = points_of(reader.indices) * points_of(reduction->variables);
  const std::vector<Window> windows = windows_of(read, *reduction);
  const double patch = windows.size() == 1 ? 8 : windows.size() == 2 ? 4 : 2;
  for (const auto& [taps, stride] : windows)
    evaluations *= std::min(((patch - 1) * stride + taps) / (patch * taps), 1.0);
  return evaluations;
}

bool is_cheaper_than_storing(double cost, double repeats) { return (repeats - 1) * cost <= kStoreCost; }

}  // namespace kiln::passes

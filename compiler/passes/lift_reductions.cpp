#include "compiler/passes/lift_reductions.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

namespace kiln::passes {
namespace {

using ir::Expr;
using Op = ir::Operator;

bool is_real_reduction(const Expr& expr) { return expr.as<ir::Reduce>() != nullptr && is_real(expr.type()); }

/// Takes the reductions out of one definition.
class Lifter {
 public:
  Lifter(ir::Program& program, std::string name, const Expr& value) : program_(program), name_(std::move(name)) {
    for (const Expr& node : ir::post_order({&value, 1})) {
      const auto any_child_in = [&](const std::unordered_set<Expr>& set) {
        return std::ranges::any_of(ir::children(node), [&](const Expr& child) { return set.contains(child); });
      };
      if (may_be_out_of_range(node) || any_child_in(unsafe_)) unsafe_.insert(node);
      if ((is_real_reduction(node) && unsafe_.contains(node)) || any_child_in(guarded_)) guarded_.insert(node);
    }
  }

  /// `expr` with its children lifted, where `guard` holds.
  Expr lift_inside(const Expr& expr, const Expr& guard) {
    if (expr.as<ir::Reduce>() != nullptr && !is_real(expr.type())) return expr;
    std::vector<Expr> parts = ir::children(expr);
    for (std::size_t place = 0; place < parts.size(); ++place) {
      parts[place] = lift(parts[place], ir::conjunction({guard, condition_for(expr, place, parts[0])}));
    }
    return ir::with_children(expr, std::move(parts));
  }

 private:
  bool may_be_out_of_range(const Expr& node) const {
    const auto* access = node.as<ir::Access>();
    if (access == nullptr) return node.as<ir::Bind>() != nullptr;
    const auto is_inside = [](const ir::Index& index, int64_t size) {
      return ir::Interval{0, size - 1}.contains(index.range());
    };
    return !std::ranges::equal(access->subscripts, program_.tensors[access->tensor].type.shape, is_inside);
  }

  /// What holds wherever a child of `expr` is needed, given its first child.
  static Expr condition_for(const Expr& expr, std::size_t place, const Expr& first) {
    if (place == 0 || first.type() != DType::boolean || expr.as<ir::Bind>() != nullptr) return ir::boolean(true);
    const auto* apply = expr.as<ir::Apply>();
    if (apply == nullptr || apply->op == Op::bit_and || (apply->op == Op::select && place == 1)) return first;
    return apply->op == Op::select || apply->op == Op::bit_or ? ir::apply(Op::bit_not, {first}) : ir::boolean(true);
  }

  /// A reduction takes its guard along only if it could read out of range without it. Otherwise its tensor would grow
  /// by the guard's indices.
  Expr lift(const Expr& expr, const Expr& outer_guard) {
    const Expr guard = guarded_.contains(expr) ? outer_guard : ir::boolean(true);
    if (const auto known = lifted_[guard].find(expr); known != lifted_[guard].end()) return known->second;
    Expr result = lift_inside(expr, guard);
    if (is_real_reduction(result)) {
      const ir::Reduce& node = *result.as<ir::Reduce>();
      const Expr value = ir::reduce(node.reducer, node.variables, ir::conjunction({guard, node.condition}), node.term);
      result = ir::define(program_, name_ + "_" + std::string(name_of(node.reducer)), value.free_variables(), value);
    }
    return lifted_[guard].emplace(expr, result).first->second;
  }

  ir::Program& program_;
  std::string name_;
  std::unordered_set<Expr> unsafe_;   ///< Nodes that read out of range unless they are guarded.
  std::unordered_set<Expr> guarded_;  ///< Nodes that hold such a reduction.
  std::unordered_map<Expr, std::unordered_map<Expr, Expr>> lifted_;  ///< By guard and node.
};

}  // namespace

ir::Program lift_reductions(const ir::Program& program) {
  ir::Program result{.name = program.name};
  std::vector<ir::TensorId> places;
  for (ir::Tensor tensor : program.tensors) {
    if (tensor.definition) {
      const Expr value = ir::renumber(tensor.definition->value, places);
      tensor.definition->value = Lifter(result, tensor.name, value).lift_inside(value, ir::boolean(true));
    }
    places.push_back(static_cast<ir::TensorId>(result.tensors.size()));
    result.tensors.push_back(std::move(tensor));
  }
  for (const ir::TensorId output : program.outputs) result.outputs.push_back(places[output]);
  ir::make_names_unique(result);
  return result;
}

}  // namespace kiln::passes

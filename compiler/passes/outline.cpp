#include "compiler/passes/outline.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "compiler/passes/definitions.h"
#include "ir/facts.h"

namespace kiln::passes {
namespace {

using namespace ir;

/// A reduction with more results than this stays where it is: no memory would hold them.
constexpr double kMaxOutlinedElements = 0x1p40;

Expr zero(DType type) { return constant(type, int64_t{0}); }

/// Whether `expr` evaluates the children after its first only where that one lets it.
bool is_guard(const Expr& expr) {
  if (const auto* node = expr.as<Reduce>()) return node->condition != boolean(true);
  const auto* node = expr.as<Apply>();
  if (node == nullptr) return false;
  const bool is_logical = node->op == Operator::bit_and || node->op == Operator::bit_or;
  return node->op == Operator::select || (is_logical && expr.type() == DType::boolean);
}

/// The nodes that are evaluated at every point of their variables.
std::unordered_set<Expr> unguarded_nodes(const std::vector<Expr>& in_post_order) {
  std::unordered_set<Expr> unguarded = {in_post_order.back()};
  for (auto node = in_post_order.rbegin(); node != in_post_order.rend(); ++node) {
    if (!unguarded.contains(*node)) continue;
    const std::vector<Expr> parts = children(*node);
    unguarded.insert(parts.begin(), is_guard(*node) ? parts.begin() + 1 : parts.end());
  }
  return unguarded;
}

class Outliner {
 public:
  explicit Outliner(const Program& program) : names_(program), result_{.name = program.name} {
    for (const Tensor& tensor : program.tensors) add(tensor);
    for (const TensorId output : program.outputs) result_.outputs.push_back(new_ids_[output]);
  }

  Program finish() && { return std::move(result_); }

 private:
  void add(Tensor tensor) {
    if (tensor.definition) {
      tensor.definition->value = tensor.type.elements() == 0 ? zero(tensor.type.dtype) : take_apart(tensor);
      if (tensor.role == Role::intermediate) shrink(tensor);
    }
    new_ids_.push_back(append(std::move(tensor)));
  }

  TensorId append(Tensor tensor) {
    if (tensor.definition && tensor.definition->value.as<Reduce>() != nullptr) {
      Reduce node = *tensor.definition->value.as<Reduce>();
      node.name = tensor.name;
      tensor.definition->value = reduce(std::move(node));
    }
    result_.tensors.push_back(std::move(tensor));
    return static_cast<TensorId>(result_.tensors.size()) - 1;
  }

  static void shrink(Tensor& tensor) {
    for (Variable& index : tensor.definition->indices) {
      if (!tensor.definition->value.uses(index)) index = Variable(index.name(), std::min<int64_t>(index.extent(), 1));
    }
    tensor.type = SizedType::dense(tensor.type.dtype, sizes_of(tensor.definition->indices));
  }

  Expr take_apart(const Tensor& tensor) {
    const Expr& value = tensor.definition->value;
    const std::vector<Expr> nodes = post_order({&value, 1});
    const std::unordered_set<Expr> unguarded = unguarded_nodes(nodes);
    std::vector<Variable> from_data;
    for (const Expr& node : find_all<Bind>({&value, 1})) from_data.push_back(node.as<Bind>()->variable);
    const auto can_leave = [&](const Expr& reduction) {
      return !reduction.uses_any(from_data) && points_of(reduction.free_variables()) <= kMaxOutlinedElements;
    };
    std::unordered_map<Expr, Expr> done;
    for (const Expr& node : nodes) {
      std::vector<Expr> parts = children(node);
      for (Expr& part : parts) part = done.at(part);
      Expr changed = node.as<Access>() != nullptr ? redirected(node) : with_children(node, std::move(parts));
      const bool is_alone = node == value && tensor.role == Role::intermediate;
      if (changed.as<Reduce>() != nullptr && !is_alone && can_leave(changed)) {
        changed = outlined(unguarded.contains(node) ? changed : guarding_itself(*changed.as<Reduce>()), tensor.name,
                           changed.as<Reduce>()->reducer);
      }
      done.emplace(node, std::move(changed));
    }
    return done.at(value);
  }

  Expr redirected(const Expr& read) const {
    const TensorId id = new_ids_[source_of(read)];
    const TensorType& type = result_.tensors[id].type;
    if (type.elements() == 0) return zero(read.type());
    std::vector<Index> subscripts = subscripts_of(read);
    for (std::size_t d = 0; d < subscripts.size(); ++d) {
      if (type.shape[d] == 1) subscripts[d] = 0;
    }
    return access(id, read.type(), std::move(subscripts));
  }

  /// Makes `value` a tensor over its free variables, and reads that.
  Expr outlined(const Expr& value, const std::string& owner, Reducer reducer) {
    const std::vector<Variable>& indices = value.free_variables();
    Tensor tensor{.name = names_.fresh(owner + "_" + std::string(name_of(reducer))),
                  .type = SizedType({.dtype = value.type()}),
                  .definition = Definition{indices, value}};
    shrink(tensor);
    return access(append(std::move(tensor)), value.type(), {indices.begin(), indices.end()});
  }

  /// A reduction that leaves its guards behind is also computed where they fail. Its result is not used there, so it is
  /// enough that it reads nothing out of range.
  Expr guarding_itself(const Reduce& node) const {
    Facts facts;
    for (const Expr& condition : conjuncts(node.condition)) {
      if (const auto* comparison = condition.as<Test>()) facts.assume(comparison->condition);
    }
    return reduce(node.reducer, node.variables, kept_in_range(node.condition, Facts()), kept_in_range(node.term, facts),
                  node.position);
  }

  Expr kept_in_range(const Expr& expr, const Facts& facts) const {
    return rewrite(expr, [&](const Expr& node) {
      if (const auto* binding = node.as<Bind>()) return clamped(*binding);
      const auto* read = node.as<Access>();
      if (read == nullptr) return node;
      std::vector<Expr> unproved;
      for (std::size_t d = 0; d < read->subscripts.size(); ++d) {
        const Index& subscript = read->subscripts[d];
        const Index size = result_.tensors[read->tensor].type.size(d);
        for (const Condition& bound : {Condition::non_negative(subscript), Condition::less(subscript, size)}) {
          if (facts.decide(bound) != true) unproved.push_back(test(bound));
        }
      }
      return ir::apply(Operator::select, {conjunction(unproved), node, zero(node.type())});
    });
  }

  TensorNames names_;
  Program result_;
  std::vector<TensorId> new_ids_;
};

}  // namespace

Program outline_reductions(const Program& program) { return Outliner(program).finish(); }

}  // namespace kiln::passes

#include "ir/program.h"

#include <algorithm>
#include <map>
#include <set>

#include "support/error.h"

namespace kiln::ir {
namespace {

bool is_bitwise(Operator op) {
  return (op >= Operator::bit_and && op <= Operator::shift_right) || op == Operator::bit_not;
}

bool needs_reals(Operator op) {
  return op == Operator::divide || op == Operator::atan2 || (op >= Operator::sqrt && op <= Operator::erfc);
}

/// What is wrong with a node, or nothing.
using Fault = std::string_view;

Fault fault_of(const Apply& node) {
  const DType type = node.operands.back().type();
  if (node.op == Operator::cast || node.op == Operator::convert) return {};
  if (node.op == Operator::select) return node.operands[0].type() == DType::boolean ? "" : "a choice by a number";
  if (type != computing_type(type)) return "arithmetic in a type that is only for storage";
  if (is_real(type) ? is_bitwise(node.op) : needs_reals(node.op)) return "an operator on a type that lacks it";
  return {};
}

Fault fault_of(const Reduce& node) {
  const DType type = node.term.type();
  if (node.condition.type() != DType::boolean) return "a reduction whose condition is a number";
  if (type != computing_type(type)) return "a reduction in a type that is only for storage";
  if ((node.reducer == Reducer::mean || node.reducer == Reducer::var) && !is_real(type)) return "a moment of integers";
  const auto starts_at_zero = [](const Variable& variable) { return variable.range().low == 0; };
  return std::ranges::all_of(node.variables, starts_at_zero) ? "" : "a reduction index that does not start at 0";
}

Fault fault_of(const Expr& expr, std::span<const Tensor> earlier) {
  if (const auto* node = expr.as<Apply>()) return fault_of(*node);
  if (const auto* node = expr.as<Reduce>()) return fault_of(*node);
  if (const auto* node = expr.as<Bind>()) return is_real(node->value.type()) ? "a real used as an index" : "";
  const auto* node = expr.as<Access>();
  if (node == nullptr) return {};
  if (node->tensor < 0 || node->tensor >= std::ssize(earlier)) return "a read of a tensor that is not defined yet";
  const TensorType& type = earlier[node->tensor].type;
  if (node->subscripts.size() != type.shape.size()) return "a read with the wrong number of subscripts";
  return expr.type() == type.dtype ? "" : "a read in another type than its tensor's";
}

Fault fault_of(const Definition& definition, const SizedType& type, std::span<const Tensor> earlier) {
  const auto spans = [](const Variable& index, const Index& size) {
    return index.range().low == 0 && index.size() == size;
  };
  if (!std::ranges::equal(definition.indices, type.sizes(), spans)) return "indices that do not span its shape";
  if (definition.value.type() != type.dtype) return "a value of another type than its own";
  for (const Variable& variable : definition.value.free_variables()) {
    if (std::ranges::count(definition.indices, variable) != 1) return "a variable that is out of scope";
  }
  for (const Expr& node : post_order({&definition.value, 1})) {
    if (const Fault fault = fault_of(node, earlier); !fault.empty()) return fault;
  }
  return {};
}

Fault fault_of(TensorId id, const Program& program) {
  const Tensor& tensor = program.tensors[id];
  const std::span<const Tensor> earlier(program.tensors.data(), id);
  if (tensor.definition.has_value() == (tensor.role == Role::input)) return "a definition that does not fit its role";
  if (std::ranges::count(program.outputs, id) != (tensor.role == Role::output ? 1 : 0)) {
    return "a role that the list of outputs contradicts";
  }
  if (tensor.role != Role::intermediate && tensor.type.strides.size() != tensor.type.shape.size()) return "no layout";
  if (tensor.same_as && (*tensor.same_as >= id || earlier[*tensor.same_as].role != Role::input)) {
    return "something other than an input to overwrite";
  }
  if (tensor.definition) return fault_of(*tensor.definition, tensor.type, earlier);
  return earlier.empty() || earlier.back().role == Role::input ? "" : "a definition before it";
}

}  // namespace

Expr define(Program& program, std::string name, const std::vector<Variable>& indices, const Expr& value) {
  program.tensors.push_back({.name = std::move(name),
                             .type = SizedType::dense(value.type(), sizes_of(indices)),
                             .definition = Definition{indices, value}});
  return access(static_cast<TensorId>(program.tensors.size() - 1), value.type(), {indices.begin(), indices.end()});
}

Expr renumber(const Expr& expr, std::span<const TensorId> places) {
  return rewrite(expr, [&](const Expr& node) {
    const auto* read = node.as<Access>();
    return read != nullptr ? access(places[read->tensor], node.type(), read->subscripts) : node;
  });
}

void make_names_unique(Program& program) {
  std::map<std::string, int> last_suffixes;
  for (const Tensor& tensor : program.tensors) {
    if (tensor.role != Role::intermediate) last_suffixes.emplace(tensor.name, 1);
  }
  for (Tensor& tensor : program.tensors) {
    if (tensor.role != Role::intermediate) continue;
    const std::string stem = tensor.name;
    while (!last_suffixes.emplace(tensor.name, 1).second)
      tensor.name = fmt::format("{}_{}", stem, ++last_suffixes[stem]);
  }
}

void verify(const Program& program) {
  std::set<std::string_view> names;
  for (TensorId id = 0; id < std::ssize(program.tensors); ++id) {
    const std::string& name = program.tensors[id].name;
    const Fault fault = names.insert(name).second ? fault_of(id, program) : "the name of another";
    if (!fault.empty()) internal_error(fmt::format("tensor {} of {} has {}", name, program.name, fault));
  }
}

}  // namespace kiln::ir

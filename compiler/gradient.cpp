#include "compiler/gradient.h"

#include <algorithm>
#include <map>
#include <utility>

#include "compiler/language/layout.h"
#include "support/error.h"

namespace kiln::compiler {

using passes::gradient_name;

passes::Orders orders_of(const Spec& spec) {
  constexpr std::size_t kMaxOrder = 8;
  if (spec.grad.empty() && spec.grad_again.empty()) return {};
  passes::Orders orders = {spec.grad};
  orders.append_range(spec.grad_again);
  if (std::ranges::any_of(orders, [](const auto& inputs) { return inputs.empty(); }))
    refuse("grad, and each list in grad_again, must name at least one input");
  if (orders.size() > kMaxOrder) refuse("the gradient has order {}, and the limit is {}", orders.size(), kMaxOrder);
  return orders;
}

language::Signature gradient_signature(language::Signature def, const passes::Orders& orders) {
  for (std::size_t order = 1; order <= orders.size(); ++order) {
    for (const std::string& output : def.real_outputs) def.inputs.push_back({gradient_name(output, order)});
    def.outputs.clear();
    for (const std::string& input : orders[order - 1]) def.outputs.push_back(gradient_name(input, order));
    def.real_outputs = def.outputs;
  }
  return def;
}

ir::Program bind_gradient(language::Request request, const passes::Orders& orders) {
  const language::Signature forward = language::signature(request.source, request.file_name, request.op);
  const language::Signature backward = gradient_signature(forward, orders);
  std::map<std::string, TensorSpec> own;
  const auto set_aside = [&](const std::string& name) {
    const bool is_forward = std::ranges::contains(forward.inputs, name, &language::Signature::Input::name);
    if (!is_forward) own.insert(request.tensors.extract(name));
  };
  for (const language::Signature::Input& input : backward.inputs) set_aside(input.name);
  for (const std::string& output : backward.outputs) set_aside(output);
  for (const std::string& output : forward.outputs) {
    // The output is never stored, so it has no layout. Its gradient tells what its declaration leaves open.
    const TensorSpec& seed = own[gradient_name(output, 1)];
    TensorSpec& given = request.tensors[output];
    given = {.dtype = given.dtype ? given.dtype : seed.dtype, .shape = given.shape ? given.shape : seed.shape};
  }

  request.derivative_orders = static_cast<int>(orders.size());
  ir::Program program = language::bind(request);
  ir::Program gradient = passes::differentiate(program, orders);
  gradient.sizes = std::move(program.sizes);
  gradient.requirements = std::move(program.requirements);
  for (ir::TensorId id = 0; id < std::ssize(gradient.tensors); ++id) {
    const ir::Tensor& tensor = gradient.tensors[id];
    if (tensor.role != ir::Role::intermediate && own.contains(tensor.name))
      language::conform(gradient, id, own.at(tensor.name));
  }
  return gradient;
}

}  // namespace kiln::compiler

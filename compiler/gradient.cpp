#include "compiler/gradient.h"

#include <algorithm>

#include "compiler/language/layout.h"
#include "compiler/language/library.h"
#include "compiler/passes/differentiate.h"

namespace kiln::compiler {

ir::Program bind_gradient(language::Request request, const std::vector<std::string>& inputs) {
  const language::Signature forward = language::signature(request.source, request.file_name, request.op);
  std::map<std::string, TensorSpec> own;
  const auto set_aside = [&](const std::string& tensor) -> const TensorSpec& {
    const std::string name = passes::gradient_name(tensor);
    const bool is_input = std::ranges::count(forward.inputs, name, &language::Signature::Input::name) > 0;
    if (!is_input) own.insert(request.tensors.extract(name));
    return own[name];
  };
  for (const std::string& input : inputs) set_aside(input);
  for (const std::string& output : forward.outputs) {
    // The output is never stored, so it has no layout. Its gradient tells what its declaration leaves open.
    const TensorSpec& seed = set_aside(output);
    TensorSpec& given = request.tensors[output];
    given = {.dtype = given.dtype ? given.dtype : seed.dtype, .shape = given.shape ? given.shape : seed.shape};
  }

  request.mark_slopes = true;
  ir::Program gradient = passes::differentiate(language::bind(request), inputs);
  for (ir::TensorId id = 0; id < std::ssize(gradient.tensors); ++id) {
    const ir::Tensor& tensor = gradient.tensors[id];
    if (tensor.role != ir::Role::intermediate && own.contains(tensor.name))
      language::conform(gradient, id, own.at(tensor.name));
  }
  return gradient;
}

}  // namespace kiln::compiler

#include "compiler/language/bind.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/language/instance.h"
#include "compiler/language/layout.h"
#include "compiler/language/modules.h"
#include "compiler/language/parser.h"
#include "support/names.h"

namespace kiln::language {
namespace {

template <class Entries>
void check_names(const Entries& given, const std::vector<std::string>& known, std::string_view kind,
                 const syntax::Def& def) {
  for (const auto& [name, entry] : given) {
    if (std::ranges::count(known, name) > 0) continue;
    if (known.empty()) refuse("{} has no {}s, but {} is given", def.name.text(), kind, name);
    refuse("{} has no {} {}{}\nits {}s are {}", def.name.text(), kind, name, suggestion(name, known), kind,
           fmt::join(known, ", "));
  }
}

Tensor add_input(const std::string& name, const TensorRequest& request, ir::Program& program) {
  if (!request.dtype || !request.shape) refuse("the input {} needs a {}", name, request.dtype ? "shape" : "dtype");
  if (!request.same_as.empty()) refuse("{} is an input, and same_as belongs on the output that overwrites it", name);
  program.tensors.push_back({name, ir::Role::input, lay_out(name, *request.dtype, *request.shape, request)});
  return {static_cast<ir::TensorId>(program.tensors.size() - 1), *request.dtype, request.shape};
}

/// Makes an output overwrite an input, whose layout it takes unless the request gives one.
void share_memory(ir::Tensor& output, const TensorRequest& request, const ir::Program& program) {
  const auto input = std::ranges::find_if(program.tensors, [&](const ir::Tensor& tensor) {
    return tensor.role == ir::Role::input && tensor.name == request.same_as;
  });
  if (input == program.tensors.end())
    refuse("{} is same_as {}, which is not a given input", output.name, request.same_as);
  const auto id = static_cast<ir::TensorId>(input - program.tensors.begin());
  const auto rival = std::ranges::find(program.tensors, std::optional(id), &ir::Tensor::same_as);
  if (rival != program.tensors.end())
    refuse("{} and {} cannot both overwrite {}", rival->name, output.name, input->name);

  if (!request.order && !request.strides && output.type.shape == input->type.shape)
    output.type.strides = input->type.strides;
  if (request.offset == 0) output.type.offset = input->type.offset;
  if (output.type != input->type) {
    refuse("{} is {}, so it cannot overwrite {}, which is {}", output.name, to_string(output.type), input->name,
           to_string(input->type));
  }
  output.same_as = id;
}

void make_output(ir::TensorId id, const TensorRequest& request, ir::Program& program) {
  ir::Tensor& output = program.tensors[id];
  const TensorType inferred = output.type;
  if (request.dtype.value_or(inferred.dtype) != inferred.dtype) {
    refuse("the output {} is {}, but {} makes it {}", output.name, name_of(*request.dtype), program.name,
           name_of(inferred.dtype));
  }
  if (request.shape.value_or(inferred.shape) != inferred.shape) {
    refuse("the output {} has the shape [{}], but {} gives it [{}]", output.name, fmt::join(*request.shape, ", "),
           program.name, fmt::join(inferred.shape, ", "));
  }
  output.role = ir::Role::output;
  output.type = lay_out(output.name, inferred.dtype, inferred.shape, request);
  if (!request.same_as.empty()) share_memory(output, request, program);
  check_writable(output.name, output.type);
  program.outputs.push_back(id);
}

}  // namespace

ir::Program bind(const Request& request) {
  syntax::Module user = user_module(request.source, request.file_name);
  const syntax::Def& def = find_def(user, request.op);
  std::vector<std::string> tensor_names = names_of(def.inputs);
  std::ranges::copy(names_of(def.outputs), std::back_inserter(tensor_names));
  check_names(request.tensors, tensor_names, "tensor", def);
  check_names(request.params, names_of(def.parameters), "parameter", def);

  Evaluator evaluator(request.mark_slopes ? 1 : 0);
  Scope& library_scope = evaluator.new_scope({.module = &library_module()});
  Scope& user_scope = evaluator.new_scope({.parent = &library_scope, .module = &user});
  ir::Program program{.name = std::string(def.name.text())};
  Invocation invocation;
  for (const std::string& name : names_of(def.inputs)) {
    const auto given = request.tensors.find(name);
    if (given != request.tensors.end())
      invocation.inputs.emplace(given->first, add_input(name, given->second, program));
  }
  for (const syntax::TensorDeclaration& output : def.outputs) {
    const auto given = request.tensors.find(std::string(output.name.text()));
    invocation.outputs.emplace(output.name.text(), given == request.tensors.end() ? TensorRequest() : given->second);
  }
  for (const auto& [name, text] : request.params) {
    const syntax::Node& value = parse_expression({fmt::format("<parameter {}>", name), text}, user);
    invocation.parameters.emplace(name, evaluator.constant(value, user_scope));
  }

  Scope& home = user.items.contains(def.name.text()) ? user_scope : library_scope;
  const std::vector<Tensor> results = instantiate({&def, &home}, invocation, evaluator, program);
  for (std::size_t place = 0; place < results.size(); ++place) {
    make_output(std::get<ir::TensorId>(results[place].contents), invocation.outputs.at(def.outputs[place].name.text()),
                program);
  }
  ir::make_names_unique(program);
  return program;
}

}  // namespace kiln::language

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
    if (std::ranges::contains(known, name)) continue;
    if (known.empty()) refuse("{} has no {}s, but {} is given", def.name.text(), kind, name);
    refuse("{} has no {} {}{}\nits {}s are {}", def.name.text(), kind, name, suggestion(name, known), kind,
           fmt::join(known, ", "));
  }
}

Tensor add_input(const std::string& name, const TensorSpec& request, ir::Program& program) {
  if (!request.dtype || !request.shape) refuse("the input {} needs a {}", name, request.dtype ? "shape" : "dtype");
  const auto id = static_cast<ir::TensorId>(program.tensors.size());
  program.tensors.push_back({name, ir::Role::input, ir::SizedType({*request.dtype, *request.shape})});
  conform(program, id, request);
  return {id, *request.dtype, Shape(request.shape->begin(), request.shape->end())};
}

}  // namespace

ir::Program bind(const Request& request) {
  syntax::Module user = user_module(request.source, request.file_name);
  const syntax::Def& def = find_def(user, request.op);
  std::vector<std::string> tensor_names = names_of(def.inputs);
  tensor_names.append_range(names_of(def.outputs));
  check_names(request.tensors, tensor_names, "tensor", def);
  check_names(request.params, names_of(def.parameters), "parameter", def);

  Evaluator evaluator(request.derivative_orders, request.dynamic);
  Scope& library_scope = evaluator.new_scope({.module = &library_module()});
  Scope& user_scope = evaluator.new_scope({.parent = &library_scope, .module = &user});
  ir::Program program{.name = std::string(def.name.text())};
  Invocation invocation{.is_outermost = true};
  for (const std::string& name : names_of(def.inputs)) {
    const auto given = request.tensors.find(name);
    if (given != request.tensors.end())
      invocation.inputs.emplace(given->first, add_input(name, given->second, program));
  }
  for (const syntax::TensorDeclaration& output : def.outputs) {
    const auto given = request.tensors.find(std::string(output.name.text()));
    invocation.outputs.emplace(output.name.text(), given == request.tensors.end() ? TensorSpec() : given->second);
  }
  for (const auto& [name, text] : request.params) {
    Source source{fmt::format("<parameter {}>", name), text};
    invocation.parameters.emplace(name, evaluator.constant(parse_expression(std::move(source), user), user_scope));
  }

  Scope& home = user.items.contains(def.name.text()) ? user_scope : library_scope;
  const std::vector<Tensor> results = instantiate({&def, &home}, invocation, evaluator, program);
  std::move(evaluator.sizes).finish(program);
  for (ir::TensorId id = 0; id < std::ssize(invocation.inputs) && !request.dynamic.names.empty(); ++id)
    conform(program, id, request.tensors.at(program.tensors[id].name));  // Only now are their sizes known.
  for (std::size_t place = 0; place < results.size(); ++place) {
    const ir::TensorId id = program.outputs.emplace_back(std::get<ir::TensorId>(results[place].contents));
    program.tensors[id].role = ir::Role::output;
    conform(program, id, invocation.outputs.at(def.outputs[place].name.text()));
  }
  ir::make_names_unique(program);
  return program;
}

}  // namespace kiln::language

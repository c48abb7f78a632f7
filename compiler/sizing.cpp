#include "compiler/sizing.h"

#include <algorithm>
#include <map>

#include "support/error.h"

namespace kiln::compiler {
namespace {

using Kind = Formula::Kind;

Formula formula_of(const ir::Atom& atom, const Sizing& sizing) {
  using enum ir::Atom::Kind;
  if (atom.kind() == uniform) return {Kind::size, number_of(atom.variable().name(), sizing)};
  static const std::map<ir::Atom::Kind, Kind> kinds = {{quotient, Kind::quotient},
                                                       {remainder, Kind::remainder},
                                                       {minimum, Kind::minimum},
                                                       {maximum, Kind::maximum},
                                                       {product, Kind::product}};
  return {kinds.at(atom.kind()),
          0,
          {compiler::formula_of(atom.left(), sizing), compiler::formula_of(atom.right(), sizing)}};
}

/// The inputs, then the outputs.
std::vector<const ir::SizedType*> types_passed(const ir::Program& program) {
  std::vector<const ir::SizedType*> types;
  for (const ir::Tensor& tensor : program.tensors) {
    if (tensor.role == ir::Role::input) types.push_back(&tensor.type);
  }
  for (const ir::TensorId id : program.outputs) types.push_back(&program.tensors[id].type);
  return types;
}

Sizing::Size locate(const ir::Size& size, const ir::Program& program, const ir::Program& typical) {
  const std::vector<const ir::SizedType*> types = types_passed(program);
  for (int tensor = 0; tensor < std::ssize(types); ++tensor) {
    for (int d = 0; d < std::ssize(types[tensor]->shape); ++d) {
      if (types[tensor]->size(d) == size.value)
        return {size.name, tensor, d, types_passed(typical)[tensor]->shape[d], size.value.range().high};
    }
  }
  refuse("{} cannot be dynamic: no tensor of {} has it as a size", size.name, program.name);
}

}  // namespace

Sizing sizing_of(const ir::Program& program, const ir::Program& typical) {
  Sizing sizing;
  for (const ir::Size& size : program.sizes) {
    if (!size.value.as_constant()) sizing.sizes.push_back(locate(size, program, typical));
  }
  if (sizing.sizes.empty()) return sizing;
  if (sizing.sizes.size() > kMaxSizes)
    refuse("{} sizes are dynamic, and the limit is {}", sizing.sizes.size(), kMaxSizes);
  for (const auto& [slack, message] : program.requirements)
    sizing.requirements.push_back({formula_of(slack, sizing), message});
  for (const ir::SizedType* type : types_passed(program)) {
    Sizing::Tensor& tensor = sizing.tensors.emplace_back();
    for (std::size_t d = 0; d < type->shape.size(); ++d) {
      tensor.shape.push_back(formula_of(type->size(d), sizing));
      tensor.strides.push_back(formula_of(type->stride(d), sizing));
    }
  }
  return sizing;
}

int number_of(const std::string& size, const Sizing& sizing) {
  const auto found = std::ranges::find(sizing.sizes, size, &Sizing::Size::name);
  if (found == sizing.sizes.end()) internal_error(fmt::format("the uniform {} has no value", size));
  return static_cast<int>(found - sizing.sizes.begin());
}

Formula formula_of(const ir::Index& index, const Sizing& sizing) {
  Formula total{.number = index.constant()};
  for (const auto& [atom, coefficient] : index.terms()) {
    Formula term = formula_of(atom, sizing);
    if (coefficient != 1) term = {Kind::product, 0, {{.number = coefficient}, term}};
    total = total.kind == Kind::constant && total.number == 0 ? term : Formula{Kind::sum, 0, {total, term}};
  }
  return total;
}

}  // namespace kiln::compiler

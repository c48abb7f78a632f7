#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "compiler/language/bind.h"
#include "compiler/language/evaluator.h"

namespace kiln::language {

/// What a `def` is called with. Every name is one that it declares.
struct Invocation {
  std::map<std::string_view, Tensor> inputs;  ///< An absent one is left out.
  std::map<std::string_view, Value> parameters;
  /// Types and shapes of outputs, for the names in their declarations that nothing else defines.
  std::map<std::string_view, TensorSpec> outputs;
  bool is_outermost = false;  ///< Whether the tensors are the caller's.
};

/// Appends the tensors of one call of a `def` to `program`, all as intermediates, and gives its outputs in order.
std::vector<Tensor> instantiate(const Def& def, const Invocation& invocation, Evaluator& evaluator,
                                ir::Program& program);

/// The names that tensors or parameters are declared with.
template <class Declaration>
std::vector<std::string> names_of(const std::vector<Declaration>& declarations) {
  std::vector<std::string> names;
  names.reserve(declarations.size());
  for (const Declaration& declaration : declarations) names.emplace_back(declaration.name.text());
  return names;
}

}  // namespace kiln::language

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/expr.h"
#include "ir/sized_type.h"

namespace kiln::ir {

enum class Role : std::uint8_t { input, output, intermediate };

/// `tensor[indices] = value`. There is one index for each dimension, and the value has the tensor's type.
struct Definition {
  std::vector<Variable> indices;
  Expr value;
};

struct Tensor {
  std::string name;  ///< Unique in its program.
  Role role = Role::intermediate;
  SizedType type;
  std::optional<Definition> definition;  ///< An input has none.
  std::optional<TensorId> same_as;       ///< For an output: the input that it overwrites.
};

/// A size that a `def` takes from its tensors: `N`, or `H[0]` in a pack.
struct Size {
  std::string name;
  Index value;  ///< A constant, or else a uniform with this name.
};

/// What a program assumes of its run-time sizes.
struct Requirement {
  Index slack;  ///< It must not be negative.
  std::string message;
};

/// Tensor IR: definitions over index domains, with no loop or thread.
struct Program {
  std::string name;
  /// The inputs come first, in the order declared. A definition reads only tensors before its own.
  std::vector<Tensor> tensors;
  std::vector<TensorId> outputs;  ///< In the order declared.
  /// These two are filled in when the program is bound, and passes need not keep them.
  std::vector<Size> sizes;
  std::vector<Requirement> requirements;
};

/// Appends the intermediate `name[indices] = value`, and gives a read of it at those same indices.
Expr define(Program& program, std::string name, const std::vector<Variable>& indices, const Expr& value);

/// `expr` for a program in which tensor `id` has moved to `places[id]`.
Expr renumber(const Expr& expr, std::span<const TensorId> places);

/// Gives a suffix to each intermediate whose name an input, an output or an earlier tensor has.
void make_names_unique(Program& program);

/// As kiln source.
std::string to_string(const Program& program);
std::string to_string(const Expr& expr, const Program& program);

/// Throws an internal error unless types, ranks, scopes and the order of definitions are as documented.
void verify(const Program& program);

}  // namespace kiln::ir

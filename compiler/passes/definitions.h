#pragma once

#include <functional>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "ir/group.h"

/// Small questions about definitions and groups that the passes share.
namespace kiln::passes {

/// Fusion stores a tensor rather than build an expression deeper than this.
inline constexpr int kMaxFusedDepth = 512;

/// The distinct `Access` nodes in a tensor's definition. None for an input.
std::vector<ir::Expr> reads_of(const ir::Tensor& tensor);

/// The tensor that an `Access` node reads.
inline ir::TensorId source_of(const ir::Expr& read) { return read.as<ir::Access>()->tensor; }
inline const std::vector<ir::Index>& subscripts_of(const ir::Expr& read) { return read.as<ir::Access>()->subscripts; }

/// The distinct `Access` nodes of one tensor in a group.
std::vector<ir::Expr> reads_in(const ir::Group& group, ir::TensorId tensor);
void replace_reads(ir::Group& group, ir::TensorId tensor, const std::function<ir::Expr(const ir::Expr&)>& replacement);

/// Replaces each variable by the value at its place.
ir::Substitution pair_up(std::span<const ir::Variable> variables, std::span<const ir::Index> values);

/// The value of one element.
ir::Expr instantiate(const ir::Definition& definition, std::span<const ir::Index> subscripts);

/// Whether `expr` uses each of the variables that has more than one value.
bool uses_all(const ir::Expr& expr, std::span<const ir::Variable> variables);

std::vector<ir::Variable> variables_of(const std::vector<ir::Index>& subscripts);

/// Whether the variables of `subscript` are the digits of a number that runs, up or down, from 0 to `size - 1`.
bool counts_through(const ir::Index& subscript, const ir::Index& size);

/// Whether the subscripts reach each element exactly once as their variables run.
bool covers(const std::vector<ir::Index>& subscripts, const ir::SizedType& type);

/// The values of `indices` for which the read `theirs` is the read `ours`, if its subscripts tell.
std::optional<std::vector<ir::Index>> align(std::span<const ir::Variable> indices, const ir::Expr& theirs,
                                            const ir::Expr& ours);

/// The term that changes nothing, for the reducers whose state is their result: `sum`, `prod`, `max` and `min`.
std::optional<ir::Expr> neutral_term(const ir::Reduce& reduce);

/// The same binding, with its value clamped to its variable's range.
ir::Expr clamped(const ir::Bind& binding);

/// Hands out names that no tensor has yet.
class TensorNames {
 public:
  explicit TensorNames(const ir::Program& program);
  std::string fresh(const std::string& wanted);

 private:
  std::set<std::string> taken_;
};

}  // namespace kiln::passes

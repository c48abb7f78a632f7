#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/index.h"
#include "ir/operator.h"

namespace kiln::ir {

/// A tensor's place in `Program::tensors`.
using TensorId = int;

struct ExprNode;

/// A scalar expression of Tensor IR: pure, immutable, shared, and compared by structure. Made by the functions below,
/// which fold as they build. It is a graph, not a tree: whatever walks it must visit a shared node once.
class Expr {
 public:
  explicit Expr(std::shared_ptr<const ExprNode> node) : node_(std::move(node)) {}

  const ExprNode& node() const { return *node_; }
  DType type() const;
  /// The node as one of the kinds below, or null.
  template <class Kind>
  const Kind* as() const;
  const std::vector<Variable>& free_variables() const;  ///< Sorted.
  bool uses(const Variable& variable) const;
  bool uses_any(std::span<const Variable> variables) const;

  std::size_t hash() const;
  bool operator==(const Expr& other) const;

 private:
  std::shared_ptr<const ExprNode> node_;
};

struct Constant {
  Scalar value;
};

/// An index used as a number. Its type is `i64`.
struct IndexValue {
  Index index;
};

/// A comparison of indices.
struct Test {
  Condition condition;
};

/// Reads an element, in the tensor's own type. It is in range wherever the enclosing guards hold: the conditions of
/// `select`s and reductions, and the left sides of a logical `bit_and` or `bit_or`.
struct Access {
  TensorId tensor;
  std::vector<Index> subscripts;
};

struct Apply {
  Operator op;
  std::vector<Expr> operands;
};

/// Lets a computed integer be used in indices: `variable` is `value` within `body`. Wherever the enclosing guards hold,
/// the value lies in the variable's range.
struct Bind {
  Variable variable;
  Expr value;
  Expr body;
};

/// No program has `sum_exp`, the sum of `exp(term - greatest term)`. Templates use it to make one pass out of two.
enum class Reducer : std::uint8_t { sum, prod, max, min, mean, var, argmax, argmin, sum_exp };
std::string_view name_of(Reducer reducer);
/// The operator that combines two terms, if the reducer is no more than that.
std::optional<Operator> combiner_of(Reducer reducer);

/// Reduces `term` over the values of `variables` for which `condition` holds. The result has the term's type, which is
/// a computing type. `argmax` and `argmin` give the `position` of the best term as `i64`, and the least among ties.
struct Reduce {
  Reducer reducer;
  std::vector<Variable> variables;  ///< Each starts at 0.
  Expr condition;
  Expr term;
  Index position;
  std::string name;  ///< What the program calls it, if anything. Comparisons ignore it.
};
/// Its own name, or else its reducer's.
std::string name_of(const Reduce& reduce);

struct ExprNode {
  std::variant<Constant, IndexValue, Test, Access, Apply, Bind, Reduce> kind;
  DType type;
  std::size_t hash;
  std::vector<Variable> free_variables;
  int depth;  ///< 1 for a leaf. At most `kMaxDepth`.
};

/// A deeper expression is refused, so that a recursive walk cannot overflow the stack.
inline constexpr int kMaxDepth = 2048;

inline DType Expr::type() const { return node_->type; }
inline const std::vector<Variable>& Expr::free_variables() const { return node_->free_variables; }
inline std::size_t Expr::hash() const { return node_->hash; }
template <class Kind>
const Kind* Expr::as() const {
  return std::get_if<Kind>(&node_->kind);
}

/// `value` is rounded or wrapped to `type`.
Expr constant(DType type, Scalar value);
Expr boolean(bool value);
Expr index_value(const Index& index);
Expr test(const Condition& condition);
Expr access(TensorId tensor, DType type, std::vector<Index> subscripts);
/// Any operator but a conversion. `i64` arithmetic and comparisons on indices stay `IndexValue`s and `Test`s wherever
/// they cannot overflow. No fold changes a result, NaN and infinities included, but for the sign of a zero
/// and the last bit of a small integer power.
Expr apply(Operator op, std::vector<Expr> operands);
Expr cast(DType type, const Expr& value);
Expr convert(DType type, const Expr& value);
Expr bind(const Variable& variable, const Expr& value, const Expr& body);
/// Variables of extent 1 are dropped. A reduction over one term or none becomes what it gives.
Expr reduce(Reducer reducer, std::vector<Variable> variables, const Expr& condition, const Expr& term,
            const Index& position = 0);
Expr reduce(Reduce node);

/// The index that an `IndexValue` or an `i64` constant stands for.
std::optional<Index> as_index(const Expr& expr);
/// The parts of `a and b and ...`, left to right. None for `true`.
std::vector<Expr> conjuncts(const Expr& condition);
Expr conjunction(const std::vector<Expr>& parts);

/// The expressions directly inside `expr`.
std::vector<Expr> children(const Expr& expr);
/// `expr` made again, and folded, with other children.
Expr with_children(const Expr& expr, std::vector<Expr> replacements);
/// Every distinct node under `roots`, once, each after its children.
std::vector<Expr> post_order(std::span<const Expr> roots);
/// The same, but it does not look inside a node for which `enter` is false.
std::vector<Expr> post_order(std::span<const Expr> roots, const std::function<bool(const Expr&)>& enter);
/// The distinct nodes of one kind under `roots`, in post-order.
template <class Kind>
std::vector<Expr> find_all(std::span<const Expr> roots) {
  std::vector<Expr> nodes = post_order(roots);
  std::erase_if(nodes, [](const Expr& node) { return node.as<Kind>() == nullptr; });
  return nodes;
}
/// The uniforms that it mentions, perhaps more than once.
std::vector<Variable> uniforms_of(const Expr& expr);
/// Rebuilds `expr` from the leaves up. `change` sees each distinct node once, with its children already changed.
Expr rewrite(const Expr& expr, const std::function<Expr(const Expr&)>& change);
/// Replaces free variables.
Expr substitute(const Expr& expr, const Substitution& substitution);

}  // namespace kiln::ir

template <>
struct std::hash<kiln::ir::Expr> {
  std::size_t operator()(const kiln::ir::Expr& expr) const { return expr.hash(); }
};

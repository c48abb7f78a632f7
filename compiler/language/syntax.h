#pragma once

#include <deque>
#include <map>
#include <optional>
#include <variant>
#include <vector>

#include "compiler/language/source.h"
#include "ir/expr.h"

/// A program as it was written. A name or an operator is the span that spells it, and what is optional may be null.
namespace kiln::language::syntax {

struct Node;

struct Literal {
  DType type;  ///< `i64`, `f64`, `boolean`, or `u64` for an integer past `i64`.
  ir::Scalar value;
};

struct Name {};

struct List {
  std::vector<const Node*> items;
};

/// `pack...`, in a list, a shape or a subscript.
struct Splice {
  const Node* pack;
};

struct Unary {
  Span op;
  const Node* operand;
};

/// Operands joined by operators of one precedence. It is flat, so that a long sum is not a deep tree.
struct Chain {
  enum class Kind : std::uint8_t { logical, comparison, arithmetic };
  Kind kind;
  std::vector<const Node*> operands;
  std::vector<Span> operators;
};

struct Conditional {
  const Node* condition;
  const Node* if_true;
  const Node* if_false;
};

struct Parameter {
  Span name;
  const Node* default_value = nullptr;
};

/// A `fn`, or `v => body`, which has no name.
struct Function {
  std::optional<Span> name;
  std::vector<Parameter> parameters;
  const Node* body = nullptr;
  const Node* derivative = nullptr;  ///< With respect to the first parameter.
};

struct Argument {
  std::optional<Span> name;
  const Node* value;
};

struct Call {
  const Node* callee;
  std::vector<Argument> arguments;
  std::size_t semicolon;  ///< How many arguments come before the `;`. All of them if there is none.
};

struct Subscript {
  const Node* subject;
  std::vector<const Node*> items;
};

/// `i`, `i < N`, `r...` or `r... < R`.
struct Index {
  Span name;
  bool is_pack = false;
  const Node* extent = nullptr;
};

struct Reduction {
  ir::Reducer reducer;
  std::vector<Index> indices;
  const Node* condition = nullptr;
  const Node* term = nullptr;
};

struct Node {
  Span span;
  std::variant<Literal, Name, List, Splice, Unary, Chain, Conditional, Function, Call, Subscript, Reduction> kind;

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&kind);
  }
};

/// The expressions directly inside `node`.
std::vector<const Node*> children(const Node& node);

/// `x: T[N, C, S...]`, and for an optional input `= 0`.
struct TensorDeclaration {
  Span span;
  Span name;
  Span type;
  std::vector<const Node*> shape;
  const Node* default_value = nullptr;
};

struct Let {
  Span name;
  const Node* value;
};

struct Require {
  const Node* condition;
  std::optional<Span> message;  ///< Without its quotes.
};

/// `y[i, j] = value`, or without indices `a, b = f(x)`.
struct Statement {
  Span left;
  std::vector<Span> names;
  std::optional<std::vector<Index>> indices;
  const Node* value = nullptr;
};

struct Def {
  Span name;
  std::vector<TensorDeclaration> inputs;
  std::vector<Parameter> parameters;
  std::vector<TensorDeclaration> outputs;
  std::vector<Let> lets;
  std::vector<Require> requirements;
  std::vector<Statement> statements;
};

/// A `def` or a `fn`.
struct Item {
  Span span;
  std::variant<Def, Function> kind;
};

/// What some sources define. It owns them and every node, so it moves but is never copied.
struct Module {
  Module() = default;
  Module(Module&&) = default;

  std::deque<Source> sources;
  std::deque<Node> nodes;
  std::map<std::string_view, Item> items;
  std::string_view last_def;
};

}  // namespace kiln::language::syntax

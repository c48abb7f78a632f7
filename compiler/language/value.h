#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "compiler/language/syntax.h"
#include "ir/expr.h"

namespace kiln::language {

/// A scalar, booleans included.
struct Number {
  ir::Expr expr;
  /// Whether it comes from literals, sizes and parameters alone. It is then held as `i64`, `f64` or `boolean`, and
  /// takes the type that it meets. It is a constant, unless it depends on run-time sizes.
  bool is_static = false;

  DType type() const { return expr.type(); }
  bool is_known() const { return is_static && expr.as<ir::Constant>(); }
  std::optional<int64_t> as_integer() const;  ///< Its value, if it is an integer constant.
  bool is(bool truth) const;                  ///< Whether it is that boolean, statically.
};

Number static_integer(const ir::Index& value);
Number static_real(double value);
Number static_boolean(bool value);

using Pack = std::vector<Number>;
using Shape = std::vector<ir::Index>;

/// A tensor as a `def` sees it.
struct Tensor {
  /// Where it is in the program or, for an optional input that is absent, the constant that stands for it.
  std::variant<ir::TensorId, Number> contents;
  DType type = DType::f32;
  std::optional<Shape> shape;  ///< Only an absent input may lack one.
  /// Of an intermediate, which a call converts: the type that it binds if no other argument does.
  std::optional<DType> computed_type;
};

struct Scope;
struct Function;

/// A `fn`, a lambda or a `def`, with the scope that it was written in.
template <class Syntax>
struct Closure {
  const Syntax* syntax;
  Scope* scope;
  const Scope* referrer = nullptr;  ///< Where an item of a module was named. Recursion shows along these links.
};
using Def = Closure<syntax::Def>;

/// `diff` itself.
struct Differentiator {};

struct Derivative {
  std::shared_ptr<const Function> function;
};

/// A scalar function. A type stands for the cast to it.
struct Function {
  std::variant<ir::Operator, DType, Closure<syntax::Function>, Differentiator, Derivative> kind;
};

/// What an expression evaluates to.
using Value = std::variant<Number, Pack, Function, Tensor, Def>;

/// Such as "a tensor" or "a real number".
std::string_view describe(const Value& value);
/// A constant, or a pack of constants, as kiln source. Nothing for any other value.
std::optional<std::string> spell(const Value& value);

/// Such as `[8, N]`.
std::string spell(const Shape& shape);

/// What a name stands for.
struct Slot {
  std::optional<Value> value;                ///< A tensor has none until its statement is reached.
  const syntax::Node* definition = nullptr;  ///< Of a `let` or a default, which is evaluated when first needed.
  bool in_progress = false;
};

struct Scope {
  Scope* parent = nullptr;
  const syntax::Module* module = nullptr;  ///< If set, its items are in scope.
  std::map<std::string_view, Slot> slots;
  std::map<std::string_view, DType> types;  ///< Type variables, which a size may share a name with: `x: T[B, T]`.

  const void* item = nullptr;       ///< The syntax of the `def` or `fn` whose body this is.
  const Scope* referrer = nullptr;  ///< Where that item was named.

  /// Adds a name, and refuses one that this scope has already.
  void declare(const Span& name, Slot slot);
};

}  // namespace kiln::language

#pragma once

#include <deque>
#include <functional>
#include <unordered_map>
#include <utility>

#include "compiler/language/arithmetic.h"
#include "compiler/language/sizes.h"
#include "compiler/language/value.h"

namespace kiln::language {

/// Sets a variable until the end of a block.
template <class Type>
class Override {
 public:
  Override(Type& variable, Type value) : variable_(variable), saved_(std::exchange(variable, std::move(value))) {}
  Override(const Override&) = delete;
  ~Override() { variable_ = std::move(saved_); }

 private:
  Type& variable_;
  Type saved_;
};

/// The indices that a statement or a reduction opens.
struct Domain {
  Scope& scope;  ///< Where they are defined.
  std::vector<ir::Variable> variables;

  /// False if some extent is 0, and so nothing inside is ever evaluated.
  ir::Expr is_inhabited() const;
};

/// Turns expressions into values. Functions are inlined, packs expanded and accesses proved as it goes. It owns every
/// scope, so a closure outlives the call that made it.
class Evaluator {
 public:
  /// A function's stated derivatives are marked in the IR up to the order `derivative_orders`.
  explicit Evaluator(int derivative_orders, Dynamic dynamic = {})
      : sizes(std::move(dynamic)), derivative_orders_(derivative_orders) {}

  Arithmetic arithmetic;
  Sizes sizes;

  Scope& new_scope(Scope scope) { return scopes_.emplace_back(std::move(scope)); }

  // evaluator.cpp
  Value evaluate(const syntax::Node& node, Scope& scope);
  /// Evaluates a scalar that matters only where `guard` holds, which proofs inside it may then assume.
  Number number(const syntax::Node& node, Scope& scope, const ir::Expr& guard);
  /// Evaluates a boolean. A pack must hold in every element.
  Number condition(const syntax::Node& node, Scope& scope);
  /// Evaluates what must come from sizes and parameters alone: a number, a pack of them, or a function.
  Value constant(const syntax::Node& node, Scope& scope);

  // names.cpp
  /// What a name means here, if anything yet.
  std::optional<Value> find(const Span& name, Scope& scope);
  Value look_up(const Span& name, Scope& scope);
  /// A line such as "here C = 6, groups = 4" on the constants behind `node`, after a newline. Empty if there are none.
  std::string explain(const syntax::Node& node, const Scope& scope) const;

  /// Runs `body`, a call of a `def` or a `fn` written in `callee`. An error in it also shows the call.
  void inside_call(const Span& call, const Span& callee, const std::function<void()>& body);

 private:
  struct Argument {
    std::optional<Span> name;
    Span span;
    Value value;
  };
  using Arguments = std::vector<Argument>;
  using Elementwise = std::function<Number(const Pack&)>;

  // evaluator.cpp
  void spend(std::size_t nodes, const Span& span);
  Value guarded(const syntax::Node& node, Scope& scope, const ir::Expr& guard);
  Value broadcast(const Arguments& operands, const Span& span, const Elementwise& function);
  Value apply(ir::Operator op, const Arguments& operands, const Span& span);
  Number all_of(const Value& value, const Span& span);
  Value evaluate(const syntax::Literal& literal, const Span& span, Scope& scope);
  Value evaluate(const syntax::Name& name, const Span& span, Scope& scope);
  Value evaluate(const syntax::List& list, const Span& span, Scope& scope);
  Value evaluate(const syntax::Splice& splice, const Span& span, Scope& scope);
  Value evaluate(const syntax::Unary& unary, const Span& span, Scope& scope);
  Value evaluate(const syntax::Chain& chain, const Span& span, Scope& scope);
  Number connect(const syntax::Chain& chain, const Span& span, Scope& scope);
  Number compare(const syntax::Chain& chain, const Span& span, Scope& scope);
  Value evaluate(const syntax::Conditional& choice, const Span& span, Scope& scope);
  Value evaluate(const syntax::Function& lambda, const Span& span, Scope& scope);
  Value evaluate(const syntax::Reduction& reduction, const Span& span, Scope& scope);
  Number unroll(const Number& reduction, const Span& span);

  // calls.cpp
  Value evaluate(const syntax::Call& call, const Span& span, Scope& scope);
  Value call(const Function& function, const Arguments& arguments, const Span& span);
  Value call_builtin(ir::Operator op, const Arguments& arguments, const Span& span);
  Value combine(ir::Operator op, const Arguments& arguments, const Span& span);
  Value call_closure(const Closure<syntax::Function>& closure, const Arguments& arguments, const Span& span);
  Scope& pass_arguments(const Closure<syntax::Function>& closure, const Arguments& arguments, const Span& span);
  Number mark_slopes(const Number& value, const Closure<syntax::Function>& closure, Scope& scope, const Span& span);
  Number slope(const Number& point, const Span& span, const std::function<Value(const Number&)>& function);

  // subscripts.cpp
  Value evaluate(const syntax::Subscript& subscript, const Span& span, Scope& scope);
  Arguments expand_subscripts(const syntax::Subscript& subscript, const Tensor& tensor, const Span& span, Scope& scope);
  Number read(const Tensor& tensor, const syntax::Subscript& subscript, const Span& span, Scope& scope);
  Number pick(const Pack& pack, const Number& position, const syntax::Subscript& subscript, const Span& span);

  std::deque<Scope> scopes_;
  std::vector<ir::Expr> guards_;  ///< What holds wherever the current expression matters.
  /// The variables that stand for computed subscripts, so that two equal accesses are one node.
  std::unordered_multimap<ir::Expr, ir::Variable> computed_subscripts_;
  int derivative_orders_;
  int unknowns_ = 0;  ///< How many derivatives are being taken, each inside the last.
  std::size_t nodes_ = 0;
  int depth_ = 0;
  int calls_ = 0;
};

/// Refuses any value but a scalar, and says how to get one.
const Number& require_number(const Value& value, const Span& span);

/// The type with this name, such as `f32`.
std::optional<DType> find_dtype(std::string_view name);

}  // namespace kiln::language

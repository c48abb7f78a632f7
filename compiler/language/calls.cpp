#include <algorithm>

#include "compiler/language/evaluator.h"
#include "compiler/language/limits.h"
#include "ir/derivative.h"
#include "support/names.h"
#include "support/overloaded.h"

namespace kiln::language {
namespace {

using Op = ir::Operator;

std::optional<DType> find_type_variable(const syntax::Node& callee, const Scope* scope) {
  for (; scope && callee.as<syntax::Name>(); scope = scope->parent) {
    if (const auto found = scope->types.find(callee.span.text()); found != scope->types.end()) return found->second;
  }
  return std::nullopt;
}

bool varies(const Value& value) {
  const auto* number = std::get_if<Number>(&value);
  return number && is_real(number->type()) && !number->expr.as<ir::Constant>();
}

/// The derivative of `value` with respect to a leaf of it.
ir::Expr derivative(const ir::Expr& value, const ir::Expr& unknown, const Span& span) {
  if (!is_real(value.type())) return ir::constant(unknown.type(), 0.0);
  const auto holds_unknown = [&](const ir::Expr& leaf) {
    return std::ranges::contains(ir::post_order({&leaf, 1}), unknown);
  };
  std::vector<ir::Adjoint> parts;
  for (auto& [leaf, adjoint] : ir::pull_back(value, {.value = ir::constant(value.type(), 1.0)}, holds_unknown)) {
    if (const auto* sum = leaf.as<ir::Reduce>()) {
      if (sum->reducer != ir::Reducer::sum) fail(span, "diff passes through no reduction but sum");
      const ir::Expr inner =
          ir::reduce(sum->reducer, sum->variables, sum->condition, derivative(sum->term, unknown, span));
      adjoint.value = ir::apply(Op::multiply, {ir::cast(unknown.type(), adjoint.value), inner});
    }
    parts.push_back(std::move(adjoint));
  }
  return ir::total(parts, unknown.type());
}

}  // namespace

void Evaluator::inside_call(const Span& call, const Span& callee, const std::function<void()>& body) {
  const Override calls(calls_, calls_ + 1);
  if (calls_ > kMaxNesting) fail(call, "calls are limited to {} levels of nesting", kMaxNesting);
  spend(4, call);  // Its scopes take as much memory as so many nodes.
  try {
    body();
  } catch (const SourceError& error) {
    // Within one source, the outermost few calls are enough to find the way.
    constexpr int kCallsShown = 4;
    if (calls_ > kCallsShown && call.source == callee.source) throw;
    throw SourceError(fmt::format("{}\n{}", error.what(), annotate(call, "note", "in this call")));
  }
}

Value Evaluator::evaluate(const syntax::Call& syntax, const Span& span, Scope& scope) {
  const std::optional<DType> type = find_type_variable(*syntax.callee, &scope);
  const Value callee = type ? Function{*type} : evaluate(*syntax.callee, scope);
  const Span& name = syntax.callee->span;
  if (std::holds_alternative<Def>(callee)) require_number(callee, name);
  if (!std::holds_alternative<Function>(callee)) {
    fail(
        name, "{} is {}, not a function{}", quote(name), describe(callee),
        std::holds_alternative<Number>(callee) ? explain(*syntax.callee, scope) : "\nsubscripts go in square brackets");
  }
  Arguments arguments;
  for (const syntax::Argument& argument : syntax.arguments) {
    arguments.push_back({argument.name, argument.value->span, evaluate(*argument.value, scope)});
  }
  return call(std::get<Function>(callee), arguments, span);
}

Value Evaluator::call(const Function& function, const Arguments& arguments, const Span& span) {
  const auto only_argument = [&]() -> const Argument& {
    if (arguments.size() != 1 || arguments[0].name) fail(span, "this function takes one argument, without a name");
    return arguments[0];
  };
  return std::visit(
      Overloaded{
          [&](Op op) { return call_builtin(op, arguments, span); },
          [&](DType type) {
            return broadcast({only_argument()}, span, [&](const Pack& value) { return cast(type, value[0]); });
          },
          [&](const Closure<syntax::Function>& closure) { return call_closure(closure, arguments, span); },
          [&](Differentiator) -> Value {
            const Argument& argument = only_argument();
            const auto* original = std::get_if<Function>(&argument.value);
            if (!original) {
              fail(argument.span, "diff takes a function, but {} is {}\nas in diff(tanh)(x) or diff(v => v * v)(x)",
                   quote(argument.span), describe(argument.value));
            }
            return Function{Derivative{std::make_shared<Function>(*original)}};
          },
          [&](const Derivative& derivative) -> Value {
            if (arguments.empty()) fail(span, "a derivative is taken at its first argument, and there is none");
            return slope(require_number(arguments[0].value, arguments[0].span), span, [&](const Number& unknown) {
              Arguments moved = arguments;
              moved[0].value = unknown;
              return call(*derivative.function, moved, span);
            });
          },
      },
      function.kind);
}

Value Evaluator::call_builtin(Op op, const Arguments& arguments, const Span& span) {
  for (const Argument& argument : arguments) {
    if (argument.name) fail(*argument.name, "the arguments of a built-in function have no names");
  }
  if (op == Op::add || op == Op::multiply || op == Op::min || op == Op::max) return combine(op, arguments, span);
  const ir::OperatorInfo& info = ir::info(op);
  if (std::ssize(arguments) != info.arity) {
    fail(span, "{} takes {}, not {}", info.name, info.arity == 1 ? "one argument" : "two arguments", arguments.size());
  }
  return apply(op, arguments, span);
}

/// `sum`, `prod`, `min` or `max` without indices: of several arguments, or of the elements of one pack.
Value Evaluator::combine(Op op, const Arguments& arguments, const Span& span) {
  const Pack* pack = arguments.size() == 1 ? std::get_if<Pack>(&arguments[0].value) : nullptr;
  if (pack && pack->empty() && (op == Op::add || op == Op::multiply)) return static_integer(op == Op::add ? 0 : 1);
  if (pack ? pack->empty() : arguments.size() < 2) {
    fail(span, "this takes several arguments, or a pack of them\nto reduce a tensor, name an index: sum(i: x[i])");
  }
  const auto operand = [&](std::size_t place) { return pack ? Argument{{}, span, (*pack)[place]} : arguments[place]; };
  Argument result = operand(0);
  for (std::size_t place = 1; place < (pack ? pack->size() : arguments.size()); ++place) {
    result.value = apply(op, {result, operand(place)}, span);
  }
  return std::move(result.value);
}

Scope& Evaluator::pass_arguments(const Closure<syntax::Function>& closure, const Arguments& arguments,
                                 const Span& span) {
  const syntax::Function& function = *closure.syntax;
  const std::string_view title = function.name ? function.name->text() : "the function";
  if (arguments.size() > function.parameters.size()) {
    fail(span, "{} is given {}, but takes only {}", title, counted(arguments.size(), "argument"),
         function.parameters.size());
  }
  Scope& scope = new_scope({.parent = closure.scope, .referrer = closure.referrer});
  for (const syntax::Parameter& parameter : function.parameters) scope.declare(parameter.name, {});
  for (std::size_t place = 0; place < arguments.size(); ++place) {
    const Span& name = arguments[place].name.value_or(function.parameters[place].name);
    const auto slot = scope.slots.find(name.text());
    if (slot == scope.slots.end()) fail(name, "{} has no parameter {}", title, name.text());
    if (slot->second.value) fail(arguments[place].span, "the parameter {} of {} is given twice", name.text(), title);
    slot->second.value = arguments[place].value;
  }
  const Override item(scope.item, static_cast<const void*>(&function));
  for (const syntax::Parameter& parameter : function.parameters) {
    std::optional<Value>& value = scope.slots.at(parameter.name.text()).value;
    if (value) continue;
    if (!parameter.default_value) fail(span, "{} needs a value for its parameter {}", title, parameter.name.text());
    value = evaluate(*parameter.default_value, scope);
  }
  return scope;
}

Value Evaluator::call_closure(const Closure<syntax::Function>& closure, const Arguments& arguments, const Span& span) {
  const syntax::Function& function = *closure.syntax;
  Scope& scope = pass_arguments(closure, arguments, span);
  std::optional<Value> result;
  inside_call(span, function.body->span, [&] {
    result = evaluate(*function.body, new_scope({.parent = &scope, .item = &function}));
    if (function.derivative && derivative_orders_ > 0 && std::holds_alternative<Number>(*result)) {
      result = mark_slopes(std::get<Number>(*result), closure, scope, span);
    }
  });
  return std::move(*result);
}

/// Attaches a function's stated derivative to its value, and the symbolic ones for its other parameters.
Number Evaluator::mark_slopes(const Number& value, const Closure<syntax::Function>& closure, Scope& scope,
                              const Span& span) {
  const syntax::Function& function = *closure.syntax;
  const DType type = arithmetic.type_alone(value);
  if (!is_real(type)) return value;
  // A stated derivative may name its own function. Each time it does so, one order fewer is wanted.
  const Override orders(derivative_orders_, derivative_orders_ - 1);
  std::optional<Number> marked;
  for (const syntax::Parameter& parameter : function.parameters) {
    const Value& argument = *scope.slots.at(parameter.name.text()).value;
    if (!varies(argument)) continue;
    const Number& point = std::get<Number>(argument);
    const Number partial = &parameter == function.parameters.data()
                               ? require_number(evaluate(*function.derivative, scope), function.derivative->span)
                               : slope(point, span, [&](const Number& unknown) {
                                   Scope& moved = new_scope({.parent = &scope, .item = &function});
                                   moved.declare(parameter.name, {unknown});
                                   return evaluate(*function.body, moved);
                                 });
    // The first mark carries the value, and each later one adds a zero that has a slope.
    const ir::Expr base = marked ? ir::constant(type, 0.0) : ir::cast(type, value.expr);
    const Number term{ir::apply(Op::with_slope, {base, ir::cast(type, point.expr), ir::cast(type, partial.expr)})};
    marked = marked ? arithmetic.apply(Op::add, {*marked, term}, span) : term;
  }
  return marked.value_or(value);
}

/// The derivative of `function` at `point`. It is evaluated at an unknown, which the point then replaces.
Number Evaluator::slope(const Number& point, const Span& span, const std::function<Value(const Number&)>& function) {
  const DType own_type = point.is_static ? DType::f64 : arithmetic.type_alone(point);
  const DType type = is_real(own_type) ? own_type : arithmetic.default_real;
  const Override unknowns(unknowns_, unknowns_ + 1);
  if (unknowns_ > kMaxNesting) fail(span, "derivatives are limited to {} levels of nesting", kMaxNesting);
  const ir::Expr unknown = ir::access(-unknowns_, type, {});
  const Number value = [&] {
    const Override orders(derivative_orders_, derivative_orders_ + 1);
    return require_number(function({unknown}), span);
  }();

  constexpr int kWeight = 16;  // A node of a derivative takes as long to make as that many others.
  ir::Expr result = derivative(value.expr, unknown, span);
  if (derivative_orders_ == 0) result = ir::without_slopes(result);
  result = ir::rewrite(result, [&](const ir::Expr& node) {
    spend(kWeight, span);
    return node == unknown ? ir::cast(type, point.expr) : node;
  });
  return {result, point.is_static && result.as<ir::Constant>()};
}

}  // namespace kiln::language

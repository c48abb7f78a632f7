#include "compiler/language/evaluator.h"

#include <algorithm>
#include <limits>

#include "compiler/language/indices.h"
#include "compiler/language/limits.h"

namespace kiln::language {
namespace {

using Op = ir::Operator;

struct BinaryOperator {
  std::string_view symbol;
  Op op;
  bool swapped = false;
};

constexpr BinaryOperator kBinaryOperators[] = {
    {"+", Op::add},           {"-", Op::subtract},          {"*", Op::multiply},    {"/", Op::divide},
    {"//", Op::floor_divide}, {"%", Op::remainder},         {"**", Op::pow},        {"&", Op::bit_and},
    {"|", Op::bit_or},        {"^", Op::bit_xor},           {"<<", Op::shift_left}, {">>", Op::shift_right},
    {"<", Op::less},          {"<=", Op::less_equal},       {">", Op::less, true},  {"==", Op::equal},
    {"!=", Op::not_equal},    {">=", Op::less_equal, true},
};

const BinaryOperator& binary_operator(const Span& symbol) {
  return *std::ranges::find(kBinaryOperators, symbol.text(), &BinaryOperator::symbol);
}

ir::Expr negation(const ir::Expr& condition) { return ir::apply(Op::bit_not, {condition}); }

/// A constant in a type that constants fold in becomes static.
Number settle(Number number, const Span& span) {
  if (!number.expr.as<ir::Constant>() && !is_uniform(number.expr)) {
    fail(span, "{} must be known when the program is compiled\nonly sizes and parameters can be used here",
         quote(span));
  }
  const DType type = number.type();
  number.is_static = type == DType::i64 || type == DType::f64 || type == DType::boolean;
  return number;
}

}  // namespace

const Number& require_number(const Value& value, const Span& span) {
  if (const auto* number = std::get_if<Number>(&value)) return *number;
  std::string advice;
  if (const auto* tensor = std::get_if<Tensor>(&value)) {
    advice = fmt::format("read an element: {}[{}]", quote(span), tensor->shape == Shape() ? "" : "i...");
  } else if (std::holds_alternative<Pack>(value)) {
    advice = "splice a pack into a subscript or a shape with `...`, or pick one element with `[0]`";
  } else if (std::holds_alternative<Def>(value)) {
    advice = fmt::format("a def is called in a statement of its own: y = {}(x)", quote(span));
  } else {
    advice = fmt::format("call it: {}(x)", quote(span));
  }
  fail(span, "expected a number, but {} is {}\n{}", quote(span), describe(value), advice);
}

ir::Expr Domain::is_inhabited() const {
  std::vector<ir::Expr> tests;
  for (const ir::Variable& index : variables) tests.push_back(ir::test(ir::Condition::less(0, index.size())));
  return ir::conjunction(tests);
}

void Evaluator::spend(std::size_t nodes, const Span& span) {
  nodes_ += nodes;
  if (nodes_ > kMaxNodes) fail(span, "the program passes the limit of 1,000,000 expression nodes after inlining");
}

Value Evaluator::evaluate(const syntax::Node& node, Scope& scope) {
  const Override depth(depth_, depth_ + 1);
  if (depth_ > kMaxInlinedDepth) fail(node.span, "nesting is limited to {} levels after inlining", kMaxInlinedDepth);
  Value value = std::visit([&](const auto& kind) { return evaluate(kind, node.span, scope); }, node.kind);
  const auto* pack = std::get_if<Pack>(&value);
  spend(pack && !pack->empty() ? pack->size() : 1, node.span);
  return value;
}

Value Evaluator::guarded(const syntax::Node& node, Scope& scope, const ir::Expr& guard) {
  std::vector<ir::Expr> guards = guards_;
  guards.push_back(guard);
  const Override inner(guards_, std::move(guards));
  return evaluate(node, scope);
}

Number Evaluator::number(const syntax::Node& node, Scope& scope, const ir::Expr& guard) {
  return require_number(guarded(node, scope, guard), node.span);
}

Number Evaluator::condition(const syntax::Node& node, Scope& scope) { return all_of(evaluate(node, scope), node.span); }

Number Evaluator::all_of(const Value& value, const Span& span) {
  if (const auto* pack = std::get_if<Pack>(&value)) {
    Number all = static_boolean(true);
    for (const Number& element : *pack) all = arithmetic.apply(Op::bit_and, {all, all_of(element, span)}, span);
    return all;
  }
  const Number& truth = require_number(value, span);
  if (truth.type() != DType::boolean) {
    fail(span, "expected true or false, but {0} is {1}\ncompare it: {0} != 0", quote(span), describe(value));
  }
  return truth;
}

Value Evaluator::constant(const syntax::Node& node, Scope& scope) {
  const Override checked(arithmetic.checked, true);
  const Override unguarded(guards_, {});
  Value value = evaluate(node, scope);
  if (std::holds_alternative<Function>(value)) return value;
  auto* pack = std::get_if<Pack>(&value);
  if (!pack) return settle(require_number(value, node.span), node.span);
  for (Number& element : *pack) element = settle(element, node.span);
  return value;
}

Value Evaluator::broadcast(const Arguments& operands, const Span& span, const Elementwise& function) {
  const Argument* first = nullptr;
  const auto length = [](const Argument& operand) { return std::get<Pack>(operand.value).size(); };
  for (const Argument& operand : operands) {
    if (!std::holds_alternative<Pack>(operand.value)) continue;
    if (!first) first = &operand;
    if (length(operand) == length(*first)) continue;
    fail(span, "packs that meet must have one length, but {} has {} elements and {} has {}", quote(first->span),
         length(*first), quote(operand.span), length(operand));
  }
  const auto element = [&](std::size_t place) {
    std::vector<Number> numbers;
    for (const Argument& operand : operands) {
      const auto* pack = std::get_if<Pack>(&operand.value);
      numbers.push_back(pack ? (*pack)[place] : require_number(operand.value, operand.span));
    }
    return function(numbers);
  };
  if (!first) return element(0);
  Pack result;
  for (std::size_t place = 0; place < length(*first); ++place) result.push_back(element(place));
  return result;
}

Value Evaluator::apply(Op op, const Arguments& operands, const Span& span) {
  return broadcast(operands, span, [&](const Pack& numbers) { return arithmetic.apply(op, numbers, span); });
}

Value Evaluator::evaluate(const syntax::Literal& literal, const Span&, Scope&) {
  return Number{ir::constant(literal.type, literal.value), literal.type != DType::u64};
}

Value Evaluator::evaluate(const syntax::Name&, const Span& span, Scope& scope) { return look_up(span, scope); }

Value Evaluator::evaluate(const syntax::List& list, const Span&, Scope& scope) {
  Pack result;
  for (const syntax::Node* item : list.items) {
    const Value value = evaluate(*item, scope);
    const auto* pack = std::get_if<Pack>(&value);
    if (!item->as<syntax::Splice>()) {
      result.push_back(require_number(value, item->span));
    } else if (pack) {
      result.insert(result.end(), pack->begin(), pack->end());
    } else {
      fail(item->span, "only a pack can be spliced into a list, and this is {}", describe(value));
    }
  }
  return result;
}

Value Evaluator::evaluate(const syntax::Splice& splice, const Span&, Scope& scope) {
  return evaluate(*splice.pack, scope);
}

Value Evaluator::evaluate(const syntax::Unary& unary, const Span& span, Scope& scope) {
  if (unary.op.text() == "not") return arithmetic.apply(Op::bit_not, {condition(*unary.operand, scope)}, span);
  // The lowest integer is the one literal whose digits alone do not fit.
  constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
  const auto* literal = unary.operand->as<syntax::Literal>();
  if (literal && literal->value == ir::Scalar(kLowest)) return static_integer(kLowest);
  return apply(Op::negate, {{{}, unary.operand->span, evaluate(*unary.operand, scope)}}, span);
}

Value Evaluator::evaluate(const syntax::Chain& chain, const Span& span, Scope& scope) {
  if (chain.kind == syntax::Chain::Kind::logical) return connect(chain, span, scope);
  if (chain.kind == syntax::Chain::Kind::comparison) return compare(chain, span, scope);
  Argument left{{}, chain.operands[0]->span, evaluate(*chain.operands[0], scope)};
  for (std::size_t place = 1; place < chain.operands.size(); ++place) {
    const syntax::Node& right = *chain.operands[place];
    const Span so_far = place + 1 == chain.operands.size() ? span : span.to(right.span);
    const Op op = binary_operator(chain.operators[place - 1]).op;
    left = {{}, so_far, apply(op, {left, {{}, right.span, evaluate(right, scope)}}, so_far)};
  }
  return std::move(left.value);
}

Number Evaluator::connect(const syntax::Chain& chain, const Span& span, Scope& scope) {
  const bool is_and = chain.operators[0].text() == "and";
  Number result = static_boolean(is_and);
  for (const syntax::Node* operand : chain.operands) {
    const Value value = guarded(*operand, scope, is_and ? result.expr : negation(result.expr));
    const Number truth = all_of(value, operand->span);
    if (truth.is(!is_and)) return truth;
    result = arithmetic.apply(is_and ? Op::bit_and : Op::bit_or, {result, truth}, span);
  }
  return result;
}

Number Evaluator::compare(const syntax::Chain& chain, const Span& span, Scope& scope) {
  Number result = static_boolean(true);
  Argument left{{}, chain.operands[0]->span, evaluate(*chain.operands[0], scope)};
  for (std::size_t place = 1; place < chain.operands.size(); ++place) {
    Argument right{{}, chain.operands[place]->span, guarded(*chain.operands[place], scope, result.expr)};
    const BinaryOperator& comparison = binary_operator(chain.operators[place - 1]);
    const Value truths =
        apply(comparison.op, comparison.swapped ? Arguments{right, left} : Arguments{left, right}, span);
    result = arithmetic.apply(Op::bit_and, {result, all_of(truths, span)}, span);
    left = std::move(right);
  }
  return result;
}

Value Evaluator::evaluate(const syntax::Conditional& choice, const Span& span, Scope& scope) {
  const Number test = condition(*choice.condition, scope);
  if (test.is_known()) return evaluate(test.is(true) ? *choice.if_true : *choice.if_false, scope);
  const Arguments sides = {{{}, choice.if_true->span, guarded(*choice.if_true, scope, test.expr)},
                           {{}, choice.if_false->span, guarded(*choice.if_false, scope, negation(test.expr))}};
  return broadcast(sides, span, [&](const Pack& numbers) { return arithmetic.select(test, numbers[0], numbers[1]); });
}

Value Evaluator::evaluate(const syntax::Function& lambda, const Span&, Scope& scope) {
  return Function{Closure<syntax::Function>{&lambda, &scope}};
}

Value Evaluator::evaluate(const syntax::Reduction& reduction, const Span& span, Scope& scope) {
  const Domain domain = IndexInference(*this, scope, reduction.indices, {reduction.condition, reduction.term}).open();
  const bool finds_position = reduction.reducer == ir::Reducer::argmax || reduction.reducer == ir::Reducer::argmin;
  if (finds_position && (reduction.indices.size() != 1 || reduction.indices[0].is_pack)) {
    fail(span, "{} takes exactly one index", ir::name_of(reduction.reducer));
  }
  const Number test = reduction.condition ? all_of(guarded(*reduction.condition, domain.scope, domain.is_inhabited()),
                                                   reduction.condition->span)
                                          : static_boolean(true);
  const Number term = number(*reduction.term, domain.scope, ir::conjunction({domain.is_inhabited(), test.expr}));
  const Number result = arithmetic.reduce(reduction.reducer, domain.variables, test, term);
  return arithmetic.checked ? unroll(result, span) : result;
}

/// Computes a reduction term by term, which lets `prod(d: S[d])` be a size.
Number Evaluator::unroll(const Number& reduction, const Span& span) {
  const auto* reduce = reduction.expr.as<ir::Reduce>();
  if (!reduce || reduce->variables.size() != 1 || reduce->variables[0].is_dynamic()) return reduction;
  const std::optional<Op> combiner = ir::combiner_of(reduce->reducer);
  if (!combiner) return reduction;

  const ir::Variable& index = reduce->variables[0];
  spend(index.extent(), span);
  const ir::Expr identity = ir::reduce(reduce->reducer, reduce->variables, ir::boolean(false), reduce->term);
  const ir::Expr term = ir::apply(Op::select, {reduce->condition, reduce->term, identity});
  Number result{identity};
  for (int64_t value = 0; value < index.extent(); ++value) {
    result = arithmetic.apply(*combiner, {result, {ir::substitute(term, {{index, value}})}}, span);
  }
  return result;
}

}  // namespace kiln::language

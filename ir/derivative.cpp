#include "ir/derivative.h"

#include <algorithm>
#include <numbers>
#include <optional>
#include <unordered_map>

namespace kiln::ir {
namespace {

using Op = Operator;

/// An expression with C++'s operators, so that the rules below read as formulas.
struct Real {
  Expr expr;

  Real number(double value) const { return {constant(expr.type(), value)}; }
  Real operator()(Op op) const { return {ir::apply(op, {expr})}; }
  Real operator()(Op op, const Real& other) const { return {ir::apply(op, {expr, other.expr})}; }
  Real operator-() const { return (*this)(Op::negate); }
  Real operator+(const Real& other) const { return (*this)(Op::add, other); }
  Real operator-(const Real& other) const { return (*this)(Op::subtract, other); }
  Real operator*(const Real& other) const { return (*this)(Op::multiply, other); }
  Real operator/(const Real& other) const { return (*this)(Op::divide, other); }
  Real operator*(double factor) const { return *this * number(factor); }
};

Expr negation(const Expr& condition) { return ir::apply(Op::bit_not, {condition}); }
Real choose(const Real& condition, const Real& a, const Real& b) {
  return {ir::apply(Op::select, {condition.expr, a.expr, b.expr})};
}

/// What an operand receives of its user's gradient, and where.
struct Share {
  Real value;
  Expr guard = boolean(true);
};

/// `g` times the derivative of `y = op(x)`. Each form is accurate, and finite wherever the true derivative is.
std::optional<Share> unary_share(Op op, const Real& g, const Real& x, const Real& y) {
  using std::numbers::inv_sqrtpi, std::numbers::ln2, std::numbers::log10e, std::numbers::log2e;
  const Real one = x.number(1);
  const Real zero = x.number(0);
  switch (op) {  // clang-format off
    case Op::negate: return Share{-g};
    case Op::abs:    return Share{choose(x(Op::less, zero), -g, g), x(Op::not_equal, zero).expr};
    case Op::sqrt:   return Share{g * 0.5 / y};
    case Op::rsqrt:  return Share{g * (y * -0.5 * y * y)};
    case Op::cbrt:   return Share{g / (y * y * 3)};
    case Op::exp:    return Share{g * y};
    case Op::exp2:   return Share{g * (y * ln2)};
    case Op::expm1:  return Share{g * x(Op::exp)};
    case Op::log:    return Share{g / x};
    case Op::log2:   return Share{g * log2e / x};
    case Op::log10:  return Share{g * log10e / x};
    case Op::log1p:  return Share{g / (one + x)};
    case Op::sin:    return Share{g * x(Op::cos)};
    case Op::cos:    return Share{-(g * x(Op::sin))};
    case Op::tan:    return Share{g * (one + y * y)};
    case Op::asin:   return Share{g * ((one - x) * (one + x))(Op::rsqrt)};
    case Op::acos:   return Share{-(g * ((one - x) * (one + x))(Op::rsqrt))};
    case Op::atan:   return Share{g / (one + x * x)};
    case Op::sinh:   return Share{g * x(Op::cosh)};
    case Op::cosh:   return Share{g * x(Op::sinh)};
    case Op::erf:    return Share{g * ((-(x * x))(Op::exp) * (2 * inv_sqrtpi))};
    case Op::erfc:   return Share{g * ((-(x * x))(Op::exp) * (-2 * inv_sqrtpi))};
    case Op::tanh: {  // 1 - y * y would lose every digit in the tails.
      const Real decay = (x(Op::abs) * -2)(Op::exp);
      return Share{g * (decay * 4 / ((one + decay) * (one + decay)))};
    }
    default: return std::nullopt;
  }  // clang-format on
}

/// `g` times the derivative of `y = op(a, b)` with respect to `a`, if `first`, or else `b`.
std::optional<Share> binary_share(Op op, bool first, const Real& g, const Real& a, const Real& b, const Real& y) {
  const Real& own = first ? a : b;
  const Real& other = first ? b : a;
  const Real zero = a.number(0);
  switch (op) {
    case Op::add:
      return Share{g};
    case Op::subtract:
      return Share{first ? g : -g};
    case Op::multiply:
      return Share{first ? g * b : a * g};
    case Op::divide:
      return Share{first ? g / b : -(g / b * y)};
    case Op::remainder:
      return Share{first ? g : -(g * a(Op::floor_divide, b))};
    case Op::pow:
      if (first) return Share{g * (b * a(Op::pow, b - a.number(1))), b(Op::not_equal, zero).expr};
      return Share{g * (y * a(Op::log)), a(Op::not_equal, zero).expr};
    case Op::atan2:
      return Share{g * ((first ? b : -a) / (a * a + b * b))};
    case Op::min:
    case Op::max: {
      const Real loses = op == Op::max ? own(Op::less, other) : other(Op::less, own);
      return Share{choose(a(Op::equal, b), g * 0.5, g), negation(loses.expr)};
    }
    default:
      return std::nullopt;
  }
}

std::optional<Share> share(const Expr& node, std::size_t place, const Real& g) {
  const auto& [op, operands] = *node.as<Apply>();
  if (op == Op::select) return Share{g, place == 1 ? operands[0] : negation(operands[0])};
  if (op == Op::with_slope) {
    if (place != 1 || operands[2] == g.number(0).expr) return std::nullopt;
    return Share{g * Real{operands[2]}};
  }
  if (op == Op::cast || op == Op::convert) return Share{{cast(computing_type(operands[0].type()), g.expr)}};
  if (operands.size() == 1) return unary_share(op, g, {operands[0]}, {node});
  return binary_share(op, place == 0, g, {operands[0]}, {operands[1]}, {node});
}

/// Two parts as one, if their guards are the same but for a last one that is opposite.
std::optional<Adjoint> merged(const Adjoint& a, const Adjoint& b) {
  if (a.guards == b.guards) return Adjoint{a.guards, ir::apply(Op::add, {a.value, b.value})};
  if (a.guards.size() != b.guards.size() || a.guards.back() != negation(b.guards.back())) return std::nullopt;
  std::vector<Expr> common(a.guards.begin(), a.guards.end() - 1);
  if (!std::equal(common.begin(), common.end(), b.guards.begin())) return std::nullopt;
  return Adjoint{std::move(common), ir::apply(Op::select, {a.guards.back(), a.value, b.value})};
}

void accumulate(std::vector<Adjoint>& parts, const Adjoint& addition) {
  for (auto part = parts.begin(); part != parts.end(); ++part) {
    if (const std::optional<Adjoint> both = merged(*part, addition)) {
      parts.erase(part);
      return accumulate(parts, *both);
    }
  }
  parts.push_back(addition);

  // Paths through `if`s multiply. Past a few, they go on together under the one guard that any of them is taken.
  constexpr std::size_t kMaxParts = 8;
  if (parts.size() <= kMaxParts) return;
  Expr taken = boolean(false);
  for (const Adjoint& part : parts) taken = ir::apply(Op::bit_or, {taken, conjunction(part.guards)});
  parts = {{{taken}, total(parts, addition.value.type())}};
}

/// Adds a guard, unless it is there already. False if the guards then contradict each other.
bool restrict_to(std::vector<Expr>& guards, const Expr& guard) {
  if (guard == boolean(false) || std::ranges::contains(guards, negation(guard))) return false;
  if (guard != boolean(true) && !std::ranges::contains(guards, guard)) guards.push_back(guard);
  return true;
}

}  // namespace

std::vector<std::pair<Expr, Adjoint>> pull_back(const Expr& value, const Adjoint& seed,
                                                const std::function<bool(const Expr&)>& is_active) {
  const auto is_inner = [](const Expr& node) { return node.as<Apply>() && is_real(node.type()); };
  const std::vector<Expr> nodes = post_order({&value, 1}, is_inner);
  std::unordered_map<Expr, std::vector<Adjoint>> adjoints;  // Has a key for each node that depends on an active leaf.
  for (const Expr& node : nodes) {
    if (!is_real(node.type())) continue;
    const auto is_known = [&](const Expr& operand) { return adjoints.contains(operand); };
    if (is_inner(node) ? std::ranges::any_of(children(node), is_known) : is_active(node)) adjoints[node];
  }
  if (!adjoints.contains(value)) return {};
  adjoints[value] = {{seed.guards, cast(computing_type(value.type()), seed.value)}};

  std::vector<std::pair<Expr, Adjoint>> leaves;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    const auto own = adjoints.find(*node);
    if (own == adjoints.end()) continue;
    for (const Adjoint& part : own->second) {
      if (!is_inner(*node)) leaves.emplace_back(*node, part);
      const std::vector<Expr> operands = is_inner(*node) ? children(*node) : std::vector<Expr>();
      for (std::size_t place = 0; place < operands.size(); ++place) {
        const auto receiver = adjoints.find(operands[place]);
        const std::optional<Share> given =
            receiver == adjoints.end() ? std::nullopt : share(*node, place, {part.value});
        std::vector<Expr> guards = part.guards;
        if (given && restrict_to(guards, given->guard)) accumulate(receiver->second, {guards, given->value.expr});
      }
    }
  }
  return leaves;
}

Expr total(std::span<const Adjoint> parts, DType type) {
  const Expr zero = constant(type, 0.0);
  Expr sum = zero;
  for (const Adjoint& part : parts) {
    sum = ir::apply(Op::add, {sum, ir::apply(Op::select, {conjunction(part.guards), cast(type, part.value), zero})});
  }
  return sum;
}

Expr without_slopes(const Expr& expr) {
  return rewrite(expr, [](const Expr& node) {
    const auto* mark = node.as<Apply>();
    return mark != nullptr && mark->op == Op::with_slope ? mark->operands[0] : node;
  });
}

}  // namespace kiln::ir

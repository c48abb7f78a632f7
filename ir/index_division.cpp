// All that `Index` knows about quotients and remainders.

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "ir/checked.h"
#include "ir/index_internals.h"
#include "support/error.h"

namespace kiln::ir {
namespace {

using Kind = Atom::Kind;

int64_t divisor_of(const Atom& atom) { return atom.right().constant(); }
Index alone(const Atom& atom) { return Index::sum({{atom, 1}}); }

/// An index as `divisor * whole + rest`.
struct Division {
  Index whole;
  Index rest;
};

/// Takes the multiples of the divisor out of the coefficients and the constant. A coefficient keeps its sign in both
/// parts, so that their ranges add up to no more than the range of `index`.
Division take_multiples(const Index& index, int64_t divisor) {
  std::vector<Term> whole;
  std::vector<Term> rest;
  for (const auto& [atom, coefficient] : index.terms()) {
    if (coefficient / divisor != 0) whole.push_back({atom, coefficient / divisor});
    if (coefficient % divisor != 0) rest.push_back({atom, coefficient % divisor});
  }
  const int64_t constant = index.constant();
  // Rounding the constant down can push a range that ends near the largest integer past it.
  const bool fits = checked::attempt([&] { return range_of(rest, floor_mod(constant, divisor)); }).has_value();
  if (!fits) return {0, index};
  return {Index::sum(std::move(whole), floor_div(constant, divisor)),
          Index::sum(std::move(rest), floor_mod(constant, divisor))};
}

/// Whether `term` is `k * (x % m)` with `k * m` a multiple of the divisor, and so congruent to `k * x`.
bool wraps_in_step(const Term& term, int64_t divisor) {
  if (term.atom.kind() != Kind::remainder) return false;
  return divisor_of(term.atom) % (divisor / std::gcd(divisor, term.coefficient)) == 0;
}

/// What must be added to an index to turn its term `k * (x % m)` into `k * x`.
Index unwrapping(const Term& term) { return (term.atom.left() - alone(term.atom)) * term.coefficient; }

/// Rules for a quotient of something that holds a quotient or a remainder itself.
std::optional<Index> nested_quotient(const Index& rest, int64_t divisor) {
  for (const Term& term : rest.terms()) {
    const Atom& atom = term.atom;
    if (atom.kind() == Kind::quotient && term.coefficient == 1) {
      // (x / a + y) / d = (x + a * y) / (a * d)
      const int64_t inner = divisor_of(atom);
      return (atom.left() + (rest - alone(atom)) * inner) / checked::multiply(inner, divisor);
    }
    if (!wraps_in_step(term, divisor)) continue;
    // x % (d * b) / d = x / d % b
    if (rest == alone(atom)) return atom.left() / divisor % (divisor_of(atom) / divisor);
    // (x - x % d) / d = x / d
    const Index unwrapped = rest + unwrapping(term);
    if (const std::optional<int64_t> constant = unwrapped.as_constant()) {
      const int64_t periods = checked::multiply(term.coefficient, divisor_of(atom)) / divisor;
      return floor_div(*constant, divisor) - atom.left() / divisor_of(atom) * periods;
    }
  }
  return std::nullopt;
}

/// `n * upper + lower` as one number, where `lower` is `x % n`, if `upper` holds the digits of `x` above it.
std::optional<Index> join(const Atom& upper, const Atom& lower) {
  const int64_t base = divisor_of(lower);
  const Index& number = lower.left();
  if (upper.kind() == Kind::quotient && divisor_of(upper) == base && upper.left() % base == alone(lower)) {
    return upper.left();
  }
  const Index quotient = number / base;
  if (upper.kind() == Kind::quotient) {
    if (quotient.terms().empty() || coefficient_of(upper, quotient) != 1) return std::nullopt;
    return number + (alone(upper) - quotient) * base;
  }
  // n * ((x / n + y) % b) + x % n = (x + n * y) % (n * b)
  const bool continues = std::ranges::any_of(quotient.terms(), [&](const Term& term) {
    return term.atom.kind() == Kind::quotient && term.coefficient == 1 && coefficient_of(term.atom, upper.left()) == 1;
  });
  if (!continues) return std::nullopt;
  return (number + (upper.left() - quotient) * base) % checked::multiply(base, divisor_of(upper));
}

bool may_join(const Term& upper, const Term& lower) {
  if (upper.atom.kind() != Kind::quotient && upper.atom.kind() != Kind::remainder) return false;
  const int64_t base = divisor_of(lower.atom);
  return upper.coefficient % base == 0 && upper.coefficient / base == lower.coefficient;
}

/// How far a term moves. Its atom's range is not empty.
std::uint64_t width(const Term& term) {
  const auto steps = static_cast<std::uint64_t>(term.atom.range().high) - term.atom.range().low;
  return steps * static_cast<std::uint64_t>(std::abs(term.coefficient));
}

}  // namespace

std::optional<Digits> split_digits(const Index& index, int64_t multiple) {
  if (index.range().empty()) return std::nullopt;
  // Each trip shrinks the factor, to take in the widest term that it does not yet divide.
  for (int64_t factor = multiple; factor != 1;) {
    std::vector<Term> high;
    std::vector<Term> low;
    for (const Term& term : index.terms()) {
      const bool divides = factor != 0 && term.coefficient % factor == 0;
      divides ? high.push_back({term.atom, term.coefficient / factor}) : low.push_back(term);
    }
    const std::optional<Interval> range = checked::attempt([&] { return range_of(low, index.constant()); });
    if (!range || (factor == 0 && low.empty())) return std::nullopt;
    if (factor != 0 && floor_div(range->low, factor) == floor_div(range->high, factor)) {
      const int64_t shift = floor_mod(range->low, factor) + (index.constant() - range->low);
      return Digits{factor, Index::sum(std::move(high), floor_div(range->low, factor)),
                    Index::sum(std::move(low), shift)};
    }
    factor = std::gcd(factor, std::ranges::max(low, {}, width).coefficient);
  }
  return std::nullopt;
}

std::optional<Index> join_digits(std::span<const Term> terms, int64_t constant) {
  for (const Term& lower : terms) {
    if (lower.atom.kind() != Kind::remainder) continue;
    for (const Term& upper : terms) {
      if (!may_join(upper, lower)) continue;
      const auto joined = checked::attempt([&]() -> std::optional<Index> {
        const std::optional<Index> number = join(upper.atom, lower.atom);
        if (!number) return std::nullopt;
        const Index scaled = *number * lower.coefficient;
        std::vector<Term> all(scaled.terms().begin(), scaled.terms().end());
        for (const Term& other : terms) {
          if (&other != &lower && &other != &upper) all.push_back(other);
        }
        return Index::sum(std::move(all), checked::add(constant, scaled.constant()));
      });
      if (joined && *joined) return *joined;
    }
  }
  return std::nullopt;
}

Index operator/(const Index& a, int64_t divisor) {
  ensure(divisor > 0, "an index is divided by a number that is not positive");
  if (divisor == 1) return a;
  if (a.terms().empty()) return floor_div(a.constant(), divisor);
  const Division parts = take_multiples(a, divisor);
  if (const std::optional<Digits> digits = split_digits(parts.rest, divisor)) {
    return parts.whole + digits->high / (divisor / digits->factor);
  }
  const auto nested = checked::attempt([&] { return nested_quotient(parts.rest, divisor); });
  return parts.whole + (nested && *nested ? **nested : make_atom(Kind::quotient, parts.rest, divisor));
}

Index operator%(const Index& a, int64_t divisor) {
  ensure(divisor > 0, "an index is divided by a number that is not positive");
  if (divisor == 1 || a.terms().empty()) return floor_mod(a.constant(), divisor);
  const Index rest = take_multiples(a, divisor).rest;
  const std::optional<Digits> digits = split_digits(rest, divisor);
  if (digits) return digits->high % (divisor / digits->factor) * digits->factor + digits->low;
  for (const Term& term : rest.terms()) {
    if (!wraps_in_step(term, divisor)) continue;
    if (const auto unwrapped = checked::attempt([&] { return (rest + unwrapping(term)) % divisor; })) return *unwrapped;
  }
  return make_atom(Kind::remainder, rest, divisor);
}

}  // namespace kiln::ir

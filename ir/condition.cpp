#include <numeric>

#include "ir/checked.h"
#include "ir/index_internals.h"

namespace kiln::ir {

Condition Condition::non_negative(const Index& index) {
  if (index.terms().empty()) return {index.constant() >= 0 ? 0 : -1, false};
  const std::optional<Digits> digits = split_digits(index, 0);
  return digits ? non_negative(digits->high) : Condition(index, false);
}

Condition Condition::zero(const Index& index) {
  if (index.terms().empty()) return {index.constant() == 0 ? 0 : 1, true};
  int64_t common = 0;
  for (const Term& term : index.terms()) common = std::gcd(common, term.coefficient);
  if (index.constant() % common != 0) return {1, true};
  const Index reduced = index / common;
  if (reduced.terms().empty() || reduced.terms()[0].coefficient > 0) return {reduced, true};
  return {checked::attempt([&] { return -reduced; }).value_or(reduced), true};
}

std::optional<bool> Condition::decide() const {
  const Interval range = index_.range();
  if (range.empty()) return std::nullopt;
  if (range.high < 0 || (equality_ && range.low > 0)) return false;
  if (range.low >= 0 && (!equality_ || range.high == 0)) return true;
  return std::nullopt;
}

Condition Condition::substitute(const Substitution& substitution) const {
  const Index index = index_.substitute(substitution);
  return equality_ ? zero(index) : non_negative(index);
}

std::optional<Condition> Condition::negated() const {
  if (!equality_ || index_.range().high == 0) return checked::attempt([&] { return less(index_, 0); });
  if (index_.range().low == 0) return less(0, index_);
  return std::nullopt;
}

}  // namespace kiln::ir

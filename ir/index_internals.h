#pragma once

#include "ir/index.h"

/// What the files that implement `Index` share.
namespace kiln::ir {

inline constexpr Interval kEmpty{0, -1};

/// Mixes `value` into a running hash.
constexpr std::size_t mix_hash(std::size_t hash, std::size_t value) {
  const std::size_t mixed = (hash ^ (hash >> 29U) ^ value) * 0x9e3779b97f4a7c15U + 1;
  return mixed ^ (mixed >> 32U);
}

/// One atom as it is given, with no simplification.
Index make_atom(Atom::Kind kind, const Index& left, const Index& right);

/// The range of `constant` plus the terms.
Interval range_of(std::span<const Term> terms, int64_t constant);

/// The coefficient of `atom` among the terms of `index`, which may be 0.
int64_t coefficient_of(const Atom& atom, const Index& index);

/// An index as `factor * high + low`, where `low` stays between 0 and `factor - 1`.
struct Digits {
  int64_t factor;
  Index high;
  Index low;
};

/// Looks for such a form whose factor is above 1 and divides `multiple`. Every factor divides 0.
std::optional<Digits> split_digits(const Index& index, int64_t multiple);

/// Finds a quotient and a remainder among the terms that are neighbouring digits of one number, and returns the sum of
/// the terms with those two joined.
std::optional<Index> join_digits(std::span<const Term> terms, int64_t constant);

}  // namespace kiln::ir

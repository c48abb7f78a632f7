#pragma once

#include "ir/index.h"

/// Arithmetic on the numbers inside an `Index`. It throws `IndexOverflow` and never wraps.
namespace kiln::ir::checked {

inline int64_t add(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_add_overflow(a, b, &result)) throw IndexOverflow();
  return result;
}

inline int64_t multiply(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) throw IndexOverflow();
  return result;
}

/// What `compute` gives, or nothing if that overflows: for a simplification that can be done without.
template <class Compute>
auto attempt(const Compute& compute) -> std::optional<decltype(compute())> {
  try {
    return compute();
  } catch (const IndexOverflow&) {
    return std::nullopt;
  }
}

}  // namespace kiln::ir::checked

#pragma once

#include <span>

#include "ir/expr.h"

namespace kiln::language {

/// Bounds on a value of any type. A `long double` holds every 64-bit integer exactly.
struct Range {
  long double low = 0;
  long double high = 0;
  bool may_be_nan = false;

  bool empty() const { return low > high && !may_be_nan; }
  bool within(const Range& other) const { return empty() || (other.low <= low && high <= other.high); }
};

/// Contains every value that `value` takes where all of `guards` hold, and is empty if that is shown to be nowhere.
/// It works only as hard as it must to come within `wanted`.
Range range_of(const ir::Expr& value, std::span<const ir::Expr> guards, const Range& wanted);

/// Whether an integer is shown to be at most `limit`, which may depend on run-time sizes, wherever `guards` hold.
bool is_at_most(const ir::Expr& value, const ir::Index& limit, std::span<const ir::Expr> guards);

}  // namespace kiln::language

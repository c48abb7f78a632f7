#include "plan/sizing.h"

#include <algorithm>

#include "support/arithmetic.h"

namespace kiln {

std::int64_t Formula::operator()(const SizeValues& sizes) const {
  if (kind == Kind::constant) return number;
  if (kind == Kind::size) return sizes.at(number);
  const std::int64_t a = operands.at(0)(sizes);
  const std::int64_t b = operands.at(1)(sizes);
  switch (kind) {  // clang-format off
    case Kind::sum: return a + b;
    case Kind::product: return a * b;
    case Kind::quotient: return floor_div(a, b);
    case Kind::remainder: return floor_mod(a, b);
    case Kind::minimum: return std::min(a, b);
    default: return std::max(a, b);
  }  // clang-format on
}

std::int64_t Sizing::in_workspace(std::int64_t offset, const SizeValues& values) const {
  std::int64_t moved = offset;
  for (const Growth& growth : growths) moved += growth.offset < offset ? growth.bytes(values) : 0;
  return moved;
}

SizeValues Sizing::typical() const {
  SizeValues values{};
  for (std::size_t i = 0; i < sizes.size(); ++i) values.at(i) = sizes[i].typical;
  return values;
}

}  // namespace kiln

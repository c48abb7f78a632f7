#pragma once

#include <span>
#include <vector>

#include "ir/group.h"

namespace kiln::templates::scatter {

/// `bin == value`.
struct Key {
  ir::Variable bin;
  ir::Expr value;
};

/// A reduction whose terms each name the result that they belong to.
struct Scatter {
  ir::Expr node;
  ir::Reduce terms;  ///< Without the tests of the keys.
  std::vector<Key> keys;

  std::vector<ir::Variable> bins() const;
  bool is_bin(const ir::Variable& variable) const;
  /// Whether a term may go to other bins as the variable changes. If not, it runs along a row that goes as one.
  bool moves_keys(const ir::Variable& variable) const;
  /// As an `i32`, the `number_of` the `outer` variables and the bins that a term names. If it names none, their count.
  ir::Expr named_bin(const std::vector<ir::Variable>& outer = {}) const;
};

/// The group's outermost reductions that have keys, and too many bins and terms to try each term for each bin.
std::vector<Scatter> find_scatters(const ir::Group& group);

inline std::vector<ir::Variable> joined(std::vector<ir::Variable> outer, std::span<const ir::Variable> inner) {
  outer.append_range(inner);
  return outer;
}

inline int64_t count_of(std::span<const ir::Variable> variables) {
  return static_cast<int64_t>(ir::points_of(variables));
}

}  // namespace kiln::templates::scatter

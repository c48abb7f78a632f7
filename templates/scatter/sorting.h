#pragma once

#include "templates/scatter/preparation.h"

namespace kiln::templates::scatter {

/// A list of pairs of `i32`s: both are expressions of `place`.
struct Pairs {
  ir::Variable place;
  ir::Expr key;
  ir::Expr value;
};

/// The threads that a work-group needs to sort.
inline constexpr int kSortingThreads = 256;

/// On a GPU, sorts pairs by their keys, which are from 0 to `greatest`, digit by digit. Those with equal keys keep
/// their order. The result's key and value are reads of tensors.
Pairs sort_pairs(Preparation& preparation, Pairs pairs, int64_t greatest);

/// How many of the sorted pairs have a key less than `key`, by bisection.
ir::Expr count_below(const Pairs& sorted, const ir::Index& key);

}  // namespace kiln::templates::scatter

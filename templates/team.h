#pragma once

#include "templates/accumulate.h"

namespace kiln::templates {

/// The threads of a work-group that share a row: `size` of them, a power of two, whose numbers are `stride` apart.
struct Team {
  int size = 1;
  int stride = 1;

  ir::Index member(const ir::Index& thread) const { return thread / stride % size; }
  /// Which team of its work-group a thread is in.
  ir::Index number(const ir::Index& thread) const {
    return thread / (int64_t{stride} * size) * stride + thread % stride;
  }
  /// How many members are in one subgroup.
  int in_subgroup(const Target& target, int threads) const;
  /// The most local memory that `merge_team` takes for one reduction.
  int64_t local_bytes(const Target& target, int threads, const ir::Reduce& reduce, int items, int lanes) const;
};

/// Merges the states of a team, so that every member has the same ones. All threads of the work-group take part.
States merge_team(const Evaluator& rows, std::span<const ir::Reduce> reductions, States states, Team team);

}  // namespace kiln::templates

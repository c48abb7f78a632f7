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
  /// The teams that its threads form once `deal_lanes` has given each one lane.
  Team dealt(int lanes) const { return {size / lanes, stride * lanes}; }
  /// How many members are in one subgroup.
  int in_subgroup(const Target& target, int threads) const;
  /// The most local memory that `merge_team` takes for one reduction.
  int64_t local_bytes(const Target& target, int threads, const ir::Reduce& reduce, int items, int lanes) const;
};

/// Merges the states of a team, so that every member has the same ones. All threads of the work-group take part.
States merge_team(const Evaluator& rows, std::span<const ir::Reduce> reductions, States states, Team team);

/// The states of the members before this one, and of all members, merged.
struct Prefixes {
  std::vector<State> before;
  std::vector<State> totals;
};
/// For each item of a tile whose states have `lanes`. All threads of the work-group take part.
Prefixes scan_team(Emitter& emitter, const ir::Reduce& reduce, std::vector<State> tile, Team team, int lanes);

/// Where each thread has a vector of rows, a team would merge every lane in every member. This gives each thread one
/// lane instead: lane `l` of team `t` goes to team `t * lanes + l` of `team.dealt(lanes)`, merged over `lanes` members.
/// The teams must be interleaved, and fill the work-group.
State deal_lanes(Emitter& emitter, const ir::Reduce& reduce, const State& state, Team team, int lanes);
/// The way back, for a value that all members of a dealt team have.
kir::Value gather_lanes(Emitter& emitter, kir::Value value, Team team, int lanes);
/// The local memory that both take for one reduction.
int64_t dealing_bytes(const ir::Reduce& reduce, Team team, int lanes);

}  // namespace kiln::templates

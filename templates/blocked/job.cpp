#include "templates/blocked/job.h"

#include <algorithm>

#include "templates/blocked/tile.h"
#include "templates/blocked/traverse.h"

namespace kiln::templates::blocked {
namespace {

using ir::Condition;
using ir::Index;
using ir::Substitution;
using kir::Value;
using kir::Values;

Substitution with(Substitution known, const ir::Variable& variable, const Index& value) {
  known.emplace_back(variable, value);
  return known;
}

/// How many steps of the innermost loop to put in one trip.
int64_t unrolling(int64_t steps) {
  for (const int64_t factor : {steps, int64_t{4}, int64_t{5}, int64_t{3}, int64_t{7}, int64_t{2}})
    if (factor <= 8 && steps % factor == 0) return factor;
  return 1;
}

/// All the panels in the workspace: those of one job's steps lie in a row.
kir::Buffer all_panels(const Blocking& blocking, Memory& memory) {
  const int64_t elements =
      blocking.count(blocking.panel_axes()) * blocking.count(blocking.depth) * blocking.panel_elements();
  return {.name = "panels",
          .element = blocking.type,
          .elements = elements,
          .argument = memory.allocate(elements * size_of(blocking.type))};
}

kir::Kernel packing_kernel(const Problem& problem, const Blocking& blocking, kir::Buffer panels, const Memory& memory) {
  const int64_t steps = blocking.count(blocking.depth);
  Emitter emitter(problem, memory, {.groups = blocking.count(blocking.panel_axes()) * steps});
  const TileBuffers tile(emitter, blocking);
  const Index number = emitter.group_id();
  const Corner corner =
      tile.locate(tile.locate({}, blocking.panel_axes(), number / steps), blocking.depth, number % steps);
  panels.written = true;
  tile.lay_out_panels(corner, emitter.region(std::move(panels)), number * blocking.panel_elements());
  return std::move(emitter).finish();
}

/// Writes the kernel in which each work-group does one job.
class Job {
 public:
  Job(Emitter& emitter, const Pairing& pairing, const Blocking& blocking, const std::optional<kir::Buffer>& shared)
      : emitter_(emitter),
        pairing_(pairing),
        blocking_(blocking),
        tile_(emitter, blocking),
        patch_(scratch("patch", tile_.padded_patch_elements())),
        panels_(shared ? emitter.region(*shared) : scratch("panels", blocking.panel_elements())),
        sums_(scratch("sums", round_up(tile_.place_of_sum(padded_rows() - 1).range().high + 1, blocking.lanes))) {}

  void write(const ir::Variable& split) {
    const int64_t tiles = blocking_.count(blocking_.job_axes());
    const int64_t steps = blocking_.count(blocking_.depth);
    const Index number = emitter_.group_id() % tiles;
    const Index share = emitter_.group_id() / tiles;
    const Corner start = tile_.locate({}, blocking_.job_axes(), number);
    if (accumulates()) clear_sums();
    emitter_.for_share("step", share, blocking_.steps_per_job(), steps, [&](const Index& step) {
      const Corner corner = tile_.locate(start, blocking_.depth, step);
      tile_.copy_patch(corner, patch_);
      const Index earlier_steps = number / blocking_.count(blocking_.rows) * steps + step;
      panels_start_ = blocking_.shares_panels ? earlier_steps * blocking_.panel_elements() : Index(0);
      if (!blocking_.shares_panels) tile_.lay_out_panels(corner, panels_, 0);
      multiply_tile(corner);
    });
    tile_.finish(start, sums_, {{split, share}});
  }

 private:
  Region scratch(std::string name, int64_t elements) {
    return emitter_.region(
        {.name = std::move(name), .element = blocking_.type, .space = kir::Space::thread, .elements = elements});
  }
  bool accumulates() const { return blocking_.steps_per_job() > 1; }
  int64_t padded_rows() const { return round_up(blocking_.size(blocking_.rows), blocking_.height); }
  Value zeros() { return emitter_.broadcast(emitter_.constant(blocking_.type, 0), blocking_.lanes); }

  void clear_sums() {
    emitter_.repeat("vector", (sums_.span.high + 1) / blocking_.lanes, {}, [&](const Index& vector, const Values&) {
      emitter_.store(emitter_.address(sums_.buffer, vector * blocking_.lanes), zeros());
      return Values{};
    });
  }

  /// The right operand's conditions that hold for all lanes or none, in terms of the offsets. Where one fails there is
  /// no term: the filter has no such tap, or the depth has ended.
  std::vector<Condition> gates(const Corner& corner) const {
    Substitution dimensions;
    for (const Dimension& dimension : blocking_.gemm.right.dimensions)
      dimensions.emplace_back(dimension.variable, dimension.position.substitute(tile_.axes(corner)));
    std::vector<Condition> found;
    for (const Condition& condition : blocking_.gemm.right.conditions) {
      const Condition gate = condition.substitute(dimensions);
      if (gate.decide() != true && !gate.index().uses(tile_.offset(blocking_.lane_axis))) found.push_back(gate);
    }
    return found;
  }

  void multiply_tile(const Corner& corner) {
    gates_ = gates(corner);
    std::vector<ir::Variable> loops;
    for (const AxisId axis : blocking_.outer) loops.push_back(tile_.offset(axis));
    loops.push_back(tile_.block());
    loops.emplace_back("rows", padded_rows() / blocking_.height);
    emitter_.comment("Multiply, one block of sums at a time.");
    loop_nest(emitter_, loops, [&](const Substitution& counters) { multiply_block(counters); });
  }

  /// The last two counters are the block of columns and the block of rows.
  void multiply_block(const Substitution& counters) {
    const Index first_row = counters.back().second * blocking_.height;
    const Index first_column = counters.end()[-2].second * blocking_.width();
    lefts_.clear();
    // Rows past the tile's last start again from its first.
    for (int row = 0; row < blocking_.height; ++row)
      lefts_.push_back(tile_.place_in_patch().substitute(tile_.offsets(blocking_.rows, first_row + row)));
    const Values totals = sum_over(0, counters, Values(int64_t{blocking_.height} * blocking_.vectors, zeros()));

    for (int place = 0; place < std::ssize(totals); ++place) {
      const Index column = first_column + int64_t{place % blocking_.vectors} * blocking_.lanes;
      const Index position = tile_.place_of_sum(first_row + place / blocking_.vectors)
                                 .substitute(with(counters, tile_.offset(blocking_.lane_axis), column));
      const kir::Address address = emitter_.address(sums_.buffer, position);
      emitter_.store(address, accumulates() ? emitter_.apply(ir::Operator::add,
                                                             {emitter_.load(address, blocking_.lanes), totals[place]})
                                            : totals[place]);
    }
  }

  /// Loops over the depth axes from the `level`-th on, where the gates that the loops so far decide are open.
  Values sum_over(std::size_t level, const Substitution& counters, const Values& sums) {
    const auto is_undecided = [&](const Condition& gate, std::size_t from) {
      return std::ranges::any_of(std::span(blocking_.depth).subspan(from),
                                 [&](AxisId axis) { return gate.index().uses(tile_.offset(axis)); });
    };
    Value open = emitter_.boolean(true);
    for (const Condition& gate : gates_) {
      if (!is_undecided(gate, level) && (level == 0 || is_undecided(gate, level - 1)))
        open = emitter_.apply(ir::Operator::bit_and, {open, emitter_.test(gate.substitute(counters))});
    }
    const auto go_on = [&] {
      return level == blocking_.depth.size() ? add_terms(counters, sums) : loop(level, counters, sums);
    };
    return emitter_.branch(open, go_on, [&] { return sums; });
  }

  /// Whether a row's next element is known to be another row's. Unrolled steps would then share those elements, in
  /// registers that the sums need.
  bool rows_overlap_along(AxisId axis) const {
    const ir::Variable& offset = tile_.offset(axis);
    return std::ranges::any_of(lefts_, [&](const Index& place) {
      return std::ranges::count(lefts_, place.substitute({{offset, offset + 1}})) > 0;
    });
  }

  Values loop(std::size_t level, const Substitution& counters, const Values& initial) {
    const ir::Variable& offset = tile_.offset(blocking_.depth[level]);
    const int64_t unrolled = level + 1 == blocking_.depth.size() && !rows_overlap_along(blocking_.depth[level])
                                 ? unrolling(offset.extent())
                                 : 1;
    return emitter_.repeat(offset.name(), offset.extent() / unrolled, initial, [&](const Index& trip, Values sums) {
      for (const Value sum : sums) emitter_.named("sum", sum);
      for (int64_t step = 0; step < unrolled; ++step)
        sums = sum_over(level + 1, with(counters, offset, trip * unrolled + step), sums);
      return sums;
    });
  }

  /// The outer product of a few elements of the patch and one line of a panel.
  Values add_terms(const Substitution& counters, Values sums) {
    const Index line = panels_start_ + tile_.place_in_panels().substitute(with(counters, tile_.column(), 0));
    Values rights;
    for (int64_t vector = 0; vector < blocking_.vectors; ++vector) {
      // Not shared, so that it stays in its loop.
      rights.push_back(emitter_.emit(kir::Load{emitter_.address(panels_.buffer, line + vector * blocking_.lanes)},
                                     kir::Type{blocking_.type, blocking_.lanes}));
    }
    auto sum = sums.begin();
    for (const Index& place : lefts_) {
      const Value left = emitter_.load(emitter_.address(patch_.buffer, place.substitute(counters)));
      for (const Value right : rights) {
        *sum = emitter_.apply(ir::Operator::add, {*sum, pairing_.term(emitter_, left, right)});
        ++sum;
      }
    }
    return sums;
  }

  Emitter& emitter_;
  const Pairing& pairing_;
  const Blocking& blocking_;
  TileBuffers tile_;
  Region patch_;
  Region panels_;
  Region sums_;

  // Of the step and the block under way.
  Index panels_start_;
  std::vector<Condition> gates_;
  std::vector<Index> lefts_;  ///< Where each row of the block lies in the patch.
};

}  // namespace

Steps product_steps(const Problem& problem, const Pairing& pairing, const Blocking& blocking, const ir::Variable& split,
                    Memory& memory) {
  Steps steps;
  std::optional<kir::Buffer> shared;
  if (blocking.shares_panels) {
    shared = all_panels(blocking, memory);
    steps.emplace_back(packing_kernel(problem, blocking, *shared, memory));
  }
  Emitter emitter(problem, memory, {.groups = blocking.jobs()});
  Job(emitter, pairing, blocking, shared).write(split);
  steps.emplace_back(std::move(emitter).finish());
  return steps;
}

}  // namespace kiln::templates::blocked

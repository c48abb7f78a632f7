#include "templates/blocked/job.h"

#include <algorithm>

#include "templates/blocked/results.h"
#include "templates/blocked/tile.h"
#include "templates/contraction/operand.h"
#include "templates/traverse.h"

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
        sums_(scratch("sums", blocking.sum_elements())) {}

  /// False where the tile lies past the end of a run-time size.
  Value is_needed() const {
    const Corner start =
        tile_.locate({}, blocking_.job_axes(), emitter_.group_id() % blocking_.count(blocking_.job_axes()));
    Value needed = emitter_.boolean(true);
    for (const AxisId axis : blocking_.job_axes()) {
      const Index tiles = tiles_inside(emitter_, blocking_.gemm, axis, blocking_.tiles[axis]);
      if (tiles.as_constant()) continue;
      needed = emitter_.apply(ir::Operator::bit_and,
                              {needed, emitter_.test(Condition::less(start[axis], tiles * blocking_.tiles[axis]))});
    }
    return needed;
  }

  void write(const ir::Variable& split) {
    const int64_t tiles = blocking_.count(blocking_.job_axes());
    const int64_t steps = blocking_.count(blocking_.depth);
    const Index number = emitter_.group_id() % tiles;
    const Index share = emitter_.group_id() / tiles;
    const Corner start = tile_.locate({}, blocking_.job_axes(), number);
    results_.emplace(emitter_, blocking_, tile_, start, Substitution{{split, share}});
    emitter_.for_share("step", share, blocking_.steps_per_job(), steps, [&](const Index& step) {
      const Corner corner = tile_.locate(start, blocking_.depth, step);
      const Index done = step - share * blocking_.steps_per_job();
      const auto unless_single = [&](Value test) { return accumulates() ? test : emitter_.boolean(true); };
      is_first_ = unless_single(emitter_.test(Condition::less(done, 1)));
      is_last_ = unless_single(emitter_.apply(
          ir::Operator::bit_or, {emitter_.test(Condition::non_negative(done + 1 - blocking_.steps_per_job())),
                                 emitter_.test(Condition::non_negative(step + 1 - steps))}));
      tile_.copy_patch(corner, patch_);
      const Index earlier_steps = number / blocking_.count(blocking_.rows) * steps + step;
      panels_start_ = blocking_.shares_panels ? earlier_steps * blocking_.panel_elements() : Index(0);
      if (!blocking_.shares_panels) tile_.lay_out_panels(corner, panels_, 0);
      multiply_tile(corner);
    });
    if (!blocking_.writes_blocks) results_->write_tile(sums_);
  }

 private:
  Region scratch(std::string name, int64_t elements) {
    return emitter_.region(
        {.name = std::move(name), .element = blocking_.type, .space = kir::Space::thread, .elements = elements});
  }
  bool accumulates() const { return blocking_.steps_per_job() > 1; }
  int64_t padded_rows() const { return round_up(blocking_.size(blocking_.rows), blocking_.height); }
  Value zeros() { return emitter_.broadcast(emitter_.constant(blocking_.type, 0), blocking_.lanes); }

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
    loop_nest(emitter_, loops, [&](const Substitution& counters) {
      emitter_.when(has_outputs(corner, counters), [&] { multiply_block(counters); });
    });
  }

  /// False for a block that lies past the end of the lanes' axis, or of the slowest axis of the rows.
  Value has_outputs(const Corner& corner, const Substitution& counters) {
    const auto starts_inside = [&](AxisId axis, const Index& offset) {
      return emitter_.test(Condition::less(corner[axis] + offset, blocking_.gemm.axes[axis].extent()));
    };
    const Substitution first_row = tile_.offsets(blocking_.rows, counters.back().second * blocking_.height);
    return emitter_.apply(ir::Operator::bit_and, {starts_inside(blocking_.lane_axis, counters.end()[-2].second * blocking_.width()),
                           starts_inside(blocking_.rows.front(), first_row.front().second)});
  }

  /// The last two counters are the block of columns and the block of rows.
  void multiply_block(const Substitution& counters) {
    const Index first_row = counters.back().second * blocking_.height;
    lefts_.clear();
    // Rows past the tile's last start again from its first.
    for (int row = 0; row < blocking_.height; ++row)
      lefts_.push_back(tile_.place_in_patch().substitute(tile_.offsets(blocking_.rows, first_row + row)));
    // Across the output, the first row meets all the cache lines that the block does.
    emitter_.when(is_last_, [&] {
      results_->prefetch(rows_of_block(counters, 0, blocking_.writes_blocks ? blocking_.height : 1));
    });
    const Values totals = sum_over(0, counters, Values(int64_t{blocking_.height} * blocking_.vectors, zeros()));

    const auto address_of = [&](int64_t number) {
      const ir::Layout row = rows_of_block(counters, number / blocking_.vectors, 1);
      Substitution point = row.item(static_cast<int>(number % blocking_.vectors));
      point.emplace_back(row.lane, 0);
      return emitter_.address(sums_.buffer, place_of_sum(counters).substitute(row.coordinates).substitute(point));
    };
    const Values sums = emitter_.branch(
        is_first_, [&] { return totals; },
        [&] {
          Values added;
          for (int64_t number = 0; number < std::ssize(totals); ++number)
            added.push_back(emitter_.apply(ir::Operator::add,
                                           {emitter_.load(address_of(number), blocking_.lanes), totals[number]}));
          return added;
        });
    for (int64_t number = 0; number < std::ssize(sums); ++number) emitter_.store(address_of(number), sums[number]);
    if (blocking_.writes_blocks) emitter_.when(is_last_, [&] { write_block(counters); });
  }

  /// Some rows of a block, with the tile's offsets and `row_` as coordinates.
  ir::Layout rows_of_block(const Substitution& counters, const Index& first, int count) const {
    ir::Layout layout{.registers = {{"row", count}, {"vector", blocking_.vectors}}, .lane = {"lane", blocking_.lanes}};
    const Index row = counters.back().second * blocking_.height + first + layout.registers[0];
    const Index vector = counters.end()[-2].second * blocking_.vectors + layout.registers[1];
    layout.coordinates = tile_.offsets(blocking_.rows, row);
    layout.coordinates.insert(layout.coordinates.end(), counters.begin(), counters.end() - 2);
    layout.coordinates.emplace_back(tile_.offset(blocking_.lane_axis), vector * blocking_.lanes + layout.lane);
    layout.coordinates.emplace_back(row_, row);
    layout.bounds.push_back(Condition::less(row, blocking_.size(blocking_.rows)));
    return layout;
  }

  /// Sums that are written at once need room for one block only.
  Index place_of_sum(const Substitution& counters) const {
    if (blocking_.holds_tile()) return tile_.place_of_sum(row_);
    const Index corner = counters.back().second * blocking_.height + counters.end()[-2].second;
    return (row_ * Index(blocking_.vectors) - corner * blocking_.vectors) * blocking_.lanes +
           tile_.offset(blocking_.lane_axis);
  }

  void write_block(const Substitution& counters) {
    constexpr int kMostUnrolledCost = 4;
    const int rows = blocking_.gemm.epilogue_cost <= kMostUnrolledCost ? blocking_.height : 1;
    emitter_.comment("Write the block's results.");
    emitter_.repeat("row", blocking_.height / rows, {}, [&](const Index& trip, const Values&) {
      results_->write(rows_of_block(counters, trip * rows, rows), sums_, place_of_sum(counters));
      return Values{};
    });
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
  std::optional<Results> results_;
  ir::Variable row_{"row", padded_rows()};  ///< Counts through the tile's rows.

  // Of the step and the block under way.
  Value is_first_;
  Value is_last_;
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
    memory.share_among_bricks(contraction::guarded_value(blocking.gemm.right), [&] {
      shared = all_panels(blocking, memory);
      steps.emplace_back(packing_kernel(problem, blocking, *shared, memory));
    });
  }
  Emitter emitter(problem, memory, {.groups = blocking.jobs()});
  Job job(emitter, pairing, blocking, shared);
  emitter.when(job.is_needed(), [&] { job.write(split); });
  steps.emplace_back(std::move(emitter).finish());
  return steps;
}

}  // namespace kiln::templates::blocked

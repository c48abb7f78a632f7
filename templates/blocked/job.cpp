#include "templates/blocked/job.h"

#include <algorithm>

#include "templates/blocked/multiplier.h"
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
  const TileBuffers tile(blocking);
  const Index number = emitter.group_id();
  const Corner corner =
      tile.locate(tile.locate({}, blocking.panel_axes(), number / steps), blocking.depth, number % steps);
  panels.written = true;
  tile.panels(corner, number * blocking.panel_elements()).make(emitter, emitter.region(std::move(panels)));
  return std::move(emitter).finish();
}

/// Writes the kernel in which each work-group does one job.
class Job {
 public:
  Job(Emitter& emitter, const Pairing& pairing, const Blocking& blocking, const std::optional<kir::Buffer>& shared)
      : emitter_(emitter),
        pairing_(pairing),
        blocking_(blocking),
        tile_(blocking),
        patch_(scratch("patch", tile_.padded_patch_elements())),
        panels_(shared ? emitter.region(*shared) : scratch("panels", blocking.panel_elements())),
        sums_(scratch("sums", blocking.sum_elements())) {
    const int64_t panels = blocking.count(blocking.panel_axes());
    const int64_t rows = blocking.count(blocking.rows);
    const Index number = emitter.group_id() % (panels * rows);
    // The smaller operand is the one that is read again and again.
    const bool rows_first =
        blocking.gemm.extent(contraction::Role::row) >= blocking.gemm.extent(contraction::Role::column);
    panel_ = rows_first ? number % panels : number / rows;
    start_ = tile_.locate(tile_.locate({}, blocking.panel_axes(), panel_), blocking.rows,
                          rows_first ? number / panels : number % rows);
  }

  /// False where the tile lies past the end of a run-time size.
  Value is_needed() const {
    Value needed = emitter_.boolean(true);
    for (const AxisId axis : blocking_.job_axes()) {
      const Index tiles = tiles_inside(emitter_, blocking_.gemm, axis, blocking_.tiles[axis]);
      if (tiles.as_constant()) continue;
      needed = emitter_.apply(ir::Operator::bit_and,
                              {needed, emitter_.test(Condition::less(start_[axis], tiles * blocking_.tiles[axis]))});
    }
    return needed;
  }

  void write(const ir::Variable& split) {
    const int64_t steps = blocking_.count(blocking_.depth);
    const Index share = emitter_.group_id() / blocking_.count(blocking_.job_axes());
    results_.emplace(emitter_, blocking_, tile_, start_, Substitution{{split, share}});
    emitter_.for_share("step", share, blocking_.steps_per_job(), steps, [&](const Index& step) {
      const Corner corner = tile_.locate(start_, blocking_.depth, step);
      const Index done = step - share * blocking_.steps_per_job();
      const auto unless_single = [&](Value test) { return accumulates() ? test : emitter_.boolean(true); };
      is_first_ = unless_single(emitter_.test(Condition::less(done, 1)));
      is_last_ = unless_single(emitter_.apply(
          ir::Operator::bit_or, {emitter_.test(Condition::non_negative(done + 1 - blocking_.steps_per_job())),
                                 emitter_.test(Condition::non_negative(step + 1 - steps))}));
      copy_operands(corner);
      const Index earlier_steps = panel_ * steps + step;
      const Index first_panel = blocking_.shares_panels ? earlier_steps * blocking_.panel_elements() : Index(0);
      multiply_tile(corner,
                    BlockMultiplier(emitter_, pairing_, blocking_, tile_, corner, {patch_, panels_, first_panel}));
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

  void copy_operands(const Corner& corner) {
    emitter_.comment("Copy the patch of the left operand, with its padding.");
    tile_.patch(corner).make(emitter_, patch_);
    if (blocking_.shares_panels) return;
    emitter_.comment("Lay the right operand out in panels.");
    tile_.panels(corner).make(emitter_, panels_);
  }

  void multiply_tile(const Corner& corner, const BlockMultiplier& multiplier) {
    std::vector<ir::Variable> loops;
    for (const AxisId axis : blocking_.outer) loops.push_back(tile_.offset(axis));
    loops.insert(loops.end(), {tile_.block(), row_block_});
    if (const std::optional<AxisId> groups = blocking_.narrow_groups()) {
      std::erase(loops, tile_.offset(*groups));
      loops.push_back(tile_.offset(*groups));
    }
    emitter_.comment("Multiply, one block of sums at a time.");
    loop_nest(emitter_, loops, [&](const Substitution& counters) {
      emitter_.when(has_outputs(corner, counters), [&] { multiply_block(multiplier, counters); });
    });
  }

  Index first_row(const Substitution& counters) const {
    return Index(row_block_).substitute(counters) * blocking_.height;
  }
  Index first_column(const Substitution& counters) const {
    return Index(tile_.block()).substitute(counters) * blocking_.width();
  }

  /// False for a block that lies past the end of the lanes' axis, or of the slowest axis of the rows.
  Value has_outputs(const Corner& corner, const Substitution& counters) {
    const auto starts_inside = [&](AxisId axis, const Index& offset) {
      return emitter_.test(Condition::less(corner[axis] + offset, blocking_.gemm.axes[axis].extent()));
    };
    const Substitution offsets = tile_.offsets(blocking_.rows, first_row(counters));
    return emitter_.apply(ir::Operator::bit_and, {starts_inside(blocking_.lane_axis, first_column(counters)),
                                                  starts_inside(blocking_.rows.front(), offsets.front().second)});
  }

  void multiply_block(const BlockMultiplier& multiplier, const Substitution& counters) {
    // Across the output, the first row meets all the cache lines that the block does.
    emitter_.when(is_last_, [&] {
      results_->prefetch(rows_of_block(counters, 0, blocking_.writes_blocks ? blocking_.height : 1));
    });
    Values totals = multiplier.sums(counters, first_row(counters));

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
    const Index row = first_row(counters) + first + layout.registers[0];
    const Index column = first_column(counters) + Index(layout.registers[1]) * blocking_.lanes + layout.lane;
    layout.coordinates = tile_.offsets(blocking_.rows, row);
    layout.coordinates.append_range(counters);
    layout.coordinates.emplace_back(tile_.offset(blocking_.lane_axis), column);
    layout.coordinates.emplace_back(row_, row);
    layout.bounds.push_back(Condition::less(row, blocking_.size(blocking_.rows)));
    return layout;
  }

  /// Sums that are written at once need room for one block only.
  Index place_of_sum(const Substitution& counters) const {
    if (blocking_.holds_tile()) return tile_.place_of_sum(row_);
    return (row_ - first_row(counters)) * blocking_.width() + tile_.offset(blocking_.lane_axis) -
           first_column(counters);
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

  Emitter& emitter_;
  const Pairing& pairing_;
  const Blocking& blocking_;
  TileBuffers tile_;
  Region patch_;
  Region panels_;
  Region sums_;
  Index panel_;  ///< Numbers the job's tile among those of the right operand.
  Corner start_;
  std::optional<Results> results_;
  ir::Variable row_block_{"rows", padded_rows() / blocking_.height};
  ir::Variable row_{"row", padded_rows()};  ///< Counts through the tile's rows.

  // Of the step under way.
  Value is_first_;
  Value is_last_;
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

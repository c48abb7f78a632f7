#include "templates/resident_grid.h"

#include <algorithm>
#include <utility>

namespace kiln::templates {
namespace {

using ir::Condition;
using ir::Index;
using kir::Values;

/// Gives each thread the same points, but in trips that need few registers.
Arrangement in_short_trips(const Arrangement& whole) {
  Arrangement looping = whole;
  for (const int repeats : {4, 5, 3, 2}) {
    looping.reduced.repeats = repeats;
    if (looping.trips().total() * repeats == whole.reduced.repeats) return looping;
  }
  return whole;
}

/// For each row of a resident grid, how many stages its parts have published in all.
class Arrivals {
 public:
  Arrivals(Emitter& emitter, const WorkspaceArgument& counters, int64_t parts)
      : emitter_(emitter),
        counters_(emitter.add_buffer(
            {.name = "arrivals", .element = DType::u32, .argument = counters, .written = true, .coherent = true})),
        parts_(parts) {}

  void clear(const Index& row, int64_t rows) const {
    emitter_.store(emitter_.address(counters_, row), emitter_.constant(DType::u32, 0),
                   emitter_.test(Condition::less(row, rows)));
  }
  /// Counts this work-group in, with what it wrote before its last barrier.
  void arrive(const Index& row) const { by_one_thread(kir::Builtin::arrive, {}, row); }
  /// After its next barrier, the work-group sees what all parts have published of a stage.
  void await(const Index& row, int64_t stage) const {
    by_one_thread(kir::Builtin::await, {emitter_.index(parts_ * (stage + 1))}, row);
  }
  void meet(const Index& row, int64_t stage) const {
    emitter_.barrier();
    arrive(row);
    await(row, stage);
    emitter_.barrier();
  }

 private:
  void by_one_thread(kir::Builtin builtin, const Values& operands, const Index& row) const {
    emitter_.when(emitter_.test(Condition::zero(emitter_.thread_id())),
                  [&] { emitter_.emit(kir::Call{builtin, operands, emitter_.address(counters_, row)}); });
  }

  Emitter& emitter_;
  kir::BufferId counters_;
  int64_t parts_;
};

class ResidentGrid : Rows {
 public:
  explicit ResidentGrid(const Rows& rows) : Rows(rows) {}

  Steps run() const {
    const int64_t parts = arrangement_.parts;
    const int64_t rows = arrangement_.kept.steps();
    const int64_t most_teams = std::min(rows, arrangement_.rows_in_flight);
    const WorkspaceArgument counters = memory_.allocate((rows + most_teams) * size_of(DType::u32));
    Emitter emitter(problem_, memory_,
                    {.groups = most_teams * parts, .threads = arrangement_.threads(), .team = static_cast<int>(parts)});
    emitter.kernel().resident_groups = arrangement_.resident_groups;
    const Arrivals arrivals(emitter, counters, parts);
    const kir::Value launched = emitter.emit(kir::Call{.builtin = kir::Builtin::group_count}, kir::Type{DType::u32});
    const kir::Value teams = emitter.apply(ir::Operator::floor_divide, {launched, emitter.index(parts)});
    const ir::Variable stride("teams", ir::Interval{1, most_teams});
    emitter.bind(stride, teams);

    const bool overlaps = arrangement_.overlaps_rows();
    const Index end = overlaps ? Index(stride) + rows : rows;
    const auto body = [&](const Index& row, const Values&) {
      overlaps ? overlap_rows(emitter, arrivals, row, stride) : take_row(emitter, arrivals, row, stride);
      return Values{};
    };
    emitter.loop({"row", end.range().high}, emitter.index(emitter.group_id() / parts), emitter.index(end), teams, {},
                 body);
    return {clearing(counters, rows + most_teams), std::move(emitter).finish()};
  }

 private:
  /// A kernel follows another sooner than it follows a driver's fill.
  kir::Kernel clearing(const WorkspaceArgument& counters, int64_t count) const {
    constexpr int kThreads = 128;
    Emitter emitter(problem_, memory_, {.groups = ceil_div(count, kThreads), .threads = kThreads});
    Arrivals(emitter, counters, arrangement_.parts).clear(emitter.group_id() * kThreads + emitter.thread_id(), count);
    return std::move(emitter).finish();
  }

  void take_row(Emitter& emitter, const Arrivals& arrivals, const Index& row, const Index& teams) const {
    const Index part = emitter.group_id() % arrangement_.parts;
    Share share = share_of(emitter, row, part);
    hold_if_staged(emitter, share);
    run_stages(share, [&](int64_t stage) {
      if (stage == 0 && arrangement_.steps_ahead > 0) prefetch_step(emitter, row + teams, part);
      arrivals.meet(row, stage);
    });
    store(share);
  }

  /// Makes the first stage of one row, which may be past the last, and all the rest of the team's row before it. The
  /// other parts have published that one long ago, so nothing waits for them.
  void overlap_rows(Emitter& emitter, const Arrivals& arrivals, const Index& row, const Index& teams) const {
    const Index part = emitter.group_id() % arrangement_.parts;
    const std::vector<Region> holders = Share::add_holders(emitter, anchor_, arrangement_);
    const kir::Value is_first = emitter.test(Condition::less(row, teams));
    const ir::Variable before("before", arrangement_.kept.steps());
    emitter.bind(before, emitter.cast(DType::u32, emitter.index(max(row - teams, 0))));

    Share fresh = share_of(emitter, row, part);
    fresh.load_inputs();
    emitter.when(emitter.apply(ir::Operator::bit_not, {is_first}), [&] { arrivals.await(before, 0); });
    fresh.publish(partials_[0], fresh.reduce(anchor_.stages[0]));
    emitter.barrier();
    const auto only_arrive = [&] {
      arrivals.arrive(row);
      return Values{};
    };
    emitter.branch(is_first, only_arrive, [&] {
      const Arrangement looping = in_short_trips(arrangement_);
      Share held(emitter, anchor_, looping, before, looping.rows_of(before, emitter.thread_id()), part);
      held.read_from(holders);
      held.finish(anchor_.stages[0], held.collect(partials_[0]));
      arrivals.arrive(row);
      run_stages(held, [&](int64_t stage) { arrivals.meet(before, stage); }, 1);
      store(held);
      return Values{};
    });
    fresh.hold_inputs(holders);
  }
};

}  // namespace

Steps resident_grid(const Rows& rows) { return ResidentGrid(rows).run(); }

}  // namespace kiln::templates

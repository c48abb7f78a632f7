#include "templates/arrangement.h"

#include <algorithm>
#include <bit>
#include <iterator>
#include <optional>
#include <utility>

#include "templates/share.h"

namespace kiln::templates {

using ir::Condition;
using ir::Index;
using kir::Values;

namespace {

std::vector<Axis> axes_of(const Tiling& tiling) {
  std::vector<Axis> axes;
  axes.reserve(tiling.axes.size());
  for (const AxisTiling& tiled : tiling.axes) axes.push_back(tiled.axis);
  return axes;
}

ir::Layout kept_layout(const Emitter& emitter, const Arrangement& arrangement, const Index& step) {
  return arrangement.kept.layout(step, arrangement.team().number(emitter.thread_id()));
}

void for_steps(Emitter& emitter, const Arrangement& arrangement, const Index& group,
               const std::function<void(const Index&)>& body) {
  const int64_t total = arrangement.kept.steps();
  if (!arrangement.takes_turns || arrangement.steps == 1)
    return emitter.for_share("step", group / arrangement.parts, arrangement.steps, total, body);
  const DType counter = emitter.type(emitter.index(total + arrangement.groups())).element;
  const auto bound = [&](const Index& value) { return emitter.cast(counter, emitter.index(value)); };
  emitter.loop({"step", total}, bound(group), bound(total), bound(arrangement.groups()), {},
               [&](const Index& step, const Values&) {
                 body(step);
                 return Values{};
               });
}

void look_ahead_of_runs(Emitter& emitter, const Survey& survey, int64_t lines) {
  for (const Touch& touch : survey.touches()) {
    if (!touch.is_store) emitter.look_ahead(touch.tensor, lines * kCacheLineBytes / size_of(touch.type->dtype));
  }
}

/// False, for the whole work-group, only if a step lies past the end of its brick's tensors. What else follows where it
/// is true is added to what the layout knows.
kir::Value may_lie_inside(Emitter& emitter, const Tiling& kept, const Index& step, ir::Layout& layout) {
  kir::Value possible = emitter.boolean(true);
  for (const AxisTiling& tiled : kept.axes) {
    const Index end = emitter.values_inside(tiled.axis.variable());
    if (end.as_constant()) continue;
    const Condition inside = Condition::less(tiled.axis.variable(), end);
    bool is_exact = false;
    if (&tiled == kept.axes.data()) {
      possible = emitter.test(Condition::less(kept.start_of(step), end));
      is_exact = kept.steps_are_level();
    }
    if (!is_exact && !emitter.target().is_simt()) {
      possible = emitter.apply(ir::Operator::bit_and, {possible, may_hold(emitter, layout, {&inside, 1})});
      is_exact = tiled.cell_size() * kept.repeats == 1;
    }
    if (is_exact) layout.known.push_back(inside);
  }
  return possible;
}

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

class Lowering {
 public:
  Lowering(const Problem& problem, const Anchor& anchor, const Arrangement& arrangement, Memory& memory)
      : problem_(problem), anchor_(anchor), arrangement_(arrangement), memory_(memory) {
    if (!anchor.totals.empty()) subtotals_.emplace(problem, anchor, arrangement, memory);
    if (arrangement.parts == 1) return;
    const bool one_row = arrangement.kept.threads * arrangement.kept.lanes() == 1;
    for (const Stage& stage : anchor.stages) {
      partials_.emplace_back(memory, stage.reductions, axes_of(arrangement.kept), arrangement.parts, one_row,
                             arrangement.exchange != Exchange::kernels);
    }
  }

  Steps run() {
    Steps steps = rows();
    if (subtotals_) std::ranges::move(subtotals_->merge(memory_), std::back_inserter(steps));
    return steps;
  }

 private:
  Steps rows() const {
    if (anchor_.sums_columns()) return {summing_columns()};
    if (arrangement_.parts == 1 || arrangement_.exchange == Exchange::cluster) return {whole_rows()};
    return arrangement_.exchange == Exchange::grid ? resident_grid() : separate_stages();
  }

  template <class Work>
  kir::Kernel kernel(const Arrangement& arrangement, const Work& work) const {
    Emitter emitter(problem_, memory_, {.groups = arrangement.groups(), .threads = arrangement.threads()});
    if (arrangement.lines_ahead > 1) look_ahead_of_runs(emitter, anchor_.survey, arrangement.lines_ahead);
    emitter.kernel().resident_groups = arrangement.resident_groups;
    work(emitter);
    if (arrangement.streamed) emitter.stream_outputs();
    return std::move(emitter).finish();
  }

  template <class Work>
  void for_shares(Emitter& emitter, const Arrangement& arrangement, bool backwards, const Work& work) const {
    const Index group = backwards ? arrangement.groups() - 1 - emitter.group_id() : emitter.group_id();
    const auto& tests = arrangement.edges_along_rows() ? std::vector<Condition>() : anchor_.survey.tests();
    const bool turns = arrangement.staged && !problem_.target.is_simt();
    const std::vector<Turned> turned =
        turns ? turn_inputs(emitter, anchor_, arrangement.kept, group * arrangement.steps, arrangement.vector_width)
              : std::vector<Turned>();
    for_steps(emitter, arrangement, group, [&](const Index& step) {
      if (arrangement.steps_in_burst > 0) prefetch_burst(emitter, step);
      if (arrangement.steps_ahead > 0)
        prefetch_step(emitter, step + arrangement.steps_ahead, group % arrangement.parts);
      ir::Layout layout = kept_layout(emitter, arrangement, step);
      // Every row writes its own subtotals, even if they are 0.
      const bool may_skip = anchor_.totals.empty() || anchor_.sums_columns();
      emitter.when(may_skip ? may_lie_inside(emitter, arrangement.kept, step, layout) : emitter.boolean(true), [&] {
        split_interior(emitter, layout, tests, anchor_.reduced, [&](const ir::Layout& rows) {
          Share share(emitter, anchor_, arrangement, step, rows, group % arrangement.parts);
          share.read_from(turned);
          work(share, step);
          return Values{};
        });
      });
    });
  }

  Share share_of(Emitter& emitter, const Index& step, const Index& part) const {
    return {emitter, anchor_, arrangement_, step, kept_layout(emitter, arrangement_, step), part};
  }

  void prefetch_step(Emitter& emitter, const Index& step, const Index& part) const {
    emitter.when(emitter.test(Condition::less(step, arrangement_.kept.steps())),
                 [&] { share_of(emitter, step, part).prefetch_inputs(); });
  }

  void prefetch_burst(Emitter& emitter, const Index& step) const {
    constexpr int64_t kStepsEach = 8;
    const Index place = step % arrangement_.steps_in_burst;
    emitter.when(emitter.test(Condition::less(place * kStepsEach, arrangement_.steps_in_burst)), [&] {
      emitter.repeat("ahead", kStepsEach, {}, [&](const Index& ahead, const Values&) {
        prefetch_step(emitter, step - place + place * kStepsEach + ahead, 0);
        return Values{};
      });
    });
  }

  void store(Share& share) const { subtotals_ ? share.store(*subtotals_) : share.store(); }

  /// If rows have parts, `meet` waits until all of them have published a stage.
  template <class Meet>
  void run_stages(Share& share, const Meet& meet, std::size_t first = 0) const {
    for (std::size_t s = first; s < anchor_.stages.size(); ++s) {
      States states = share.reduce(anchor_.stages[s]);
      if (arrangement_.parts > 1) {
        share.publish(partials_[s], states);
        meet(static_cast<int64_t>(s));
        states = share.collect(partials_[s]);
      }
      share.finish(anchor_.stages[s], states);
    }
  }

  void hold_if_staged(Emitter& emitter, Share& share) const {
    if (!arrangement_.staged || !anchor_.spreads()) return;
    const std::vector<Region> holders = Share::add_holders(emitter, anchor_, arrangement_);
    share.hold_inputs(holders);
    share.read_from(holders);
  }

  kir::Kernel whole_rows() const {
    kir::Kernel whole = kernel(arrangement_, [&](Emitter& emitter) {
      for_shares(emitter, arrangement_, false, [&](Share& share, const Index&) {
        hold_if_staged(emitter, share);
        // No compiler moves a later stage's loads ahead of a cluster's barrier.
        if (arrangement_.parts > 1 && !arrangement_.staged && arrangement_.trips().total() == 1) share.load_inputs();
        run_stages(share,
                   [&](int64_t /*stage*/) { emitter.emit(kir::Call{.builtin = kir::Builtin::cluster_barrier}); });
        store(share);
      });
    });
    whole.grid.cluster = static_cast<int>(arrangement_.parts);
    return whole;
  }

  kir::Kernel summing_columns() const {
    return kernel(arrangement_, [&](Emitter& emitter) {
      const ColumnSums sums(emitter, anchor_, arrangement_);
      for_shares(emitter, arrangement_, false, [&](Share& share, const Index&) {
        hold_if_staged(emitter, share);
        run_stages(share, [](int64_t /*stage*/) {});
        share.store(sums);
        if (arrangement_.steps > 1) emitter.release_local_memory();
      });
      sums.publish(*subtotals_, emitter.group_id());
    });
  }

  /// Each kernel starts from the partial results of those before it. They run in turn forwards and backwards, to begin
  /// with what is still in the cache.
  Steps separate_stages() const {
    Steps steps;
    const std::size_t stages = anchor_.stages.size();
    for (std::size_t done = 0; done <= stages; ++done) {
      const bool only_merges = done == stages && anchor_.spread_stores.empty();
      const Arrangement arrangement = only_merges ? for_merging() : arrangement_;
      steps.emplace_back(kernel(arrangement, [&](Emitter& emitter) {
        for_shares(emitter, arrangement, done % 2 == 1 && !only_merges, [&](Share& share, const Index&) {
          for (std::size_t s = 0; s < done; ++s) share.finish(anchor_.stages[s], share.collect(partials_[s]));
          if (done == stages) return store(share);
          share.publish(partials_[done], share.reduce(anchor_.stages[done]));
        });
      }));
    }
    return steps;
  }

  /// Merging is little work, which waits on latency, so it is spread over as many threads as it can use.
  Arrangement for_merging() const {
    Arrangement merging{.members_adjacent = arrangement_.kept.threads * arrangement_.kept.lanes() == 1,
                        .vector_width = arrangement_.vector_width};
    const bool simt = problem_.target.is_simt();
    for (const AxisTiling& tiled : arrangement_.kept.axes)
      merging.kept.axes.push_back({.axis = tiled.axis, .lanes = simt ? 1 : tiled.lanes});
    const int threads = std::min(problem_.target.max_threads, 256);
    const int64_t most = merging.members_adjacent ? threads : std::max(threads / 8, 1);
    merging.reduced.threads =
        static_cast<int>(std::bit_floor<std::uint64_t>(std::clamp<int64_t>(arrangement_.parts / 4, 1, most)));
    merging.kept.threads = threads / merging.reduced.threads;
    return merging;
  }

  /// Teams of work-groups, each of which loops over rows.
  Steps resident_grid() const {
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
      Share held(emitter, anchor_, looping, before, kept_layout(emitter, looping, before), part);
      held.read_from(holders);
      held.finish(anchor_.stages[0], held.collect(partials_[0]));
      arrivals.arrive(row);
      run_stages(held, [&](int64_t stage) { arrivals.meet(before, stage); }, 1);
      store(held);
      return Values{};
    });
    fresh.hold_inputs(holders);
  }

  const Problem& problem_;
  const Anchor& anchor_;
  const Arrangement& arrangement_;
  Memory& memory_;
  std::vector<Partials> partials_;  ///< For each stage.
  std::optional<Subtotals> subtotals_;
};

}  // namespace

std::vector<const Touch*> row_inputs(const Anchor& anchor) {
  std::vector<const Touch*> inputs;
  for (const Touch& touch : anchor.survey.large_touches()) {
    if (!touch.is_store && (anchor.reduced.empty() || anchor.is_along_rows(touch))) inputs.push_back(&touch);
  }
  return inputs;
}

Steps lower(const Problem& problem, const Anchor& anchor, const Arrangement& arrangement, Memory& memory) {
  const Cuts cuts = arrangement.reduced.cuts();
  if (cuts.empty() || anchor.spread_stores.empty()) return Lowering(problem, anchor, arrangement, memory).run();
  // Only a row that fits in one brick can be held from stage to stage, so such rows get kernels of their own.
  Arrangement holding = arrangement;
  for (AxisTiling& tiled : holding.reduced.axes) {
    if (tiled.axis.cut) tiled.axis.cut = tiled.axis.cut->single();
  }
  Arrangement looping = arrangement;
  looping.staged = false;
  const Index is_long = min(max(count_bricks(cuts) - 1, 0), 1);
  Steps steps;
  for (const auto& [variant, is_used] : {std::pair(&holding, 1 - is_long), std::pair(&looping, is_long)}) {
    for (auto& step : Lowering(problem, anchor, *variant, memory).run()) {
      kir::Kernel& kernel = steps.emplace_back(std::move(step));
      kernel.bricks = kernel.bricks * is_used;
      kernel.comment = variant == &holding ? "For rows that fit in one brick." : "For longer rows.";
    }
  }
  return steps;
}

}  // namespace kiln::templates

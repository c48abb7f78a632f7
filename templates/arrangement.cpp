#include "templates/arrangement.h"

#include <algorithm>
#include <bit>
#include <iterator>
#include <utility>

#include "templates/resident_grid.h"
#include "templates/rows.h"

namespace kiln::templates {

using ir::Condition;
using ir::Index;
using kir::Values;

namespace {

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

class Lowering : Rows {
 public:
  using Rows::Rows;

  Steps run() {
    Steps steps = rows();
    if (subtotals_) std::ranges::move(subtotals_->merge(memory_), std::back_inserter(steps));
    return steps;
  }

 private:
  Steps rows() const {
    if (anchor_.sums_columns()) return {summing_columns()};
    if (arrangement_.parts == 1 || arrangement_.exchange == Exchange::cluster) return {whole_rows()};
    return arrangement_.exchange == Exchange::grid ? resident_grid(*this) : separate_stages();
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
    const auto make_step = [&](const Index& step) {
      if (arrangement.steps_in_burst > 0) prefetch_burst(emitter, step);
      if (arrangement.steps_ahead > 0)
        prefetch_step(emitter, step + arrangement.steps_ahead, group % arrangement.parts);
      ir::Layout layout = arrangement.rows_of(step, emitter.thread_id());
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
    };
    if (arrangement.takes_turns && arrangement.steps > 1) {
      emitter.for_turns("step", group, arrangement.groups(), arrangement.kept.steps(), make_step);
    } else {
      emitter.for_share("step", group / arrangement.parts, arrangement.steps, arrangement.kept.steps(), make_step);
    }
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

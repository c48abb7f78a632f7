#include "templates/contraction/pipeline.h"

#include <fmt/core.h>

#include "templates/contraction/epilogue.h"
#include "templates/contraction/loader.h"

namespace kiln::templates::contraction {
namespace {

using ir::Index;
using kir::Values;

class Pipeline {
 public:
  Pipeline(Emitter& emitter, const TileSpace& space, std::optional<WorkspaceArgument> packed)
      : emitter_(emitter),
        space_(space),
        tiling_(space.tiling()),
        groups_(emitter.kernel().grid.groups),
        jobs_(define(emitter, "jobs", space.jobs_inside(emitter))),
        patch_(space),
        loader_(emitter, space, patch_, packed),
        multiplier_(emitter, space, patch_) {}

  void run(const ir::Variable& split) {
    emitter_.repeat("ahead", tiling_.stages - 1, {}, [&](const Index& sequence, const Values&) {
      start_loading(sequence);
      loader_.finish();
      return Values{};
    });
    const auto take_turn = [&](const Index& turn, const Values&) {
      run_job(turn, split);
      return Values{};
    };
    const int64_t most_turns = ceil_div(tiling_.jobs(), groups_);
    if (jobs_ == most_turns * groups_) {
      emitter_.repeat("turn", most_turns, {}, take_turn);
    } else {
      const kir::Value turns = emitter_.index((jobs_ - 1 - emitter_.group_id()) / groups_ + 1);
      emitter_.loop({"turn", most_turns}, emitter_.index(0), turns, emitter_.index(1), {}, take_turn);
    }
  }

 private:
  Index job_of(const Index& turn) const { return turn * groups_ + emitter_.group_id(); }

  Index step_of(const Index& job, const Index& step) const { return space_.split_of(job) * tiling_.steps + step; }

  void start_loading(const Index& sequence) {
    const Index next = job_of(sequence / tiling_.steps);
    const Index job = define(emitter_, "next_job", min(next, tiling_.jobs() - 1));
    const Index step = define(emitter_, "next_step", step_of(job, sequence % tiling_.steps));
    loader_.start(sequence, space_.at_step(space_.locate_job(emitter_, job), step), ir::Condition::less(next, jobs_));
  }

  void run_job(const Index& turn, const ir::Variable& split) {
    const Index job = define(emitter_, "job", min(job_of(turn), tiling_.jobs() - 1));
    const Corner corner = space_.locate_job(emitter_, job);
    prefetch_tile(emitter_, space_, multiplier_, split, job, corner);
    multiplier_.clear();
    emitter_.repeat("step", tiling_.steps, {}, [&](const Index& step, const Values&) {
      const Index sequence = turn * tiling_.steps + step;
      const auto meanwhile = [&](int round, int rounds) {
        if (round == 0) start_loading(sequence + (tiling_.stages - 1));
        // With two stages, the next step waits for these very copies.
        loader_.advance((round + 1.0) / rounds * (tiling_.stages == 2 ? 2 : 1));
      };
      multiplier_.add_step(loader_.await(sequence), space_.at_step(corner, step_of(job, step)), meanwhile);
      loader_.finish();
      return Values{};
    });
    finish_tile(emitter_, space_, multiplier_, split, job, corner);
  }

  Emitter& emitter_;
  const TileSpace& space_;
  const Tiling& tiling_;
  int64_t groups_;
  Index jobs_;
  Patch patch_;
  Loader loader_;
  Multiplier multiplier_;
};

}  // namespace

kir::Kernel product_kernel(const Problem& problem, const Memory& memory, const TileSpace& space,
                           const ir::Variable& split, std::optional<WorkspaceArgument> packed) {
  const Tiling& tiling = space.tiling();
  const int64_t groups = std::min(tiling.jobs(), int64_t{problem.target.processors} * tiling.resident);
  Emitter emitter(problem, memory, {.groups = groups, .threads = tiling.threads});
  emitter.kernel().resident_groups = tiling.resident;
  emitter.kernel().comment =
      fmt::format("{} jobs, each {} x {} x {} sums in {} steps of {} slices, {} deep.", tiling.jobs(), tiling.batches,
                  tiling.rows, tiling.columns, tiling.steps, tiling.slices, tiling.slice_depth);
  Pipeline(emitter, space, packed).run(split);
  return std::move(emitter).finish();
}

}  // namespace kiln::templates::contraction

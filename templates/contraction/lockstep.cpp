#include "templates/contraction/epilogue.h"
#include "templates/contraction/pipeline.h"

namespace kiln::templates::contraction {
namespace {

using ir::Condition;
using ir::Index;
using kir::Values;

class Lockstep : Pipeline {
 public:
  Lockstep(Emitter& emitter, const TileSpace& space, std::optional<WorkspaceArgument> packed)
      : Pipeline(emitter, space, packed, {emitter.thread_id(), space.tiling().threads}),
        multiplier_(emitter, space, patch_, emitter.thread_id()) {}

  void run() {
    begin();
    emitter_.repeat("ahead", tiling_.stages - 1, {}, [&](const Index& sequence, const Values&) {
      start_loading(sequence);
      loader_.finish();
      return Values{};
    });
    for_turns(0, 1, [&](const Index& turn, const Job& job) { run_job(turn, job); });
  }

 private:
  void start_loading(const Index& sequence) {
    const Index next = job_number(sequence / tiling_.steps);
    const Index step = define(emitter_, "next_step", sequence % tiling_.steps);
    loader_.start(sequence, space_.at_step(space_.locate_job(emitter_, next), step), Condition::less(next, jobs_));
  }

  void run_job(const Index& turn, const Job& job) {
    prefetch_tile(emitter_, space_, multiplier_, job);
    multiplier_.clear();
    for_steps(turn, [&](const Index& step, const Index& sequence) {
      const auto meanwhile = [&](int round, int rounds) {
        if (round == 0) start_loading(sequence + (tiling_.stages - 1));
        // With two stages, the next step waits for these very copies.
        loader_.advance((round + 1.0) / rounds * (tiling_.stages == 2 ? 2 : 1));
      };
      loader_.complete(sequence, tiling_.stages - 2);
      const Stage stage = loader_.await(sequence);
      emitter_.barrier();
      multiplier_.add_step(stage, space_.at_step(job, step), meanwhile);
      loader_.finish();
    });
    multiplier_.finish();
    finish_tile(emitter_, space_, multiplier_, job, drain_);
    if (!drain_) return;
    emitter_.barrier();
    drain_->empty({emitter_.thread_id(), tiling_.threads}, job);
  }

  Multiplier multiplier_;
};

}  // namespace

void run_in_lockstep(Emitter& emitter, const TileSpace& space, std::optional<WorkspaceArgument> packed) {
  Lockstep(emitter, space, packed).run();
}

}  // namespace kiln::templates::contraction

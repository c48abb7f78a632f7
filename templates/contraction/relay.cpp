#include "templates/contraction/epilogue.h"
#include "templates/contraction/pipeline.h"
#include "templates/contraction/resources.h"

namespace kiln::templates::contraction {
namespace {

using ir::Condition;
using ir::Index;
using kir::Hardware;
using kir::HardwareOp;
using kir::Values;

class Relay : Pipeline {
 public:
  Relay(Emitter& emitter, const TileSpace& space, std::optional<WorkspaceArgument> packed)
      : Pipeline(emitter, space, packed, crew_of(emitter, space.tiling().loaders())),
        registers_(share_registers(tiling_)),
        freed_(emitter, "freed", tiling_.stages, tiling_.threads / kir::kWarpSize) {
    if (tiling_.teams > 1) handed_over_.emplace(emitter, "handed_over", tiling_.teams, tiling_.threads);
    if (!drain_) return;
    filled_.emplace(emitter, "filled", 1, tiling_.threads);
    emptied_.emplace(emitter, "emptied", 1, tiling_.drainers());
  }

  void run() {
    begin();
    const int multipliers = tiling_.threads * tiling_.teams;
    const ir::Variable warpgroup("warpgroup", tiling_.all_threads() / kWarpgroupThreads);
    const kir::Value own = emitter_.index(emitter_.thread_id() / kWarpgroupThreads);
    emitter_.bind(warpgroup, emitter_.emit(Hardware{HardwareOp::uniform, {}, {own}}, {{DType::u32}}));
    const Index first_thread = Index(warpgroup) * kWarpgroupThreads;
    const auto among_first = [&](int threads, const auto& one, const auto& other) {
      const auto side = [](const auto& task) { return [&] { return task(), Values{}; }; };
      emitter_.branch(emitter_.test(Condition::less(first_thread, threads)), side(one), side(other));
    };
    const auto serve = [&] { among_first(multipliers + tiling_.loaders(), [&] { load(); }, [&] { drain(); }); };
    among_first(multipliers, [&] { multiply(first_thread); }, serve);
  }

 private:
  static Crew crew_of(const Emitter& emitter, int threads) { return {emitter.thread_id() % threads, threads}; }

  void keep_registers(int count) {
    if (count == registers_.at_launch) return;
    const HardwareOp op = count < registers_.at_launch ? HardwareOp::give_registers : HardwareOp::take_registers;
    emitter_.emit(Hardware{.op = op, .settings = {.count = count}});
  }

  void load() {
    emitter_.comment("These threads bring the operands.");
    keep_registers(registers_.loader);
    const Index thread = crew_of(emitter_, tiling_.loaders()).thread;
    emitter_.when(emitter_.test(Condition::less(thread, tiling_.threads_copy() ? tiling_.loaders() : 1)),
                  [&] { load_steps(); });
  }

  void load_steps() {
    // A share that needs work when it has arrived is left alone for as long as the stages allow.
    const bool needs_work = tiling_.splits_panel() || tiling_.passes_through_registers();
    const int lag = needs_work ? tiling_.stages - 2 : 0;
    const auto complete = [&](const Index& sequence, int later) {
      emitter_.when(emitter_.test(Condition::non_negative(sequence)), [&] {
        loader_.complete(sequence, later);
        loader_.report(sequence, true);
      });
    };
    for_turns(0, 1, [&](const Index& turn, const Job& job) {
      for_steps(turn, [&](const Index& step, const Index& sequence) {
        freed_.await(sequence - tiling_.stages);
        loader_.start(sequence, space_.at_step(job, step), Condition::zero(0));
        loader_.finish();
        needs_work ? complete(sequence - lag, lag) : loader_.report(sequence, false);
      });
    });
    if (tiling_.threads_copy()) emitter_.emit(Hardware{HardwareOp::await_copies});
    emitter_.repeat("behind", lag, {}, [&](const Index& behind, const Values&) {
      complete(turns() * tiling_.steps - lag + behind, 0);
      return Values{};
    });
  }

  void multiply(const Index& first_thread) {
    emitter_.comment("These threads multiply.");
    keep_registers(registers_.multiplier);
    const Index thread = first_thread % tiling_.threads + emitter_.thread_id() % kWarpgroupThreads;
    Multiplier multiplier(emitter_, space_, patch_, thread);
    const Index team = tiling_.teams > 1 ? first_thread / tiling_.threads : 0;
    for_turns(team, tiling_.teams, [&](const Index& turn, const Job& job) {
      if (!drain_) prefetch_tile(emitter_, space_, multiplier, job);
      multiplier.clear();
      if (handed_over_) handed_over_->await(turn - 1);
      add_steps(multiplier, turn, job);
      if (drain_) emptied_->await(turn - 1);
      finish_tile(emitter_, space_, multiplier, job, drain_);
      if (drain_) filled_->arrive(turn);
    });
  }

  void add_steps(Multiplier& multiplier, const Index& turn, const Job& job) {
    // One thread speaks for its warp, whose threads have just waited for the tensor cores together.
    const Condition leads = Condition::zero(emitter_.thread_id() % kir::kWarpSize);
    for_steps(turn, [&](const Index& step, const Index& sequence) {
      const Stage stage = loader_.await(sequence);
      if (handed_over_) handed_over_->arrive(turn, {Condition::zero(step - (tiling_.steps - 1))});
      multiplier.add_step(stage, space_.at_step(job, step), [&](int round, int /*rounds*/) {
        if (round == 0 && multiplier.runs_on()) freed_.arrive(sequence - 1, {leads, Condition::less(0, step)});
      });
      if (!multiplier.runs_on()) freed_.arrive(sequence, {leads});
    });
    multiplier.finish();
    if (multiplier.runs_on()) freed_.arrive((turn + 1) * tiling_.steps - 1, {leads});
  }

  void drain() {
    emitter_.comment("These threads take finished tiles to the output.");
    keep_registers(registers_.drainer);
    const Crew crew = crew_of(emitter_, tiling_.drainers());
    for_turns(0, 1, [&](const Index& turn, const Job& job) {
      if (tiling_.tray_holds == TrayHolds::sums) drain_->prefetch(crew, job);
      filled_->await(turn);
      drain_->empty(crew, job);
      emptied_->arrive(turn);
    });
  }

  Registers registers_;
  Signals freed_;                       ///< For each step: that its stage is no longer read.
  std::optional<Signals> handed_over_;  ///< For each turn: that its team has reached the last step.
  std::optional<Signals> filled_;       ///< For each turn, like the next: that the tray holds its tile.
  std::optional<Signals> emptied_;
};

}  // namespace

void run_as_relay(Emitter& emitter, const TileSpace& space, std::optional<WorkspaceArgument> packed) {
  Relay(emitter, space, packed).run();
}

}  // namespace kiln::templates::contraction

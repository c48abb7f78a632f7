// The contraction template. `gemm.h` sees a group as a matrix product, `forms.h` says in which ways, `search.h`
// chooses how to tile it, and `pipeline.h` writes the kernel.

#include <fmt/core.h>

#include <iterator>

#include "templates/contraction/forms.h"
#include "templates/contraction/knobs.h"
#include "templates/contraction/operand.h"
#include "templates/contraction/pack.h"
#include "templates/contraction/pipeline.h"
#include "templates/contraction/search.h"
#include "templates/contraction/split_sum.h"
#include "templates/schedule.h"
#include "templates/templates.h"

namespace kiln::templates {
namespace contraction {
namespace {

bool matches(const Problem& problem) { return !useful_forms(problem).empty(); }

/// As many work-groups as are resident at once, each of which takes job after job.
kir::Kernel product_kernel(const Problem& problem, const Memory& memory, const TileSpace& space,
                           std::optional<WorkspaceArgument> packed) {
  const Tiling& tiling = space.tiling();
  Emitter emitter(problem, memory, {.groups = tiling.groups(), .threads = tiling.all_threads()});
  emitter.kernel().resident_groups = tiling.resident;
  emitter.kernel().comment = fmt::format("{} jobs, each {} x {} x {} sums in {} steps of {} slices, {} deep.\n{}",
                                         tiling.jobs(), tiling.batches, tiling.rows, tiling.columns, tiling.steps,
                                         tiling.slices, tiling.slice_depth, legend(tiling.gemm));
  (tiling.relays ? run_as_relay : run_in_lockstep)(emitter, space, packed);
  return std::move(emitter).finish();
}

/// The steps that make the stores of `problem` from the sums of each split.
Steps multiply(const Problem& problem, const Tiling& tiling, const ir::Variable& split, Memory& memory) {
  const TileSpace space(tiling, split);
  Steps steps;
  std::optional<WorkspaceArgument> packed;
  if (tiling.packed)
    memory.share_among_bricks(guarded_value(tiling.gemm.right),
                              [&] { packed = pack_right_operand(problem, space, memory, steps); });
  steps.emplace_back(product_kernel(problem, memory, space, packed));
  return steps;
}

/// Rows are the fastest if the output has them so, and otherwise columns, of which a thread holds neighbouring ones.
std::vector<AxisId> order_of_parts(const Tiling& tiling) {
  const AxisId row = tiling.order(Role::row).front();
  const bool by_rows = tiling.gemm.axes[row].output_stride == 1 && tiling.size(Role::row) >= 8 &&
                       (tiling.tiles[row] >= 8 || tiling.count(Role::row) == 1);
  std::vector<AxisId> order;
  for (Role role : {by_rows ? Role::row : Role::column, Role::column, Role::row, Role::batch})
    order.append_range(tiling.order(role));
  return order;
}

Steps lower(const Problem& problem, const Knobs& knobs, Memory& memory) {
  const Gemm gemm = as_gemm(problem, form_of(knobs)).value();
  const Tiling tiling(problem, gemm, settings_of(knobs, gemm, problem.target));
  const ir::Variable split("split", tiling.splits);
  if (tiling.splits == 1) return multiply(problem, tiling, split, memory);

  const SplitSum halves(problem, gemm, order_of_parts(tiling), split, memory);
  Steps steps = multiply({halves.program, halves.first, problem.target, problem.allow_tf32}, tiling, split, memory);
  const Problem second{halves.program, halves.second, problem.target};
  // The parts are few enough for one kernel, and a second would cost more than it saves.
  const Schedule request{std::string(kReduce.matches(second) ? kReduce.name : ""), {{"parts", 1}}};
  std::ranges::move(default_steps(second, request, memory), std::back_inserter(steps));
  return steps;
}

}  // namespace
}  // namespace contraction

const Template kContraction = {"contraction", contraction::matches, contraction::search_schedules, contraction::lower};

}  // namespace kiln::templates

#include "templates/contraction/pipeline.h"

namespace kiln::templates::contraction {

using ir::Index;
using kir::Values;

namespace {

/// Like `define`. LLVM would find the remainders of a plain index from several counters of 64 bits.
Index concealed(Emitter& emitter, const std::string& name, const Index& index) {
  const kir::Value value = emitter.index(index);
  if (index.as_constant() || emitter.type(value).element != DType::u32) return define(emitter, name, index);
  const ir::Variable variable(name, index.range());
  emitter.bind(variable, emitter.emit(kir::Hardware{kir::HardwareOp::conceal, {}, {value}}, {{DType::u32}}));
  return variable;
}

}  // namespace

Pipeline::Pipeline(Emitter& emitter, const TileSpace& space, std::optional<WorkspaceArgument> packed,
                   const Crew& loaders)
    : emitter_(emitter),
      space_(space),
      tiling_(space.tiling()),
      groups_(emitter.kernel().grid.groups),
      jobs_(define(emitter, "jobs", space.jobs_inside(emitter))),
      patch_(space),
      loader_(emitter, space, patch_, packed, loaders) {
  if (tiling_.has_tray()) drain_.emplace(emitter, space);
}

void Pipeline::begin() {
  emitter_.barrier();
  emitter_.emit(kir::Call{kir::Builtin::await_earlier});
}

void Pipeline::for_turns(const Index& first, int stride,
                         const std::function<void(const Index& turn, const Job&)>& body) {
  const auto trip = [&](const Index& turn, const Values&) {
    body(turn, space_.locate_job(emitter_, job_number(turn)));
    return Values{};
  };
  const int64_t most_turns = ceil_div(tiling_.jobs(), groups_);
  if (stride == 1 && jobs_ == most_turns * groups_) {
    emitter_.repeat("turn", most_turns, {}, trip);
  } else {
    emitter_.loop({"turn", most_turns}, emitter_.index(first), emitter_.index(turns()), emitter_.index(stride), {},
                  trip);
  }
}

void Pipeline::for_steps(const Index& turn, const std::function<void(const Index& step, const Index& sequence)>& body) {
  emitter_.repeat("step", tiling_.steps, {}, [&](const Index& step, const Values&) {
    body(step, concealed(emitter_, "sequence", turn * tiling_.steps + step));
    return Values{};
  });
}

}  // namespace kiln::templates::contraction

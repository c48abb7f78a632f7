#include <algorithm>
#include <utility>

#include "templates/template.h"

namespace kiln::templates {
namespace {

/// A cache line on every device, and what tensor maps and asynchronous copies ask for.
constexpr int64_t kWorkspaceAlignment = 128;

}  // namespace

Memory::Memory(const ir::FusedProgram& fused) : places_(fused.program.tensors.size()) {
  const std::vector<ir::Tensor>& tensors = fused.program.tensors;
  int passed = 0;
  for (std::size_t id = 0; id < tensors.size(); ++id) {
    if (tensors[id].role == ir::Role::input) places_[id] = TensorArgument{passed++};
  }
  for (const ir::TensorId id : fused.program.outputs) places_[id] = TensorArgument{passed++};
  for (const ir::Group& group : fused.groups) {
    for (const ir::Store& store : all_stores(group)) {
      const ir::Tensor& tensor = tensors[store.tensor];
      // What is handed to totals takes room only if they run afterwards.
      const bool is_handed = group.totals && std::ranges::contains(group.totals->handed, store.tensor);
      if (tensor.role == ir::Role::intermediate && !is_handed) add_tensor(store.tensor, tensor.type);
    }
  }
}

void Memory::add_tensor(ir::TensorId tensor, const ir::SizedType& type) {
  if (tensor >= std::ssize(places_)) places_.resize(tensor + 1);
  if (!type.is_dynamic()) {
    places_[tensor] = allocate((type.highest() + 1) * size_of(type.dtype));
    return;
  }
  const WorkspaceArgument place = allocate(kWorkspaceAlignment);
  growths_[place.offset] = type.end() * size_of(type.dtype) / kWorkspaceAlignment * kWorkspaceAlignment;
  places_[tensor] = place;
}

WorkspaceArgument Memory::allocate(int64_t bytes) {
  const WorkspaceArgument place{workspace_bytes_};
  const int64_t pitch = round_up(bytes, kWorkspaceAlignment);
  workspace_bytes_ += pitch;
  if (!cuts_.empty() && pitch > 0) {
    brick_pitches_[place.offset] = pitch;
    growths_[place.offset] = max(min(count_bricks(cuts_), kMostGroups) - 1, 0) * pitch;
  }
  return place;
}

void Memory::with_bricks(Cuts cuts, const std::function<void()>& action) {
  Cuts outer = std::exchange(cuts_, std::move(cuts));
  action();
  cuts_ = std::move(outer);
}

void Memory::share_among_bricks(const ir::Expr& value, const std::function<void()>& action) {
  const std::vector<ir::Variable> uniforms = uniforms_of(value);
  const auto is_used = [&](const Cut& cut) { return std::ranges::contains(uniforms, cut.number()); };
  std::ranges::any_of(cuts_, is_used) ? action() : with_bricks({}, action);
}

int64_t Memory::brick_pitch(const Argument& argument) const {
  const auto* place = std::get_if<WorkspaceArgument>(&argument);
  const auto found = place != nullptr ? brick_pitches_.find(place->offset) : brick_pitches_.end();
  return found == brick_pitches_.end() ? 0 : found->second;
}

}  // namespace kiln::templates

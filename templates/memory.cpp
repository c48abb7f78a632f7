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
      if (tensor.role == ir::Role::intermediate) add_tensor(store.tensor, tensor.type);
    }
  }
}

void Memory::add_tensor(ir::TensorId tensor, const TensorType& type) {
  if (tensor >= std::ssize(places_)) places_.resize(tensor + 1);
  places_[tensor] = allocate((type.highest() + 1) * size_of(type.dtype));
}

WorkspaceArgument Memory::allocate(int64_t bytes) {
  const WorkspaceArgument place{workspace_bytes_};
  workspace_bytes_ += round_up(bytes, kWorkspaceAlignment);
  return place;
}

}  // namespace kiln::templates

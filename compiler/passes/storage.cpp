#include "compiler/passes/storage.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "compiler/passes/definitions.h"

namespace kiln::passes {
namespace {

using namespace ir;

/// How the dimensions of a tensor would lie if it followed one that it reads.
struct Model {
  std::vector<int64_t> strides;  ///< For each dimension, the magnitude of the stride that it follows, or 0.
  int followed = 0;              ///< How many have one because their index is in the read.
  int in_place = 0;              ///< How many of those are at the same position in both.
  int64_t elements = 0;

  auto merit() const { return std::tuple(followed, in_place, elements); }
};

Model model_of(const Definition& definition, const Expr& read, const TensorType& source) {
  const std::vector<Index>& subscripts = subscripts_of(read);
  Model model{.strides = std::vector<int64_t>(definition.indices.size()), .elements = source.elements()};
  std::vector<bool> is_taken(subscripts.size());
  for (std::size_t d = 0; d < model.strides.size(); ++d) {
    for (std::size_t s = 0; s < subscripts.size() && model.strides[d] == 0; ++s) {
      if (!subscripts[s].uses(definition.indices[d]) || source.strides[s] == 0) continue;
      model.strides[d] = std::abs(source.strides[s]);
      is_taken[s] = true;
      model.followed += 1;
      model.in_place += s == d ? 1 : 0;
    }
  }
  // A convolution's output channels take the place of the input channels that it reduces.
  for (std::size_t d = 0; d < model.strides.size() && model.strides.size() == subscripts.size(); ++d) {
    if (model.strides[d] == 0 && !is_taken[d] && source.shape[d] > 1) model.strides[d] = std::abs(source.strides[d]);
  }
  return model;
}

/// Outermost first. The dimensions that follow nothing keep their places.
std::vector<int> order_of(const Tensor& tensor, const Program& program) {
  Model best{.strides = std::vector<int64_t>(tensor.type.shape.size())};
  for (const Expr& read : reads_of(tensor)) {
    Model model = model_of(*tensor.definition, read, program.tensors[source_of(read)].type);
    if (model.merit() > best.merit()) best = std::move(model);
  }
  std::vector<int> order(best.strides.size());
  std::iota(order.begin(), order.end(), 0);
  std::vector<int> movable = order;
  std::erase_if(movable, [&](int d) { return best.strides[d] == 0; });
  std::vector<int> sorted = movable;
  std::ranges::sort(sorted, {}, [&](int d) { return std::pair(-best.strides[d], d); });
  for (std::size_t i = 0; i < movable.size(); ++i) order[movable[i]] = sorted[i];
  return order;
}

bool same_places(const SizedType& a, const SizedType& b) {
  if (a.sizes() != b.sizes()) return false;
  for (std::size_t d = 0; d < a.shape.size(); ++d) {
    if (a.shape[d] > 1 && a.stride(d) != b.stride(d)) return false;
  }
  return size_of(a.dtype) == size_of(b.dtype);
}

/// Whether a group reads each element of `input` only for the element that `store` puts in its place, or for its row.
bool reads_in_step(const Group& group, const Store& store, TensorId input) {
  const std::vector<Expr> reductions = find_all<Reduce>(values_of(group));
  const auto is_in_row = [&](const Expr& read) {
    if (!uses_all(access(input, read.type(), store.subscripts), group.domain)) return false;
    if (subscripts_of(read) == store.subscripts) return true;
    return std::ranges::any_of(reductions, [&](const Expr& reduction) {
      std::vector<Variable> columns = group.domain;
      std::erase_if(columns, [&](const Variable& each) { return reduction.uses(each); });
      const auto along_row = pair_by_extent(reduction.as<Reduce>()->variables, std::move(columns));
      return along_row && subscripts_of(substitute(read, *along_row)) == store.subscripts;
    });
  };
  return std::ranges::all_of(reads_in(group, input), is_in_row);
}

/// Moves the store of an output, and the reads of it, to a new intermediate, and adds the group that copies that out.
void stage(TensorId output, FusedProgram& fused, TensorNames& names) {
  Tensor staged = fused.program.tensors[output];
  const std::string note = fmt::format("{} is copied from the workspace, because it overwrites {} while that is needed",
                                       staged.name, fused.program.tensors[*staged.same_as].name);
  staged.name = names.fresh(staged.name + "_staged");
  staged.role = Role::intermediate;
  staged.same_as.reset();
  staged.type = SizedType::dense(staged.type.dtype, staged.type.sizes(), order_of(staged, fused.program));
  const auto id = static_cast<TensorId>(fused.program.tensors.size());
  for (Group& group : fused.groups) {
    for (Store& store : group.stores) store.tensor = store.tensor == output ? id : store.tensor;
    replace_reads(group, output, [&](const Expr& read) { return access(id, read.type(), subscripts_of(read)); });
  }
  std::vector<Variable> domain = staged.definition->indices;
  const std::vector<Index> subscripts(domain.begin(), domain.end());
  std::erase_if(domain, [](const Variable& each) { return each.extent() == 1; });
  fused.groups.push_back(
      {std::move(domain), {{output, subscripts, access(id, staged.type.dtype, subscripts)}}, {note}});
  fused.program.tensors.push_back(std::move(staged));
}

bool overwrites_safely(TensorId output, const FusedProgram& fused) {
  const TensorId input = *fused.program.tensors[output].same_as;
  for (auto group = fused.groups.rbegin(); group != fused.groups.rend(); ++group) {
    const auto store = std::ranges::find(group->stores, output, &Store::tensor);
    const bool is_read = !reads_in(*group, input).empty();
    if (store == group->stores.end()) {
      if (is_read) return false;
    } else {
      return !is_read || (same_places(fused.program.tensors[input].type, fused.program.tensors[output].type) &&
                          reads_in_step(*group, *store, input));
    }
  }
  return true;
}

}  // namespace

void choose_layouts(Program& program) {
  for (Tensor& tensor : program.tensors) {
    if (tensor.role != Role::intermediate) continue;
    tensor.type = SizedType::dense(tensor.type.dtype, tensor.type.sizes(), order_of(tensor, program));
  }
}

void protect_inputs(FusedProgram& fused) {
  TensorNames names(fused.program);
  for (const TensorId output : fused.program.outputs) {
    const Tensor& tensor = fused.program.tensors[output];
    if (tensor.same_as && tensor.type.elements() > 0 && !overwrites_safely(output, fused)) stage(output, fused, names);
  }
}

}  // namespace kiln::passes

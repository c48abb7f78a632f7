#include "compiler/passes/anchor.h"

#include <algorithm>

#include "compiler/passes/definitions.h"

namespace kiln::passes {
namespace {

using namespace ir;

std::optional<Anchor> own_anchor(TensorId id, const Tensor& tensor) {
  if (!tensor.definition) return std::nullopt;
  const Definition& definition = *tensor.definition;
  const std::size_t count = find_all<Reduce>({&definition.value, 1}).size();
  if (count == 0) return std::nullopt;
  const auto* node = definition.value.as<Reduce>();
  if (node == nullptr || count > 1) return Anchor{.source = id, .solitary = true};
  std::vector<Expr> operands = reads_of(tensor);
  std::erase_if(operands, [&](const Expr& read) { return !read.uses_any(node->variables); });
  const std::vector<Expr> bindings = find_all<Bind>({&definition.value, 1});
  // A subscript that is read from data moves with the indices of that read.
  const auto spans_result = [&](const Expr& read) {
    return std::ranges::all_of(definition.indices, [&](const Variable& index) {
      return index.extent() == 1 || read.uses(index) || std::ranges::any_of(bindings, [&](const Expr& binding) {
               return read.uses(binding.as<Bind>()->variable) && binding.as<Bind>()->value.uses(index);
             });
    });
  };
  const bool is_contraction = operands.size() > 1 && std::ranges::none_of(operands, spans_result);
  return Anchor{.source = id, .extents = sorted_extents(node->variables), .solitary = is_contraction};
}

/// Of several, a tensor goes with the one that is dearest to store and read back.
auto claim(const Anchor& anchor) {
  double terms = 1;
  for (const Index& extent : anchor.extents) terms *= static_cast<double>(typical(extent).constant());
  return std::tuple(anchor.exclusive, anchor.solitary, terms);
}

}  // namespace

std::vector<std::optional<Anchor>> find_anchors(const Program& program) {
  const std::size_t count = program.tensors.size();
  std::vector<std::optional<Anchor>> anchors(count);
  std::vector<std::vector<TensorId>> one_to_one(count);
  std::vector<bool> is_spread(count);
  for (TensorId id = 0; id < std::ssize(program.tensors); ++id) {
    const Tensor& reader = program.tensors[id];
    anchors[id] = own_anchor(id, reader);
    for (const Expr& read : reads_of(reader)) {
      const bool same_size = program.tensors[source_of(read)].type.elements() == reader.type.elements();
      if (!anchors[id] && same_size && uses_all(read, reader.definition->indices)) {
        one_to_one[id].push_back(source_of(read));
      } else {
        is_spread[source_of(read)] = true;
      }
    }
  }
  for (std::size_t id = 0; id < count; ++id) {
    for (const TensorId source : one_to_one[id]) {
      std::optional<Anchor> inherited = anchors[source];
      if (!inherited) continue;
      inherited->exclusive = inherited->exclusive && !is_spread[source];
      if (!anchors[id] || claim(*inherited) > claim(*anchors[id])) anchors[id] = std::move(inherited);
    }
  }
  return anchors;
}

std::vector<Index> sorted_extents(const std::vector<Variable>& variables) {
  std::vector<Index> extents = sizes_of(variables);
  std::ranges::sort(extents, {}, [](const Index& extent) { return std::pair(extent.constant(), to_string(extent)); });
  return extents;
}

}  // namespace kiln::passes

#include "ir/group.h"

#include <algorithm>
#include <utility>

namespace kiln::ir {

double points_of(std::span<const Variable> variables) {
  double points = 1;
  for (const Variable& variable : variables) points *= static_cast<double>(variable.extent());
  return points;
}

Store add_stored_tensor(Program& program, std::string name, const std::vector<Variable>& indices, const Expr& value) {
  program.tensors.push_back({.name = std::move(name), .type = SizedType::dense(value.type(), sizes_of(indices))});
  return {static_cast<TensorId>(program.tensors.size() - 1), {indices.begin(), indices.end()}, value};
}

Expr read_of(const Store& store) { return access(store.tensor, store.value.type(), store.subscripts); }

Group replaced(Group group, const Expr& node, const Expr& replacement) {
  for (Store& store : group.stores)
    store.value = rewrite(store.value, [&](const Expr& each) { return each == node ? replacement : each; });
  return group;
}

std::vector<Expr> values_of(const Group& group) {
  std::vector<Expr> values;
  values.reserve(group.stores.size());
  for (const Store& store : group.stores) values.push_back(store.value);
  return values;
}

std::vector<Store> all_stores(const Group& group) {
  std::vector<Store> stores = group.stores;
  if (group.totals) stores.append_range(group.totals->group.stores);
  return stores;
}

std::optional<Substitution> pair_by_extent(const std::vector<Variable>& from, std::vector<Variable> to) {
  Substitution pairs;
  for (const Variable& variable : from) {
    const auto match = std::ranges::find(to, variable.size(), &Variable::size);
    if (match == to.end()) return std::nullopt;
    pairs.emplace_back(variable, *match);
    to.erase(match);
  }
  return to.empty() ? std::optional(pairs) : std::nullopt;
}

}  // namespace kiln::ir

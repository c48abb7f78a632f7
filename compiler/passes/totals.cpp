#include "compiler/passes/totals.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <set>

#include "compiler/passes/definitions.h"

namespace kiln::passes {
namespace {

using namespace ir;

bool spans(const std::vector<Index>& subscripts, const Group& group) {
  return variables_of(subscripts).size() == group.domain.size();
}

std::set<TensorId> tensors_of(const Group& group) {
  std::set<TensorId> tensors;
  for (const Expr& read : find_all<Access>(values_of(group))) tensors.insert(source_of(read));
  for (const Store& store : group.stores) tensors.insert(store.tensor);
  return tensors;
}

/// A pointwise group gives up its own schedules for totals, which is worth it if they would read much of its data
/// again.
bool may_have_totals(const Group& group, const Group& sums, const Program& program) {
  const std::vector<Expr> reductions = find_all<Reduce>(values_of(group));
  if (!reductions.empty())
    return std::ranges::none_of(reductions, [&](const Expr& reduction) { return uses_all(reduction, group.domain); });
  constexpr double kLeastShare = 0.25;
  const std::set<TensorId> theirs = tensors_of(sums);
  double all = 0;
  double shared = 0;
  for (const TensorId id : tensors_of(group)) {
    const SizedType& type = program.tensors[id].type;
    const double bytes = static_cast<double>(type.elements()) * size_of(type.dtype);
    all += bytes;
    shared += theirs.contains(id) ? bytes : 0;
  }
  return shared >= kLeastShare * all;
}

/// Pairs the terms of a sum with the points of `rows`, by a tensor of which both reach each element exactly once.
std::optional<Substitution> pair_points(const Group& sums, const Reduce& sum, const Group& rows,
                                        const Program& program) {
  std::vector<Variable> variables = sums.domain;
  variables.append_range(sum.variables);
  std::vector<Expr> ours = find_all<Access>(values_of(rows));
  for (const Store& store : rows.stores) ours.push_back(access(store.tensor, store.value.type(), store.subscripts));
  for (const Expr& theirs : find_all<Access>({&sum.term, 1})) {
    const SizedType& type = program.tensors[source_of(theirs)].type;
    const auto shared = std::ranges::find_if(ours, [&](const Expr& own) {
      return source_of(own) == source_of(theirs) && covers(subscripts_of(own), type) &&
             std::ranges::is_permutation(own.free_variables(), rows.domain);
    });
    if (shared == ours.end() || !covers(subscripts_of(theirs), type)) continue;
    const std::optional<std::vector<Index>> values = align(variables, theirs, *shared);
    if (values && points_of(variables) == points_of(rows.domain)) return pair_up(variables, *values);
  }
  return std::nullopt;
}

/// `term` with the values that `rows` stores in place of the reads of them. Nothing if it reads another point's.
std::optional<Expr> without_reading_back(const Expr& term, const Group& rows) {
  bool is_own = true;
  Expr result = rewrite(term, [&](const Expr& node) {
    if (node.as<Access>() == nullptr) return node;
    const auto store = std::ranges::find(rows.stores, source_of(node), &Store::tensor);
    if (store == rows.stores.end()) return node;
    is_own = is_own && store->subscripts == subscripts_of(node);
    return store->value;
  });
  return is_own ? std::optional(result) : std::nullopt;
}

std::optional<Totals> as_totals(const Group& sums, const Group& rows, const Program& program) {
  const std::vector<Expr> nodes = find_all<Reduce>(values_of(sums));
  if (nodes.empty() || !may_have_totals(rows, sums, program)) return std::nullopt;
  Totals totals{.group = sums};
  for (const Expr& node : nodes) {
    const Reduce& sum = *node.as<Reduce>();
    const std::optional<Expr> neutral = neutral_term(sum);
    const bool is_plain = neutral && find_all<Reduce>({&node, 1}).size() == 1 &&
                          std::ranges::is_permutation(node.free_variables(), sums.domain);
    const std::optional<Substitution> pairs = is_plain ? pair_points(sums, sum, rows, program) : std::nullopt;
    if (!pairs) return std::nullopt;
    const Expr guarded = ir::apply(Operator::select, {sum.condition, sum.term, *neutral});
    const std::optional<Expr> term = without_reading_back(substitute(guarded, *pairs), rows);
    std::vector<Index> place;
    for (const Variable& variable : sums.domain) place.push_back(Index(variable).substitute(*pairs));
    if (!term || (!totals.sums.empty() && place != totals.place)) return std::nullopt;
    totals.sums.push_back({node, *term});
    totals.place = std::move(place);
  }
  return totals;
}

/// The intermediates that `rows` stores for nothing but the terms of its totals.
std::vector<TensorId> handed_over(const Group& rows, const Group& sums, std::span<const Group> later,
                                  const Program& program) {
  const std::vector<Expr> outside_sums =
      post_order(values_of(sums), [](const Expr& node) { return node.as<Reduce>() == nullptr; });
  std::vector<TensorId> handed;
  bool spreads = false;
  for (const Store& store : rows.stores) {
    const auto is_read = [&](const Expr& node) { return node.as<Access>() && source_of(node) == store.tensor; };
    const auto reads = [&](const Group& group) { return !reads_in(group, store.tensor).empty(); };
    const bool is_needed = program.tensors[store.tensor].role == Role::output ||
                           std::ranges::any_of(outside_sums, is_read) || std::ranges::any_of(later, reads);
    if (!is_needed) handed.push_back(store.tensor);
    spreads = spreads || (is_needed && spans(store.subscripts, rows));
  }
  return spreads ? handed : std::vector<TensorId>();  // A template needs something left to spread.
}

bool may_run_first(const Group& later, const Group& earlier, const Program& program) {
  const auto is_read = [&](const Store& store) { return !reads_in(later, store.tensor).empty(); };
  const auto overwrites = [&](const Store& store) { return program.tensors[store.tensor].same_as.has_value(); };
  return std::ranges::none_of(earlier.stores, is_read) && std::ranges::none_of(later.stores, overwrites);
}

/// `rows` with `sums` as its totals.
std::optional<Group> joined(Group rows, const Group& sums, std::span<const Group> later, const Program& program) {
  std::optional<Totals> totals = as_totals(sums, rows, program);
  if (!totals) return std::nullopt;
  totals->handed = handed_over(rows, sums, later, program);
  for (const TensorId id : totals->handed) {
    const std::string start = program.tensors[id].name + " is stored:";
    for (std::string& note : rows.notes) {
      if (note.starts_with(start))
        note = program.tensors[id].name + " is stored only if the totals are reduced afterwards";
    }
  }
  rows.notes.append_range(sums.notes);
  rows.totals = std::make_shared<const Totals>(std::move(*totals));
  return rows;
}

}  // namespace

void attach_totals(FusedProgram& fused) {
  std::vector<Group>& groups = fused.groups;
  for (std::size_t first = 0; first + 1 < groups.size(); ++first) {
    const std::span<const Group> later = std::span(groups).subspan(first + 2);
    std::optional<Group> both = joined(groups[first], groups[first + 1], later, fused.program);
    if (!both && may_run_first(groups[first + 1], groups[first], fused.program))
      both = joined(groups[first + 1], groups[first], later, fused.program);
    if (!both) continue;
    groups[first] = std::move(*both);
    groups.erase(groups.begin() + static_cast<std::ptrdiff_t>(first) + 1);
  }
}

}  // namespace kiln::passes

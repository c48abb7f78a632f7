#include "templates/anchor.h"

#include <algorithm>
#include <iterator>
#include <unordered_map>
#include <unordered_set>

#include "templates/evaluator.h"
#include "templates/reducer.h"

namespace kiln::templates {

using ir::Expr;
using ir::Variable;

namespace {

std::vector<Variable> varying(std::vector<Variable> variables) {
  std::erase_if(variables, [](const Variable& variable) { return variable.extent() == 1; });
  return variables;
}

/// The reductions that depend on the domain alone, by how many others must finish before each can start.
std::vector<std::vector<Expr>> reductions_by_stage(const ir::Group& group) {
  const auto in_domain = [&](const Variable& variable) { return std::ranges::contains(group.domain, variable); };
  std::vector<std::vector<Expr>> stages;
  std::unordered_map<Expr, std::size_t> ready_after;
  for (const Expr& node : ir::post_order(values_of(group))) {
    std::size_t stage = 0;
    for (const Expr& child : ir::children(node)) stage = std::max(stage, ready_after[child]);
    const auto* reduce = node.as<ir::Reduce>();
    if (reduce != nullptr && !varying(reduce->variables).empty() &&
        std::ranges::all_of(node.free_variables(), in_domain)) {
      if (stage == stages.size()) stages.emplace_back();
      stages[stage++].push_back(node);
    }
    ready_after[node] = stage;
  }
  return stages;
}

std::optional<Stage> make_stage(const std::vector<Expr>& nodes, const std::vector<Variable>& reduced) {
  Stage stage;
  for (const Expr& node : nodes) {
    const ir::Reduce& own = *node.as<ir::Reduce>();
    const std::optional<ir::Substitution> renaming = pair_by_extent(varying(own.variables), reduced);
    if (!renaming) return std::nullopt;
    const ir::Reduce reduce{own.reducer,
                            reduced,
                            ir::substitute(own.condition, *renaming),
                            ir::substitute(own.term, *renaming),
                            own.position.substitute(*renaming),
                            own.name};
    auto twin = std::ranges::find_if(stage.reductions, [&](const ir::Reduce& other) {
      return (other.reducer == reduce.reducer || (is_moment(other.reducer) && is_moment(reduce.reducer))) &&
             other.term == reduce.term && other.condition == reduce.condition && other.position == reduce.position;
    });
    if (twin == stage.reductions.end()) twin = stage.reductions.insert(twin, reduce);
    if (reduce.reducer == ir::Reducer::var) twin->reducer = ir::Reducer::var;
    stage.results.push_back({node, static_cast<int>(twin - stage.reductions.begin())});
  }
  return stage;
}

/// Moves a stage that is only `sum(exp(term - max(term)))` into the stage of that maximum, unless the stores along the
/// row need those exponentials too.
void rescale_on_the_way(std::vector<Stage>& stages, const std::vector<ir::Store>& spread_stores) {
  if (stages.size() < 2 || stages[1].reductions.size() > 1) return;
  const ir::Reduce& sum = stages[1].reductions.front();
  std::vector<Expr> values;
  std::ranges::transform(spread_stores, back_inserter(values), &ir::Store::value);
  const auto is_outside = [](const Expr& node) { return node.as<ir::Reduce>() == nullptr; };
  if (sum.reducer != ir::Reducer::sum || std::ranges::contains(ir::post_order(values, is_outside), sum.term)) return;
  for (const auto& [node, reduction] : std::vector(stages[0].results)) {
    ir::Reduce& greatest = stages[0].reductions[reduction];
    if (greatest.reducer != ir::Reducer::max || !is_real(node.type()) || greatest.condition != sum.condition ||
        sum.term != ir::apply(ir::Operator::exp, {ir::apply(ir::Operator::subtract, {greatest.term, node})}))
      continue;
    greatest.reducer = ir::Reducer::sum_exp;
    for (const Stage::Result& result : stages[1].results) stages[0].results.push_back({result.node, reduction});
    stages.erase(stages.begin() + 1);
    return;
  }
}

Survey survey_of(const Problem& problem, const std::vector<Variable>& reduced, const std::vector<Stage>& stages,
                 std::vector<Expr> values = {}) {
  std::vector<Variable> variables = problem.group.domain;
  variables.append_range(reduced);
  for (const Stage& stage : stages) {
    for (const ir::Reduce& reduce : stage.reductions) {
      values.insert(values.end(), {reduce.term, reduce.condition, ir::index_value(reduce.position)});
    }
  }
  return {problem.program, variables, std::move(values), problem.group.stores};
}

/// A pointwise group as rows without stages, each of which is the terms of one total.
Anchor rows_by_total(const Problem& problem, const ir::Index& total) {
  Anchor anchor{.spread_stores = problem.group.stores, .survey = survey_of(problem, {}, {})};
  for (const Variable& variable : problem.group.domain)
    (total.uses(variable) ? anchor.kept : anchor.reduced).push_back(variable);
  return anchor;
}

}  // namespace

bool Anchor::is_along_rows(const Touch& touch) const {
  return std::ranges::any_of(reduced, [&](const Variable& variable) { return touch.position.uses(variable); });
}

int Anchor::shared_values() const {
  const auto is_of_point = [&](const Expr& node) { return node.uses_any(reduced); };
  std::vector<Expr> terms;
  for (const Stage& stage : stages) std::ranges::transform(stage.reductions, back_inserter(terms), &ir::Reduce::term);
  const std::vector<Expr> nodes = ir::post_order(terms, is_of_point);
  const std::unordered_set<Expr> computed(nodes.begin(), nodes.end());

  std::vector<Expr> values;
  std::ranges::transform(spread_stores, back_inserter(values), &ir::Store::value);
  std::ranges::transform(totals, back_inserter(values), &ir::Reduce::term);
  const std::vector<Expr> needed =
      ir::post_order(values, [&](const Expr& node) { return is_of_point(node) && !computed.contains(node); });
  return static_cast<int>(
      std::ranges::count_if(needed, [&](const Expr& node) { return is_of_point(node) && computed.contains(node); }));
}

std::vector<ir::Condition> Anchor::guards_of(const Touch& input) const {
  std::vector<Expr> roots;
  for (const auto* stores : {&row_stores, &spread_stores})
    std::ranges::transform(*stores, back_inserter(roots), &ir::Store::value);
  std::ranges::transform(totals, back_inserter(roots), &ir::Reduce::term);
  for (const Stage& stage : stages) {
    for (const ir::Reduce& reduce : stage.reductions)
      roots.push_back(
          ir::apply(ir::Operator::select, {reduce.condition, reduce.term, ir::constant(reduce.term.type(), 0)}));
  }
  std::vector<ir::Condition> guards = templates::guards_of(input.access(), roots);
  // A guard inside a reduction or a binding may use its variables.
  const auto is_placed = [&](const Variable& one) {
    return std::ranges::contains(kept, one) || std::ranges::contains(reduced, one);
  };
  std::erase_if(guards,
                [&](const ir::Condition& guard) { return !std::ranges::all_of(guard.index().variables(), is_placed); });
  return guards;
}

double Anchor::band_points() const {
  std::vector<Variable> within = reduced;
  std::erase_if(within, [&](const Variable& variable) { return total.uses(variable); });
  return ir::points_of(within);
}

bool Anchor::sums_columns() const { return !totals.empty() && std::ranges::is_permutation(total.variables(), reduced); }

const Touch& Anchor::lead() const {
  const auto found = std::ranges::find_if(survey.touches(), [&](const Touch& touch) { return is_along_rows(touch); });
  return found == survey.touches().end() ? survey.touches().front() : *found;
}

std::optional<Anchor> find_anchor(const Problem& problem) {
  const ir::Group& group = problem.group;
  const std::vector<std::vector<Expr>> nodes = reductions_by_stage(group);
  if (nodes.empty()) return std::nullopt;

  const auto uses = [](const ir::Store& store, const Variable& variable) {
    return std::ranges::any_of(store.subscripts, [&](const ir::Index& subscript) { return subscript.uses(variable); });
  };
  std::vector<Variable> kept;
  std::vector<Variable> spread;
  for (const Variable& variable : varying(group.domain)) {
    const auto chooses_row = [&](const std::vector<Expr>& stage) {
      return std::ranges::any_of(stage, [&](const Expr& node) { return node.uses(variable); });
    };
    (std::ranges::any_of(nodes, chooses_row) ? kept : spread).push_back(variable);
  }
  const std::vector<Variable> reduced = spread.empty() ? varying(nodes[0][0].as<ir::Reduce>()->variables) : spread;

  std::vector<Stage> stages;
  for (const std::vector<Expr>& stage_nodes : nodes) {
    std::optional<Stage> stage = make_stage(stage_nodes, reduced);
    if (!stage) return std::nullopt;
    stages.push_back(std::move(*stage));
  }
  Anchor anchor{.kept = kept, .reduced = reduced, .stages = stages, .survey = survey_of(problem, reduced, stages)};
  for (const ir::Store& store : group.stores) {
    const auto used = std::ranges::count_if(spread, [&](const Variable& variable) { return uses(store, variable); });
    (used == 0 ? anchor.row_stores : anchor.spread_stores).push_back(store);
  }
  // A CPU finds the row in its cache the second time.
  if (problem.target.is_simt()) rescale_on_the_way(anchor.stages, anchor.spread_stores);
  return anchor;
}

Anchor totalling_anchor(const Problem& problem) {
  const ir::Totals& totals = *problem.group.totals;
  ir::Index total;
  for (std::size_t v = 0; v < totals.place.size(); ++v)
    total = total * totals.group.domain[v].extent() + totals.place[v];
  std::optional<Anchor> rows = find_anchor(problem);
  Anchor anchor = rows ? std::move(*rows) : rows_by_total(problem, total);
  anchor.total = total;
  ir::Group lighter = problem.group;
  for (auto* stores : {&lighter.stores, &anchor.row_stores, &anchor.spread_stores})
    std::erase_if(*stores, [&](const ir::Store& store) { return std::ranges::contains(totals.handed, store.tensor); });
  std::vector<Expr> values = {ir::index_value(anchor.total)};
  for (const ir::Totals::Sum& sum : totals.sums) {
    anchor.totals.push_back({sum.node.as<ir::Reduce>()->reducer, anchor.reduced, ir::boolean(true), sum.term});
    values.push_back(sum.term);
  }
  anchor.survey =
      survey_of({problem.program, lighter, problem.target}, anchor.reduced, anchor.stages, std::move(values));
  return anchor;
}

Anchor pointwise_anchor(const Problem& problem) {
  return {.kept = problem.group.domain, .row_stores = problem.group.stores, .survey = survey_of(problem, {}, {})};
}

}  // namespace kiln::templates

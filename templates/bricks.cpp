#include "templates/bricks.h"

#include <algorithm>
#include <cstdlib>
#include <iterator>

#include "templates/anchor.h"
#include "templates/flatten.h"
#include "templates/schedule.h"
#include "templates/solo.h"

namespace kiln::templates {

using ir::Condition;
using ir::Expr;
using ir::Index;
using ir::Operator;
using ir::Variable;

namespace {

/// What comes before a brick of a scan is reduced afresh for each, so they must not be too many.
constexpr int64_t kShortestScanned = 64;

bool any_dynamic(const std::vector<Variable>& variables) {
  return std::ranges::any_of(variables, &Variable::is_dynamic);
}
bool is_dynamic_reduction(const Expr& node) {
  return node.as<ir::Reduce>() && any_dynamic(node.as<ir::Reduce>()->variables);
}

Survey survey_of(const Problem& problem) {
  std::vector<Variable> variables = problem.group.domain;
  for (const Expr& node : ir::find_all<ir::Reduce>(values_of(problem.group)))
    variables.append_range(node.as<ir::Reduce>()->variables);
  return {problem.program, variables, {}, problem.group.stores};
}

std::vector<Variable> domain_in_store_order(const Problem& problem) {
  std::vector<Variable> variables;
  for (const Axis& axis : axes_in_store_order(problem)) variables.push_back(axis.variable());
  return variables;
}

Expr read_back(const ir::Store& store, const ir::Substitution& at = {}) { return ir::substitute(read_of(store), at); }

}  // namespace

bool has_dynamic_variables(const ir::Group& group) {
  return any_dynamic(group.domain) || std::ranges::any_of(ir::post_order(values_of(group)), is_dynamic_reduction);
}

Bricks::Bricks(const Problem& problem)
    : program_(problem.program),
      first_added_(program_.tensors.size()),
      brick_(problem.group),
      target_(problem.target),
      allow_tf32_(problem.allow_tf32) {
  target_.cooperative = false;  // A grid that grows with the sizes is not all resident.
  brick_.totals.reset();
}

std::optional<Bricks> Bricks::of(const Problem& problem, const Template& one) {
  if (one.makes_totals && !problem.group.totals) return std::nullopt;
  Bricks bricks(problem);
  if (!one.makes_totals) bricks.flatten();
  std::vector<Expr> dynamic = ir::post_order(values_of(bricks.brick_));
  std::erase_if(dynamic, std::not_fn(is_dynamic_reduction));
  if (!one.loops_over_bricks && !dynamic.empty()) {
    const bool is_alone = dynamic.size() == 1 && dynamic == outermost_reductions(bricks.brick_);
    if (!is_alone || !(bricks.split_scan(dynamic[0]) || bricks.split_sum(dynamic[0]))) return std::nullopt;
  }
  // A row that is reduced is also written by the loop over its bricks.
  const std::optional<Anchor> anchor = one.loops_over_bricks ? find_anchor(bricks.problem()) : std::nullopt;
  const ir::Substitution in_brick = bricks.cut_domain(anchor ? anchor->reduced : std::vector<Variable>());
  if (one.makes_totals && !bricks.split_totals(*problem.group.totals, in_brick)) return std::nullopt;
  return bricks;
}

/// Unless that would part a row from its reductions.
void Bricks::flatten() {
  Bricks flat = *this;
  flatten_dynamic_axes(flat.brick_, flat.program_);
  if (find_anchor(flat.problem()) || !find_anchor(problem())) *this = std::move(flat);
}

Expr Bricks::store_part(const Expr& part, std::vector<Variable> domain, std::vector<ir::Store>& stores) {
  std::vector<Variable> bricks;
  for (const Cut& cut : cuts_) bricks.emplace_back(cut.number().name(), cut.count());
  domain.insert_range(domain.begin(), bricks);
  ir::Store& store = stores.emplace_back(add_stored_tensor(program_, "brick_sums", domain, part));
  Expr total = ir::reduce(ir::Reducer::sum, bricks, ir::boolean(true), read_back(store));
  for (std::size_t i = 0; i < cuts_.size(); ++i) store.subscripts[i] = Index::uniform(cuts_[i].number(), 0);
  return total;
}

/// Each brick scans its own terms. A result combines one of those with all the bricks before it.
bool Bricks::split_scan(const Expr& node) {
  const ir::Reduce& whole = *node.as<ir::Reduce>();
  const std::optional<Operator> combiner = ir::combiner_of(whole.reducer);
  const std::optional<Running> running = combiner ? as_running(whole) : std::nullopt;
  if (!running) return false;
  const Variable& index = whole.variables[0];
  const Variable place(running->along.name(), index.size());
  const int64_t length = round_up(index.extent(), kShortestScanned);
  const Cut& cut = cuts_.emplace_back(place, length);
  const Variable term = cut.within().fresh();
  const Index count = cut.first() + term;
  const ir::Substitution in_brick = {{index, running->backwards ? index.size() - 1 - count : count}};
  const Expr so_far = ir::conjunction(
      {ir::test(Condition::non_negative(cut.within() - term)), ir::substitute(running->condition, in_brick)});

  std::vector<Variable> domain = domain_in_store_order(problem());
  Variable& along = *std::ranges::find(domain, running->along);
  along = place;
  ir::Store local = add_stored_tensor(program_, "brick_scans", domain,
                                      ir::reduce(whole.reducer, {term}, so_far, ir::substitute(whole.term, in_brick)));

  const Variable brick(cut.number().name(), cut.count());
  const Variable earlier = brick.fresh();
  along = brick;
  const ir::Store before =
      add_stored_tensor(program_, "before_brick", domain,
                        ir::reduce(whole.reducer, {earlier}, ir::test(Condition::less(earlier, brick)),
                                   read_back(local, {{place, earlier * length + (length - 1)}})));
  sequels_.push_back({{domain, {before}}, {"map"}});

  const bool may_pass_end = (index.size() - 1 - greatest(running->last)).range().low < 0;
  const Index last = may_pass_end ? min(running->last, index.size() - 1) : running->last;
  const Expr result =
      ir::apply(*combiner, {read_back(before, {{brick, last / length}}), read_back(local, {{place, last}})});
  const Expr nothing = ir::reduce(whole.reducer, {}, ir::boolean(false), whole.term);
  sequels_.push_back({replaced(
      brick_, node, ir::apply(Operator::select, {ir::test(Condition::non_negative(last)), result, nothing}))});

  along = cut.within();
  std::ranges::replace(local.subscripts, Index(place), cut.first() + cut.within());
  brick_ = {domain, {local}};
  return true;
}

bool Bricks::split_sum(const Expr& node) {
  const ir::Reduce& whole = *node.as<ir::Reduce>();
  if (whole.reducer != ir::Reducer::sum) return false;
  const Survey survey = survey_of(problem());
  std::vector<Variable> summed = whole.variables;
  ir::Substitution in_brick;
  std::vector<Expr> tests;
  for (Variable& variable : summed) {
    if (!variable.is_dynamic()) continue;
    const Cut& cut = cuts_.emplace_back(variable, survey.brick_length(variable));
    in_brick.emplace_back(variable, cut.first() + cut.within());
    tests.push_back(ir::test(Condition::less(cut.within(), cut.left())));
    variable = cut.within();
  }
  tests.push_back(ir::substitute(whole.condition, in_brick));

  const Expr part = ir::reduce(whole.reducer, summed, ir::conjunction(tests), ir::substitute(whole.term, in_brick));
  std::vector<ir::Store> stores;
  sequels_.push_back({replaced(brick_, node, store_part(part, domain_in_store_order(problem()), stores)), {"map"}});
  brick_.stores = std::move(stores);
  return true;
}

/// Only the rows that the totals run across may be cut.
bool Bricks::split_totals(const ir::Totals& totals, const ir::Substitution& in_brick) {
  if (any_dynamic(totals.group.domain) || has_dynamic_variables(brick_)) return false;
  std::vector<Expr> inside;
  for (const Cut& cut : cuts_) inside.push_back(ir::test(Condition::less(cut.within(), cut.left())));
  ir::Totals own = totals;
  own.group.stores.clear();
  ir::Group sequel = totals.group;
  for (auto& [node, term] : own.sums) {
    sequel = replaced(sequel, node, store_part(node, totals.group.domain, own.group.stores));
    term = ir::apply(Operator::select,
                     {ir::conjunction(inside), ir::substitute(term, in_brick), ir::constant(term.type(), 0)});
  }
  sequels_.push_back({sequel, {"map"}});
  brick_.totals = std::make_shared<const ir::Totals>(std::move(own));
  return true;
}

ir::Substitution Bricks::cut_domain(const std::vector<Variable>& kept_whole) {
  const Survey survey = survey_of(problem());
  ir::Substitution in_brick;
  for (Variable& variable : brick_.domain) {
    if (!variable.is_dynamic() || std::ranges::contains(kept_whole, variable)) continue;
    // What a row has in common is stored even if the row is empty.
    const bool never_empty = std::ranges::any_of(
        survey.touches(), [&](const Touch& touch) { return touch.is_store && !touch.position.uses(variable); });
    const Cut& cut = cuts_.emplace_back(variable, survey.brick_length(variable), never_empty);
    in_brick.emplace_back(variable, cut.first() + cut.within());
    variable = cut.within();
  }
  std::erase_if(brick_.domain, [](const Variable& variable) { return variable.extent() == 1; });
  for (ir::Store& store : brick_.stores) {
    for (Index& subscript : store.subscripts) subscript = subscript.substitute(in_brick);
    store.value = ir::substitute(store.value, in_brick);
  }
  return in_brick;
}

Steps Bricks::lower(Memory& memory, const std::function<Steps()>& lower_one) const {
  for (std::size_t id = first_added_; id < program_.tensors.size(); ++id)
    memory.add_tensor(static_cast<ir::TensorId>(id), program_.tensors[id].type);
  Steps steps;
  memory.with_bricks(cuts_, [&] { steps = lower_one(); });
  for (const auto& [group, request] : sequels_)
    std::ranges::move(default_steps({program_, group, target_}, request, memory), std::back_inserter(steps));
  return steps;
}

}  // namespace kiln::templates

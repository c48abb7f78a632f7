#include "templates/evaluator.h"

#include <algorithm>
#include <iterator>
#include <ranges>

#include "support/overloaded.h"
#include "templates/accumulate.h"

namespace kiln::templates {

using ir::Expr;
using ir::Operator;
using kir::Value;

namespace {

template <class Make>
Tile make_tile(const Points& points, const Make& make) {
  Tile tile(points.items());
  for (int item = 0; item < points.items(); ++item) tile[item] = make(item);
  return tile;
}

}  // namespace

std::vector<ir::Condition> index_tests(const Expr& condition) {
  std::vector<ir::Condition> tests;
  for (const Expr& part : ir::conjuncts(condition)) {
    if (const auto* test = part.as<ir::Test>()) tests.push_back(test->condition);
  }
  return tests;
}

std::vector<ir::Condition> guards_of(const Expr& access, std::span<const Expr> roots) {
  std::unordered_map<Expr, std::vector<ir::Condition>> guards;
  for (const Expr& root : roots) guards[root] = {};
  const std::vector<Expr> nodes = ir::post_order(roots);
  for (const Expr& node : std::views::reverse(nodes)) {
    const auto* apply = node.as<ir::Apply>();
    const std::vector<Expr> children = ir::children(node);
    for (std::size_t i = 0; i < children.size(); ++i) {
      std::vector<ir::Condition> here = guards.at(node);
      if (apply != nullptr && apply->op == Operator::select && i == 1) here.append_range(index_tests(children[0]));
      std::erase_if(guards.try_emplace(children[i], here).first->second,
                    [&](const ir::Condition& guard) { return !std::ranges::contains(here, guard); });
    }
  }
  return guards[access];
}

Mask Evaluator::existing() const { return Mask(points_).within(points_.layout().bounds); }

Tile Evaluator::evaluate(const Expr& expr, const std::vector<ir::Condition>& needed) {
  std::unordered_set<Expr> used;
  const std::vector<Expr> nodes = ir::post_order({&expr, 1});
  for (const Expr& node : nodes) {
    for (const Expr& child : ir::children(node)) {
      if (!used.insert(child).second) shared_.insert(child);
    }
  }
  if (!emitter().target().unaligned_vectors) {
    for (const Neighbours& neighbours : find_neighbours(emitter().problem().program, nodes)) {
      for (const auto& [member, offset] : neighbours.members) neighbours_.emplace(member, neighbours);
    }
  }
  return visit(expr, needed);
}

void Evaluator::store(const std::vector<ir::Store>& stores, const std::vector<ir::Condition>& only) {
  // The points that write nothing must not read what the others overwrite.
  const auto is_in_place = [&](const ir::Store& one) {
    return emitter().problem().program.tensors[one.tensor].same_as.has_value();
  };
  if (!only.empty() && std::ranges::any_of(stores, is_in_place)) return nested({.bounds = only}).store(stores);
  std::vector<Tile> tiles;
  tiles.reserve(stores.size());
  for (const ir::Store& one : stores) tiles.push_back(evaluate(one.value));
  for (std::size_t i = 0; i < stores.size(); ++i) {
    const ir::Store& one = stores[i];
    const ir::Tensor& tensor = emitter().problem().program.tensors[one.tensor];
    const ir::Index place = position(tensor.type, one.subscripts);
    Mask mask = existing().within(only);
    if (tensor.type.is_dynamic()) mask.where(bounds(tensor.type, one.subscripts));
    // What a whole row has in common is written once, by the row's first point.
    for (const auto& [variable, coordinate] : points_.layout().coordinates) {
      const bool in_domain = std::ranges::contains(emitter().problem().group.domain, variable);
      if (in_domain && !place.uses(variable)) mask.within({ir::Condition::zero(coordinate)});
    }
    for (const Value value : tiles[i]) emitter().named(tensor.name, value);
    templates::store(points_, emitter().tensor(one.tensor), place, mask, tiles[i]);
  }
}

std::optional<Tile> Evaluator::recall(const Expr& expr) const {
  if (const auto found = known_.find(expr); found != known_.end()) return found->second;
  const std::optional<Tile> outer = outer_ != nullptr ? outer_->recall(expr) : std::nullopt;
  if (!outer) return std::nullopt;
  const int inner_items = points_.items() / outer_->points_.items();
  return make_tile(points_, [&](int item) { return (*outer)[item / inner_items]; });
}

Tile Evaluator::visit(const Expr& expr, const Guards& guards) {
  if (std::optional<Tile> tile = recall(expr)) return std::move(*tile);
  if (const auto found = neighbours_.find(expr); found != neighbours_.end() && !place_of(expr)) {
    load_together(found->second);
    return known_.at(expr);
  }
  if (!guards.empty() && !shared_.contains(expr)) return compute(expr, guards);
  Tile tile = compute(expr, {});
  define(expr, tile);
  return tile;
}

void Evaluator::load_together(const Neighbours& neighbours) {
  const ir::Variable place = neighbours.offset.fresh();
  const Tile all = nested({.registers = {place}, .coordinates = {{neighbours.offset, place}}})
                       .compute(*neighbours.read.as<ir::Access>(), {});
  for (const auto& member : neighbours.members) {
    const auto own = [&](int item) { return all[item * place.extent() + member.second]; };
    known_.try_emplace(member.first, make_tile(points_, own));
  }
}

const Evaluator::Place* Evaluator::place_of(const Expr& expr) const {
  const auto found = kept_.find(expr);
  if (found != kept_.end()) return &found->second;
  return outer_ != nullptr ? outer_->place_of(expr) : nullptr;
}

Tile Evaluator::compute(const Expr& expr, const Guards& guards) {
  if (const Place* kept = place_of(expr)) {
    const auto& [region, place] = *kept;
    const bool always_inside = region.span.contains(place.substitute(points_.layout().coordinates).range());
    return load(points_, region, place, always_inside ? Mask(points_) : existing(), Fill::anything);
  }
  Emitter& out = emitter();
  return std::visit(Overloaded{
                        [&](const ir::Constant& constant) {
                          return Tile(points_.items(), out.constant(expr.type(), constant.value));
                        },
                        [&](const ir::IndexValue& value) {
                          const std::vector<ir::Index> indices = points_.at(value.index);
                          return make_tile(points_,
                                           [&](int item) { return out.cast(DType::i64, out.index(indices[item])); });
                        },
                        [&](const ir::Test& test) {
                          const Mask mask = Mask(points_).where({test.condition});
                          return make_tile(points_, [&](int item) { return mask.item(item); });
                        },
                        [&](const ir::Access& access) { return compute(access, guards); },
                        [&](const ir::Apply& apply) { return compute_or_skip(apply, expr.type(), guards); },
                        [&](const ir::Bind& bind) { return compute(bind, guards); },
                        [&](const ir::Reduce& reduce) { return reduce_serially(*this, reduce); },
                    },
                    expr.node().kind);
}

Tile Evaluator::compute(const ir::Access& access, const Guards& guards) {
  const ir::SizedType& type = emitter().problem().program.tensors[access.tensor].type;
  const std::vector<ir::Condition> inside = bounds(type, access.subscripts);
  Mask mask = existing().where(inside);
  if (emitter().target().is_simt()) mask.where(guards);
  return load(points_, emitter().tensor(access.tensor), position(type, access.subscripts), mask,
              inside.empty() ? Fill::anything : Fill::zero);
}

/// A CPU fetches the line of a masked load even if no lane is true, so it branches around a selection that fails for a
/// whole cell.
Tile Evaluator::compute_or_skip(const ir::Apply& apply, DType type, const Guards& guards) {
  const bool has_default = apply.op == Operator::select && apply.operands[2].as<ir::Constant>();
  if (emitter().target().is_simt() || !has_default) return compute(apply, type, guards);
  const Value possible = may_hold(emitter(), points_.layout(), index_tests(apply.operands[0]));
  if (emitter().is_true(possible)) return compute(apply, type, guards);
  const auto taken = [&] {
    Evaluator inside(points_, this);
    inside.shared_ = shared_;
    return inside.compute(apply, type, guards);
  };
  return emitter().branch(possible, taken, [&] { return compute(apply.operands[2], guards); });
}

Tile Evaluator::compute(const ir::Apply& apply, DType type, const Guards& guards) {
  std::vector<Tile> operands;
  for (std::size_t i = 0; i < apply.operands.size(); ++i) {
    Guards own = guards;
    if (apply.op == Operator::select && i > 0) {
      const Expr& condition = apply.operands[0];
      own.append_range(index_tests(i == 1 ? condition : ir::apply(Operator::bit_not, {condition})));
    }
    operands.push_back(visit(apply.operands[i], own));
  }
  return make_tile(points_, [&](int item) {
    kir::Values values;
    for (const Tile& operand : operands) values.push_back(operand[item]);
    const bool converts = apply.op == Operator::cast || apply.op == Operator::convert;
    return converts ? emitter().cast(type, values[0], apply.op) : emitter().apply(apply.op, std::move(values));
  });
}

Tile Evaluator::compute(const ir::Bind& bind, const Guards& guards) {
  // Indices trust the variable's range, which the value keeps only under its guards.
  const Expr low = ir::constant(DType::i64, bind.variable.range().low);
  const Expr high = ir::constant(DType::i64, bind.variable.range().high);
  const Expr clamped =
      ir::apply(Operator::min, {ir::apply(Operator::max, {ir::cast(DType::i64, bind.value), low}), high});
  return Evaluator(points_.with(bind.variable, visit(clamped, guards)), this).evaluate(bind.body, guards);
}

}  // namespace kiln::templates

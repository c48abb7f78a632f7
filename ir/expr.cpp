// The structure of expressions: their identity, and the ways to walk and rebuild them.

#include "ir/expr.h"

#include <algorithm>
#include <array>
#include <bit>
#include <iterator>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "ir/expr_node.h"
#include "ir/index_internals.h"
#include "support/error.h"
#include "support/overloaded.h"

namespace kiln::ir {
namespace {

using NodeKind = decltype(ExprNode::kind);

std::uint64_t bits_of(const Scalar& value) {
  return std::visit([](auto number) { return std::bit_cast<std::uint64_t>(number); }, value);
}

std::vector<Expr> children_of(const NodeKind& kind) {
  if (const auto* node = std::get_if<Apply>(&kind)) return node->operands;
  if (const auto* node = std::get_if<Bind>(&kind)) return {node->value, node->body};
  if (const auto* node = std::get_if<Reduce>(&kind)) return {node->condition, node->term};
  return {};
}

/// All that a node holds apart from its type and its children.
struct Label {
  std::uint64_t tag = 0;
  std::span<const Index> indices;
  std::span<const Variable> bound;
};

Label label_of(const NodeKind& kind) {
  return std::visit(
      Overloaded{
          [](const Constant& node) { return Label{bits_of(node.value)}; },
          [](const IndexValue& node) { return Label{0, {&node.index, 1}}; },
          [](const Test& node) { return Label{node.condition.is_equality() ? 1U : 0U, {&node.condition.index(), 1}}; },
          [](const Access& node) { return Label{static_cast<std::uint64_t>(node.tensor), node.subscripts}; },
          [](const Apply& node) { return Label{static_cast<std::uint64_t>(node.op)}; },
          [](const Bind& node) { return Label{0, {}, {&node.variable, 1}}; },
          [](const Reduce& node) {
            return Label{static_cast<std::uint64_t>(node.reducer), {&node.position, 1}, node.variables};
          },
      },
      kind);
}

bool same_label(const ExprNode& a, const ExprNode& b) {
  if (a.hash != b.hash || a.type != b.type || a.kind.index() != b.kind.index()) return false;
  const Label left = label_of(a.kind);
  const Label right = label_of(b.kind);
  return left.tag == right.tag && std::ranges::equal(left.indices, right.indices) &&
         std::ranges::equal(left.bound, right.bound);
}

bool same_node(const Expr& a, const Expr& b) { return &a.node() == &b.node(); }

using Replacements = std::unordered_map<Expr, Expr>;

std::vector<Expr> replaced_children(const Expr& expr, const Replacements& done) {
  std::vector<Expr> parts = children(expr);
  for (Expr& part : parts) part = done.at(part);
  return parts;
}

/// Whether replacing under this node would touch a variable that it binds, or bring one into its scope.
bool clashes(const Expr& expr, const Substitution& substitution) {
  return std::ranges::any_of(label_of(expr.node().kind).bound, [&](const Variable& bound) {
    return std::ranges::any_of(substitution,
                               [&](const auto& entry) { return entry.first == bound || entry.second.uses(bound); });
  });
}

/// A `Bind` or a `Reduce` with new variables of its own.
Expr renamed(const Expr& expr) {
  Substitution renaming;
  std::vector<Variable> fresh;
  for (const Variable& variable : label_of(expr.node().kind).bound) {
    renaming.emplace_back(variable, fresh.emplace_back(variable.fresh()));
  }
  if (const auto* node = expr.as<Bind>()) return bind(fresh[0], node->value, substitute(node->body, renaming));
  const Reduce& node = *expr.as<Reduce>();
  return reduce({node.reducer, fresh, substitute(node.condition, renaming), substitute(node.term, renaming),
                 node.position.substitute(renaming), node.name});
}

Expr substitute_in_node(const Expr& expr, const Substitution& substitution, const Replacements& done) {
  if (clashes(expr, substitution)) return substitute(renamed(expr), substitution);
  if (const auto* node = expr.as<IndexValue>()) return index_value(node->index.substitute(substitution));
  if (const auto* node = expr.as<Test>()) return test(node->condition.substitute(substitution));
  if (const auto* node = expr.as<Access>()) {
    std::vector<Index> subscripts = node->subscripts;
    for (Index& subscript : subscripts) subscript = subscript.substitute(substitution);
    return access(node->tensor, expr.type(), std::move(subscripts));
  }
  if (const auto* node = expr.as<Reduce>()) {
    return reduce({node->reducer, node->variables, done.at(node->condition), done.at(node->term),
                   node->position.substitute(substitution), node->name});
  }
  return with_children(expr, replaced_children(expr, done));
}

}  // namespace

Expr make_node(NodeKind kind, DType type) {
  const Label label = label_of(kind);
  std::size_t hash = mix_hash(mix_hash(kind.index(), static_cast<std::size_t>(type)), label.tag);
  std::vector<Variable> free;
  int depth = 1;
  for (const Index& index : label.indices) {
    hash = mix_hash(hash, index.hash());
    free.append_range(index.variables());
  }
  for (const Expr& child : children_of(kind)) {
    hash = mix_hash(hash, child.hash());
    free.append_range(child.free_variables());
    depth = std::max(depth, child.node().depth + 1);
  }
  for (const Variable& variable : label.bound) {
    hash = mix_hash(hash, variable.hash());
    std::erase(free, variable);
  }
  if (const auto* node = std::get_if<Bind>(&kind))
    free.append_range(node->value.free_variables());  // It is outside the scope.
  if (depth > kMaxDepth) {
    refuse("an expression chains more than {} operations; split it into several statements", kMaxDepth);
  }
  std::sort(free.begin(), free.end());
  free.erase(std::unique(free.begin(), free.end()), free.end());
  return Expr(std::make_shared<const ExprNode>(ExprNode{std::move(kind), type, hash, std::move(free), depth}));
}

bool Expr::uses(const Variable& variable) const {
  return std::binary_search(free_variables().begin(), free_variables().end(), variable);
}

bool Expr::uses_any(std::span<const Variable> variables) const {
  return std::ranges::any_of(variables, [&](const Variable& each) { return uses(each); });
}

bool Expr::operator==(const Expr& other) const {
  if (node_ == other.node_) return true;
  if (hash() != other.hash()) return false;
  using Pair = std::pair<const ExprNode*, const ExprNode*>;
  std::vector<Pair> pending{{node_.get(), other.node_.get()}};
  std::set<Pair> seen;
  while (!pending.empty()) {
    const auto [a, b] = pending.back();
    pending.pop_back();
    if (!same_label(*a, *b)) return false;
    const std::vector<Expr> left = children_of(a->kind);
    const std::vector<Expr> right = children_of(b->kind);
    for (std::size_t i = 0; i < left.size(); ++i) {
      const Pair pair{&left[i].node(), &right[i].node()};
      if (pair.first != pair.second && seen.insert(pair).second) pending.push_back(pair);
    }
  }
  return true;
}

std::vector<Expr> children(const Expr& expr) { return children_of(expr.node().kind); }

Expr with_children(const Expr& expr, std::vector<Expr> replacements) {
  if (std::ranges::equal(children(expr), replacements, same_node)) return expr;
  if (const auto* node = expr.as<Bind>()) return bind(node->variable, replacements[0], replacements[1]);
  if (const auto* node = expr.as<Reduce>()) {
    return reduce({node->reducer, node->variables, replacements[0], replacements[1], node->position, node->name});
  }
  const Operator op = expr.as<Apply>()->op;
  if (op == Operator::cast) return cast(expr.type(), replacements[0]);
  if (op == Operator::convert) return convert(expr.type(), replacements[0]);
  return ir::apply(op, std::move(replacements));
}

std::vector<Expr> post_order(std::span<const Expr> roots, const std::function<bool(const Expr&)>& enter) {
  struct Visit {
    Expr expr;
    bool leaving;
  };
  std::vector<Visit> pending;
  const auto schedule = [&](std::span<const Expr> exprs) {
    for (auto next = exprs.rbegin(); next != exprs.rend(); ++next) pending.push_back({*next, false});
  };
  std::vector<Expr> order;
  std::unordered_set<Expr> seen;
  schedule(roots);
  while (!pending.empty()) {
    const Visit visit = std::move(pending.back());
    pending.pop_back();
    if (visit.leaving) {
      order.push_back(visit.expr);
    } else if (seen.insert(visit.expr).second) {
      pending.push_back({visit.expr, true});
      if (enter(visit.expr)) schedule(children(visit.expr));
    }
  }
  return order;
}

std::vector<Expr> post_order(std::span<const Expr> roots) {
  return post_order(roots, [](const Expr&) { return true; });
}

std::vector<Variable> uniforms_of(const Expr& expr) {
  std::vector<Variable> uniforms;
  for (const Expr& node : post_order({&expr, 1})) {
    for (const Index& index : label_of(node.node().kind).indices) uniforms.append_range(uniforms_of(index));
  }
  return uniforms;
}

Expr rewrite(const Expr& expr, const std::function<Expr(const Expr&)>& change) {
  Replacements done;
  for (const Expr& node : post_order({&expr, 1})) {
    done.emplace(node, change(with_children(node, replaced_children(node, done))));
  }
  return done.at(expr);
}

Expr substitute(const Expr& expr, const Substitution& substitution) {
  const auto touched = [&](const Expr& node) {
    return std::ranges::any_of(substitution, [&](const auto& entry) { return node.uses(entry.first); });
  };
  if (!touched(expr)) return expr;
  const auto enter = [&](const Expr& node) { return touched(node) && !clashes(node, substitution); };
  Replacements done;
  for (const Expr& node : post_order({&expr, 1}, enter)) {
    done.emplace(node, touched(node) ? substitute_in_node(node, substitution, done) : node);
  }
  return done.at(expr);
}

std::optional<Index> as_index(const Expr& expr) {
  if (const auto* node = expr.as<IndexValue>()) return node->index;
  const auto* node = expr.as<Constant>();
  if (node == nullptr || expr.type() != DType::i64) return std::nullopt;
  return std::get<int64_t>(node->value);
}

std::vector<Expr> conjuncts(const Expr& condition) {
  const auto is_conjunction = [](const Expr& expr) {
    const auto* node = expr.as<Apply>();
    return node != nullptr && node->op == Operator::bit_and;
  };
  std::vector<Expr> parts = post_order({&condition, 1}, is_conjunction);
  std::erase_if(parts, is_conjunction);
  std::erase(parts, boolean(true));
  return parts;
}

Expr conjunction(const std::vector<Expr>& parts) {
  Expr all = boolean(true);
  for (const Expr& part : parts) all = ir::apply(Operator::bit_and, {all, part});
  return all;
}

std::optional<Operator> combiner_of(Reducer reducer) {
  constexpr std::array kCombiners = {Operator::add, Operator::multiply, Operator::max, Operator::min};
  const auto number = static_cast<std::size_t>(reducer);
  return number < kCombiners.size() ? std::optional(kCombiners[number]) : std::nullopt;
}

std::string name_of(const Reduce& reduce) {
  return reduce.name.empty() ? std::string(name_of(reduce.reducer)) : reduce.name;
}

std::string_view name_of(Reducer reducer) {
  constexpr std::array kNames = {"sum", "prod", "max", "min", "mean", "var", "argmax", "argmin", "sum_exp"};
  return kNames[static_cast<std::size_t>(reducer)];
}

}  // namespace kiln::ir

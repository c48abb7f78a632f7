#include "templates/flatten.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

namespace kiln::templates {
namespace {

using ir::Expr;
using ir::Index;
using ir::Variable;

/// An outer dimension of a tensor, and the one that it just spans.
using Dimensions = std::pair<std::size_t, std::size_t>;

struct Pair {
  Variable outer;
  Variable inner;
  Variable both{inner.name(), outer.size() * inner.size()};
};

/// Pairs of variables, and the dimensions that they subscript, which must all be merged if any is.
class Merger {
 public:
  Merger(const ir::Group& group, const ir::Program& program)
      : program_(program), nodes_(ir::post_order(values_of(group))), scopes_{group.domain} {
    for (const ir::Store& store : group.stores) accesses_.push_back({store.tensor, store.subscripts});
    for (const Expr& node : nodes_) {
      if (const auto* access = node.as<ir::Access>()) accesses_.push_back(*access);
      if (const auto* reduce = node.as<ir::Reduce>()) scopes_.push_back(reduce->variables);
    }
  }

  /// Whether there is anything to merge.
  bool find() {
    for (const ir::Access& access : accesses_) {
      const ir::SizedType& type = program_.tensors[access.tensor].type;
      for (std::size_t outer = 0; outer < type.shape.size(); ++outer) {
        for (std::size_t inner = 0; inner < type.shape.size(); ++inner) {
          pairs_.clear();
          tensors_.clear();
          if (!type.size(inner).as_constant() && add(access.tensor, {outer, inner})) return true;
        }
      }
    }
    return false;
  }

  void merge(ir::Group& group, ir::Program& program) const {
    for (const auto& [id, dimensions] : tensors_) {
      ir::SizedType& type = program.tensors[id].type;
      std::vector<Index> sizes = type.sizes();
      std::vector<Index> strides;
      for (std::size_t d = 0; d < sizes.size(); ++d) strides.push_back(type.stride(d));
      sizes[dimensions.second] = sizes[dimensions.second] * std::exchange(sizes[dimensions.first], 1);
      ir::SizedType flat(type.dtype, std::move(sizes), std::move(strides));
      flat.offset = type.offset;
      type = std::move(flat);
    }
    const ir::Substitution in_domain = merge_among(group.domain);
    for (ir::Store& store : group.stores) {
      for (Index& subscript : store.subscripts) subscript = subscript.substitute(in_domain);
      store.value = ir::rewrite(ir::substitute(store.value, in_domain), [&](const Expr& node) {
        if (node.as<ir::Reduce>() == nullptr) return node;
        ir::Reduce reduce = *node.as<ir::Reduce>();
        const ir::Substitution own = merge_among(reduce.variables);
        reduce.condition = ir::substitute(reduce.condition, own);
        reduce.term = ir::substitute(reduce.term, own);
        return ir::reduce(std::move(reduce));
      });
    }
  }

 private:
  bool add(ir::TensorId id, Dimensions dimensions) {
    if (const auto [known, is_new] = tensors_.emplace(id, dimensions); !is_new) return known->second == dimensions;
    const ir::SizedType& type = program_.tensors[id].type;
    const auto [outer, inner] = dimensions;
    return type.stride(outer) == type.stride(inner) * type.size(inner) &&
           std::ranges::all_of(accesses_, [&](const ir::Access& access) {
             if (access.tensor != id) return true;
             const std::optional<Variable> a = access.subscripts[dimensions.first].as_variable();
             const std::optional<Variable> b = access.subscripts[dimensions.second].as_variable();
             return a && b && a != b && a->size() == type.size(dimensions.first) &&
                    b->size() == type.size(dimensions.second) && add(Pair{*a, *b});
           });
  }

  bool add(const Pair& pair) {
    const auto is_member = [&](const Variable& variable) { return variable == pair.outer || variable == pair.inner; };
    for (const Pair& known : pairs_) {
      if (is_member(known.outer) || is_member(known.inner))
        return known.outer == pair.outer && known.inner == pair.inner;
    }
    pairs_.push_back(pair);
    const auto uses = [&](const Index& index) { return index.uses(pair.outer) || index.uses(pair.inner); };
    const auto counts_with = [&](const Expr& node) {
      if (const auto* reduce = node.as<ir::Reduce>()) return uses(reduce->position);
      return (node.as<ir::IndexValue>() || node.as<ir::Test>()) &&
             std::ranges::any_of(node.free_variables(), is_member);
    };
    const auto parts = [&](const std::vector<Variable>& scope) { return std::ranges::count_if(scope, is_member) == 1; };
    if (std::ranges::any_of(nodes_, counts_with) || std::ranges::any_of(scopes_, parts)) return false;
    return std::ranges::all_of(accesses_, [&](const ir::Access& access) {
      const std::vector<Index>& subscripts = access.subscripts;
      const auto place = [&](const Index& index) -> std::size_t {
        return std::ranges::find(subscripts, index) - subscripts.begin();
      };
      const auto users = std::ranges::count_if(subscripts, uses);
      const Dimensions dimensions{place(pair.outer), place(pair.inner)};
      return users == 0 || (users == 2 && std::max(dimensions.first, dimensions.second) < subscripts.size() &&
                            add(access.tensor, dimensions));
    });
  }

  /// Replaces the pairs among some variables, and gives those in terms of the new ones.
  ir::Substitution merge_among(std::vector<Variable>& variables) const {
    ir::Substitution merged;
    for (const auto& [outer, inner, both] : pairs_) {
      if (std::erase(variables, outer) == 0) continue;
      std::ranges::replace(variables, inner, both);
      merged.insert(merged.end(), {{outer, 0}, {inner, both}});
    }
    return merged;
  }

  const ir::Program& program_;
  std::vector<Expr> nodes_;
  std::vector<std::vector<Variable>> scopes_;  ///< The domain, and the variables of each reduction.
  std::vector<ir::Access> accesses_;           ///< Stores too.
  std::vector<Pair> pairs_;
  std::map<ir::TensorId, Dimensions> tensors_;
};

}  // namespace

void flatten_dynamic_axes(ir::Group& group, ir::Program& program) {
  Merger merger(group, program);
  if (!merger.find()) return;
  merger.merge(group, program);
  flatten_dynamic_axes(group, program);
}

}  // namespace kiln::templates

#pragma once

#include <unordered_map>
#include <unordered_set>

#include "templates/neighbours.h"
#include "templates/transfer.h"

namespace kiln::templates {

/// Computes any expression of Tensor IR at a thread's points. Every load tests for itself whatever the ranges of its
/// subscripts leave open, and gives 0 outside its tensor, so any expression can be computed at any point of the domain,
/// and the guards around it only serve to skip loads.
class Evaluator {
 public:
  explicit Evaluator(Points points) : points_(std::move(points)) {}

  const Points& points() const { return points_; }
  Emitter& emitter() const { return points_.emitter(); }
  /// The points that exist.
  Mask existing() const;

  /// An evaluator for `Points::nested`, which knows what this one does. It must not outlive this one.
  Evaluator nested(const ir::Layout& inner) const { return {points_.nested(inner), this}; }
  /// Gives a node its values, as a template does for the reductions that it computes itself.
  void define(const ir::Expr& expr, Tile tile) { known_.insert_or_assign(expr, std::move(tile)); }
  /// Reads a node's values from memory from now on, here and in nested evaluators.
  void keep(const ir::Expr& expr, const Region& region, const ir::Index& position) {
    kept_.insert_or_assign(expr, std::pair(region, position));
  }

  /// The values are right at the points that exist and meet `needed`, and harmless elsewhere.
  Tile evaluate(const ir::Expr& expr, const std::vector<ir::Condition>& needed = {});
  /// Computes all the values and then writes them, at the points that also meet `only`, which is in the layout's terms.
  void store(const std::vector<ir::Store>& stores, const std::vector<ir::Condition>& only = {});

 private:
  using Guards = std::vector<ir::Condition>;
  using Place = std::pair<Region, ir::Index>;

  Evaluator(Points points, const Evaluator* outer) : points_(std::move(points)), outer_(outer) {}

  std::optional<Tile> recall(const ir::Expr& expr) const;
  /// Where it is kept in memory, if it is.
  const Place* place_of(const ir::Expr& expr) const;
  Tile visit(const ir::Expr& expr, const Guards& guards);
  void load_together(const Neighbours& neighbours);
  Tile compute(const ir::Expr& expr, const Guards& guards);
  Tile compute(const ir::Access& access, const Guards& guards);
  Tile compute(const ir::Apply& apply, DType type, const Guards& guards);
  Tile compute_or_skip(const ir::Apply& apply, DType type, const Guards& guards);
  Tile compute(const ir::Bind& bind, const Guards& guards);

  Points points_;
  const Evaluator* outer_ = nullptr;
  std::unordered_map<ir::Expr, Tile> known_;
  std::unordered_map<ir::Expr, Place> kept_;
  std::unordered_set<ir::Expr> shared_;  ///< Nodes with several users, which are computed once and so without guards.
  std::unordered_map<ir::Expr, Neighbours> neighbours_;  ///< Of each read that has some.
};

/// The comparisons of indices among the conjuncts of a condition.
std::vector<ir::Condition> index_tests(const ir::Expr& condition);

/// Comparisons of indices that hold wherever the roots need `access`.
std::vector<ir::Condition> guards_of(const ir::Expr& access, std::span<const ir::Expr> roots);

}  // namespace kiln::templates

#pragma once

#include <unordered_map>
#include <vector>

#include "ir/layout.h"
#include "templates/emitter.h"

namespace kiln::templates {

/// One value for each item of a layout. A scalar stands for all the lanes of its item.
using Tile = std::vector<kir::Value>;

/// The points that one thread holds under a layout.
class Points {
 public:
  /// No access to memory will be wider than `vector_width` elements.
  Points(Emitter& emitter, ir::Layout layout, int vector_width);

  Emitter& emitter() const { return *emitter_; }
  const ir::Layout& layout() const { return layout_; }
  int items() const { return static_cast<int>(items_.size()); }
  int lanes() const { return layout_.lanes(); }
  int vector_width() const { return vector_width_; }

  /// An index of the space, in each item. It may still use the layout's lane.
  std::vector<ir::Index> at(const ir::Index& index) const { return in_items(index.substitute(layout_.coordinates)); }
  /// The same for an index in the terms of the layout's coordinates.
  std::vector<ir::Index> in_items(const ir::Index& index) const;
  /// An item's index in one of its lanes.
  ir::Index in_lane(const ir::Index& index, int lane) const;

  /// The same points, each combined with every point of `inner`, whose items vary fastest. One of the two has lanes.
  Points nested(const ir::Layout& inner) const;
  /// The same points, at which `variable` has the given values.
  Points with(const ir::Variable& variable, const Tile& values) const;

 private:
  Emitter* emitter_;
  ir::Layout layout_;
  int vector_width_;
  std::vector<ir::Substitution> items_;
};

/// Where some conditions all hold, among a thread's points.
class Mask {
 public:
  explicit Mask(const Points& points) : points_(points) {}

  /// Adds conditions on the indices of the space.
  Mask& where(const std::vector<ir::Condition>& conditions);
  /// Adds conditions in the terms of the layout's coordinates, as its bounds are.
  Mask& within(const std::vector<ir::Condition>& conditions);

  kir::Value item(int number) const;
  /// A scalar. Points that face the same tests get the same value.
  kir::Value element(int item, int lane) const;

 private:
  struct Clause {
    bool is_equality;
    std::vector<ir::Index> indices;  ///< For each item.
  };
  kir::Value test(const ir::Index& index, bool is_equality) const;
  template <class Test>
  kir::Value all_clauses(const Test& test) const;

  const Points& points_;
  std::vector<Clause> clauses_;
  mutable std::unordered_map<ir::Index, kir::Value> inequalities_;
};

}  // namespace kiln::templates

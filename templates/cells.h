#pragma once

#include "templates/anchor.h"

namespace kiln::templates {

/// Shapes the cell of an anchor, the points that one thread holds at a time, so that it needs few accesses to memory.
class Cells {
 public:
  /// Orders the axes as `lead` lies in memory, and gives lanes to its fastest: among the kept axes, or among all.
  /// Stride phases, a filter's taps and tiny fast axes go whole into the cell.
  Cells(const Anchor& anchor, const Target& target, const Touch& lead, int vector_width, bool lanes_may_reduce);

  /// Enlarges the cell, along the axis that saves most accesses each time, up to `patch` times the points it had.
  void grow(int patch);
  /// Makes the cell about `factor` times as long, from the fastest axis outwards. A CPU's loops are unrolled so.
  void lengthen(int factor);
  /// Puts last the taps along which the cell's vectors share their loads, so that those are soon done with.
  void order_taps();
  /// Whether a CPU that takes the cells in order writes a large output in long runs, which it can stream to memory.
  bool streams() const;
  /// Whether the tensors are likely to be more than a CPU's last cache holds.
  bool outgrows_caches() const;
  /// Starts the vectors at `lead`'s aligned addresses if they do not anyway, and says whether they then do.
  bool align();

  const std::vector<AxisTiling>& kept() const { return kept_; }
  const std::vector<AxisTiling>& reduced() const { return reduced_; }
  bool lanes_reduce() const { return lanes_reduce_; }
  /// Loads and stores for each point, by an estimate that counts a vector as one.
  double accesses() const;
  std::vector<double> accesses_by_touch() const;
  /// The elements that it reaches, for each point.
  double distinct_share(const Touch& touch) const;
  /// The points at which a value can differ, for each point.
  double varying_share(const ir::Expr& value) const;
  /// The points of the kept axes, and of all axes.
  int kept_points() const;
  int points() const;
  double padding() const;

 private:
  std::vector<AxisTiling*> all();
  bool is_reduced(const AxisTiling* tiled) const;
  bool is_piece_of_row(const std::vector<AxisTiling*>& fastest_first, const AxisTiling* tiled) const;
  void place_lanes(bool lanes_may_reduce);
  void hold_whole(AxisTiling& tiled);
  bool fits() const;
  /// What `align` would apply; nothing if no skew serves.
  std::optional<Skew> skew() const;
  /// The elements in the widest access that `touch` can have.
  int64_t widest(const Touch& touch, const ir::Substitution& corner) const;
  static double accesses(const Touch& touch, const ir::Substitution& cell, int64_t vector, bool with_family);
  /// The same, or its share of its family's if that is less.
  static double shared_accesses(const Touch& touch, const ir::Substitution& cell, int64_t vector);
  /// The points of a cell that no edge of an image cuts short.
  ir::Substitution middle_cell() const;

  const Survey& survey_;
  const Target& target_;
  const Touch& lead_;
  int vector_width_;
  std::vector<AxisTiling> kept_;
  std::vector<AxisTiling> reduced_;
  bool lanes_reduce_ = false;
  std::optional<ir::Variable> along_lanes_;
};

/// Points in cells for each point that exists.
double padding(const std::vector<AxisTiling>& axes);

/// The axis along which a large input lies, if that is not the last one, along which the output does.
std::optional<std::size_t> crossing_axis(const Survey& survey, const std::vector<AxisTiling>& axes);

/// The width at which the widest of the large tensors fills a vector.
int natural_vector_width(const Survey& survey, const Target& target);

}  // namespace kiln::templates

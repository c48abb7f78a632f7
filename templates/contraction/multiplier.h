#pragma once

#include <functional>
#include <map>
#include <tuple>
#include <unordered_map>

#include "templates/contraction/patch.h"

namespace kiln::templates::contraction {

/// Where the operands of one step lie in local memory.
struct Stage {
  kir::BufferId patches;
  kir::BufferId panels;
  ir::Index patch;  ///< Where each starts.
  ir::Index panel;
};

/// Holds a thread's share of a tile's sums, and adds steps to them on the tensor cores.
class Multiplier {
 public:
  /// `thread` counts within its team.
  Multiplier(kir::Builder& builder, const TileSpace& space, const Patch& patch, const ir::Index& thread);

  void clear();
  /// Adds the step whose tile starts at `corner`. `meanwhile` runs whenever the tensor cores are at work on one round
  /// and have finished those before it, with the number of that round, from 0, and the count of them.
  void add_step(const Stage& stage, const Corner& corner, const std::function<void(int, int)>& meanwhile);
  /// Whether `add_step` returns with its last round in flight. Rounds take two sets of registers in turn.
  bool runs_on() const { return tiling_.overlaps_rounds() && rounds_.size() % 2 == 0; }
  /// Comes after a job's last step.
  void finish();

  /// The sums that a thread has for each batch and slab.
  int64_t block_size() const { return block_size_; }
  kir::Value sum(int64_t batch, int64_t slab, int64_t element) const;
  /// The row and the column of that sum in the tile.
  kir::Place place_of_sum(const ir::Index& slab, const ir::Index& element) const;

 private:
  /// One atom's depth of one slice, for one slab.
  struct Product {
    int64_t slice;
    int64_t depth;
    int64_t slab;
    /// Where its left operand lies: the first depth and the first slab that spread its elements in the same way, and
    /// between them how far past theirs. Phases, taps and rows that make up for each other have the same.
    std::tuple<int64_t, int64_t, int64_t> left;
  };
  using Lefts = std::map<decltype(Product::left), std::vector<kir::Lane>>;
  /// Products that are issued together.
  using Round = std::vector<Product>;

  std::vector<Round> shared_rounds() const;
  std::vector<Round> chained_rounds() const;
  Product product(int64_t slice, int64_t depth, int64_t slab) const;

  Lefts fetch_lefts(const Round& round);
  void issue(const Round& round, const Lefts& lefts);
  void await_rounds(int later);
  void multiply(const kir::Address& sums, kir::Value left, const Product& product, int part, bool fresh);
  void for_blocks(kir::HardwareOp op, kir::BufferId sums);
  void settle(kir::BufferId sums);
  void add_partial_sums(const Round& round);
  kir::Address sums_of(const Product& product) const;
  kir::Address partial_sums_of(const Product& product) const;

  /// The lanes are joined only when they are used, since that waits for their loads.
  std::vector<kir::Lane> fetch_left(const Product& product);
  ir::Index unswizzled(const ir::Index& place);
  kir::Lane fetch_element(const ir::Index& place);
  kir::Value fetch_right(const ir::Index& panel, const ir::Index& column, int64_t depth);
  kir::Value load_matrices(kir::BufferId buffer, const ir::Index& place, int count, bool transposed);
  ir::Index row(const ir::Index& slab, const ir::Index& line) const;

  kir::Builder& builder_;
  const TileSpace& space_;
  const Tiling& tiling_;
  const kir::MultiplyAtom& atom_;
  const Patch& patch_;
  Fetch fetch_;
  ir::Index thread_;  ///< Within its unit.
  ir::Index first_row_;
  ir::Index first_column_;
  int64_t block_size_;
  kir::BufferId sums_;
  kir::BufferId partial_sums_ = 0;
  std::vector<Round> rounds_;  ///< Of one step.
  /// For each atom of a slice and for each slab: the first with its shape, and the distance of its first element.
  std::vector<std::pair<int64_t, int64_t>> depths_;
  std::vector<std::pair<int64_t, int64_t>> slabs_;

  // Of the step under way.
  Stage stage_{};
  ir::Index patch_start_;
  std::unordered_map<ir::Index, ir::Index> row_starts_;
  std::unordered_map<ir::Index, ir::Index> swizzled_;
  std::unordered_map<ir::Index, kir::Value> words_;
  std::unordered_map<ir::Index, kir::Value> rights_;
};

/// The parts in which tensor cores take an operand: itself or, for `f32`, the nearest `tf32` and perhaps the rest.
kir::Values split_into_parts(kir::Builder& builder, kir::Value value, int parts);

}  // namespace kiln::templates::contraction

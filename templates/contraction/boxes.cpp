#include "templates/contraction/boxes.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <span>

#include "templates/contraction/cost.h"
#include "templates/contraction/knobs.h"

namespace kiln::templates::contraction {
namespace {

constexpr int64_t kBatchCapacities[] = {1, 2, 4, 9, 16};
constexpr int64_t kRowCapacities[] = {32, 64, 96, 128, 192, 256, 288, 384, 576};
constexpr int64_t kColumnCapacities[] = {16, 32, 64, 96, 128, 192, 256};
constexpr int64_t kDepthCapacities[] = {16, 32, 64, 96, 128, 160, 224, 288, 448, 576};
constexpr std::span<const int64_t> kCapacities[] = {kBatchCapacities, kRowCapacities, kColumnCapacities,
                                                    kDepthCapacities};

// With the passes through local memory and the instructions that traffic also takes.
constexpr double kBytesReadInCycle = 28;
constexpr double kBytesWrittenInCycle = 23;

/// Finds the best box of one role, beside middling tiles for the others.
class BoxSearch {
 public:
  BoxSearch(const Gemm& gemm, Role role, const kir::MultiplyAtom& atom, const Knobs& fixed)
      : gemm_(gemm), atom_(atom), axes_(gemm.axes_of(role)), tiles_(middling_tiles(gemm)) {
    for (AxisId axis : axes_) {
      const auto knob = fixed.find(tile_knob(gemm, axis));
      fixed_.push_back(knob == fixed.end() ? std::nullopt : std::optional(knob->second));
    }
  }

  /// Nothing if no box is that small.
  std::optional<Box> best(int64_t capacity) {
    best_.reset();
    best_cost_ = std::numeric_limits<double>::infinity();
    visit(0, capacity);
    return best_;
  }

 private:
  static Tiles middling_tiles(const Gemm& gemm) {
    Tiles tiles(gemm.axes.size(), 1);
    for (Role role : {Role::row, Role::column, Role::depth}) {
      std::vector<AxisId> axes = gemm.axes_of(role);
      std::ranges::sort(axes, {}, [&](AxisId id) { return gemm.left.stride(id); });
      for (int64_t room = role == Role::depth ? 192 : 160; AxisId axis : axes) {
        if (gemm.axes[axis].indivisible) continue;
        tiles[axis] = std::min({gemm.axes[axis].extent(), room, axes.size() > 1 ? int64_t{32} : 128});
        tiles[axis] = std::clamp(tiles[axis], std::min(2 * gemm.axes[axis].halo + 1, gemm.axes[axis].extent()),
                                 gemm.axes[axis].extent());
        room = std::max<int64_t>(room / tiles[axis], 1);
      }
    }
    return tiles;
  }

  /// Sizes up to `room` that leave little or nothing over, or that keep vectors aligned.
  std::vector<int64_t> sizes(std::size_t level, int64_t room) const {
    const Axis& axis = gemm_.axes[axes_[level]];
    const int64_t most = std::min(room, axis.extent());
    if (most <= axis.halo) return {};
    const int64_t length = axis.extent() - axis.halo;
    const int64_t even = ceil_div(length, axis.count(most));
    // Long runs of the output that start inside a sector have all their stores straddle two.
    const int least = axis.output_stride == 1 && even > 64 && gemm_.output_alignment == kAlignment ? kAlignment : 4;
    std::vector<int64_t> found = {even < 16 || even == length ? even : 1, round_up(even, least),
                                  round_up(even, std::max(least, 8))};
    for (int64_t& size : found) size += axis.halo;
    for (int64_t size = axis.halo + 1; size <= most; ++size) {
      if (length % axis.advance(size) == 0 || (size & (size - 1)) == 0) found.push_back(size);
    }
    if (fixed_[level]) found = {*fixed_[level]};
    std::erase_if(found, [&](int64_t size) {
      const bool is_whole = size == axis.extent();
      return size <= axis.halo || size > most || (axis.is_tap && !is_whole) ||
             (axis.indivisible && size != 1 && !is_whole);
    });
    std::ranges::sort(found);
    found.erase(std::unique(found.begin(), found.end()), found.end());
    // The last axis has no reason to leave room.
    if (level + 1 == axes_.size() && found.size() > 3) found.erase(found.begin(), found.end() - 3);
    return found;
  }

  void visit(std::size_t level, int64_t room) {
    if (level == axes_.size()) return consider();
    for (int64_t size : sizes(level, room)) {
      tiles_[axes_[level]] = size;
      visit(level + 1, room / size);
    }
  }

  void consider() {
    const double estimate = cost();
    if (estimate >= best_cost_) return;
    best_cost_ = estimate;
    best_.emplace();
    for (AxisId axis : axes_) best_->push_back(tiles_[axis]);
  }

  /// The cycles of all the steps of all the tiles, were nothing to overlap.
  double cost() const {
    const int bytes = size_of(gemm_.type);
    const auto size = [&](Role role) { return gemm_.product(role, [&](AxisId axis) { return tiles_[axis]; }); };
    const auto count = [&](Role role) -> double {
      return gemm_.product(role, [&](AxisId axis) { return gemm_.axes[axis].count(tiles_[axis]); });
    };
    const double terms = 1.0 * size(Role::batch) * round_up(size(Role::row), atom_.rows) *
                         round_up(size(Role::column), kir::MultiplyAtom::kColumnBlock) *
                         round_up(size(Role::depth), atom_.depth);
    const auto reading = [&](const Operand& operand) {
      const int vector = patch_vector(operand, tiles_, operand.vector);
      return std::max(read_bytes(operand, tiles_, vector) / kBytesReadInCycle,
                      volume(operand, tiles_, vector) / vector / 8);
    };
    // A right operand that is read for many rows can be packed first, whatever the shape of its tiles.
    const bool packable = gemm_.extent(Role::row) >= 4096;
    const double right =
        packable ? 1.0 * size(Role::batch) * size(Role::column) * size(Role::depth) * bytes / 48 : reading(gemm_.right);
    const double step = terms * (bytes == 2 ? 1 : 6) / 2048 + reading(gemm_.left) + right + 200;
    return count(Role::batch) * count(Role::row) * count(Role::column) *
           (count(Role::depth) * step + written_bytes(gemm_, tiles_, bytes) / kBytesWrittenInCycle);
  }

  const Gemm& gemm_;
  const kir::MultiplyAtom& atom_;
  std::vector<AxisId> axes_;
  Tiles tiles_;
  std::vector<std::optional<int64_t>> fixed_;
  std::optional<Box> best_;
  double best_cost_ = 0;
};

}  // namespace

std::vector<Box> promising_boxes(const Gemm& gemm, Role role, const kir::MultiplyAtom& atom, const Knobs& fixed) {
  BoxSearch search(gemm, role, atom, fixed);
  std::vector<Box> boxes;
  for (int64_t capacity : kCapacities[static_cast<int>(role)]) {
    const std::optional<Box> box = search.best(capacity);
    if (box && !std::ranges::contains(boxes, *box)) boxes.push_back(*box);
  }
  return boxes;
}

}  // namespace kiln::templates::contraction

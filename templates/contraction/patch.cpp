#include "templates/contraction/patch.h"

#include <algorithm>
#include <array>
#include <limits>
#include <span>

namespace kiln::templates::contraction {
namespace {

using ir::Index;
using Point = std::vector<int64_t>;

/// How many passes local memory needs for accesses of `width` bytes at these addresses, in units of that width.
int passes(std::vector<int64_t> addresses, int width) {
  std::ranges::sort(addresses);
  addresses.erase(std::unique(addresses.begin(), addresses.end()), addresses.end());
  std::array<int, kBankBytes / 4> uses{};
  for (int64_t address : addresses) ++uses[floor_mod(address, kBankBytes / width)];
  return std::ranges::max(uses);
}

/// The passes that the sampled accesses take, counting only conflicts that the pitches chosen so far decide.
int conflicts(const std::vector<Point>& points, std::span<const int64_t> pitches, int bytes, int width) {
  const std::size_t together = kBankBytes / width;
  int total = 0;
  for (std::size_t start = 0; start < points.size(); start += together) {
    const auto outer = [&](std::size_t i) { return std::span(points[i]).subspan(pitches.size()); };
    std::vector<int64_t> addresses;
    for (std::size_t i = start; i < start + together; ++i) {
      if (!std::ranges::equal(outer(i), outer(start))) continue;
      int64_t place = 0;
      for (std::size_t d = 0; d < pitches.size(); ++d) place += points[i][d] * pitches[d];
      addresses.push_back(floor_div(place * bytes, width));
    }
    total += passes(std::move(addresses), width);
  }
  return total;
}

}  // namespace

Patch::Patch(const TileSpace& space)
    : space_(space), tiling_(space.tiling()), operand_(tiling_.gemm.left), fetch_(tiling_.fetch()) {
  for (std::size_t i = 0; i < operand_.dimensions.size(); ++i) {
    positions_.emplace_back(operand_.dimensions[i].variable.name(),
                            reach(operand_, i, tiling_.tiles, tiling_.left_vector));
  }
  choose_pitches();
}

Index Patch::origin(const Dimension& dimension, const Corner& corner) const {
  Index total;
  for (const Dimension::Member& member : dimension.members) {
    const int64_t tile = tiling_.tiles[member.axis];
    const ir::Variable& axis = tiling_.gemm.axes[member.axis].variable;
    total = total + member.span(tile).low;
    if (tile < member.extent) total = total + member.part.substitute({{axis, corner[member.axis]}});
  }
  return total;
}

Index Patch::distance_along(const Dimension& dimension, const ir::Substitution& offsets) const {
  Index total;
  for (const Dimension::Member& member : dimension.members) {
    const int64_t tile = tiling_.tiles[member.axis];
    const auto given = std::ranges::find(offsets, space_.offset(member.axis), &ir::Substitution::value_type::first);
    if (given == offsets.end() || tile == 1) continue;
    const ir::Variable& axis = tiling_.gemm.axes[member.axis].variable;
    total = total + member.part.substitute({{axis, given->second}}) - member.span(tile).low;
  }
  return total;
}

ir::Substitution Patch::coordinates(const Corner& corner) const {
  const int vector = tiling_.left_vector;
  ir::Substitution result;
  for (std::size_t i = 0; i < positions_.size(); ++i) {
    Index start = origin(operand_.dimensions[i], corner);
    if (i == 0) start = (start + operand_.misalignment) / vector * vector - operand_.misalignment;
    result.emplace_back(operand_.dimensions[i].variable, start + positions_[i]);
  }
  return result;
}

Index Patch::place() const {
  Index total;
  for (std::size_t i = 0; i < positions_.size(); ++i) total = total + Index(positions_[i]) * pitches_[i];
  return total;
}

Index Patch::first(const Corner& corner) const {
  return (origin(operand_.dimensions.front(), corner) + operand_.misalignment) % tiling_.left_vector;
}

Index Patch::distance(const ir::Substitution& offsets) const {
  Index total;
  for (std::size_t i = 0; i < positions_.size(); ++i) {
    total = total + distance_along(operand_.dimensions[i], offsets) * pitches_[i];
  }
  return total;
}

kir::Place Patch::fetch_place(const Index& thread, int number) const {
  const kir::MultiplyAtom& atom = *tiling_.atom;
  if (fetch_ == Fetch::elements) return atom.left_place(thread, number);
  const Index lane = thread % kir::kWarpSize;
  const kir::Place block =
      atom.left_place(thread / kir::kWarpSize * kir::kWarpSize, lane / 8 * (4 / size_of(atom.input)));
  if (fetch_ == Fetch::matrices) return {block.line + lane % 8, block.step};
  return {block.line, block.step + lane % 8};
}

/// The positions that the threads of a few warps read at once, warp after warp.
std::vector<Point> Patch::sample_fetches() const {
  constexpr int kWarps = 4;
  const ir::Variable lane("lane", kir::kWarpSize);
  const kir::Place place = fetch_place(lane, 0);
  std::vector<Point> points;
  for (int warp = 0; warp < kWarps; ++warp) {
    const ir::Substitution offsets = space_.offsets(Role::row, space_.row_at(place.line + 16 * warp)) +
                                     space_.offsets(Role::depth, place.step + tiling_.atom->depth * warp);
    std::vector<Index> distances;
    for (const Dimension& dimension : operand_.dimensions) distances.push_back(distance_along(dimension, offsets));
    for (int thread = 0; thread < kir::kWarpSize; ++thread) {
      Point& point = points.emplace_back();
      for (const Index& distance : distances) point.push_back(distance.substitute({{lane, thread}}).constant());
    }
  }
  return points;
}

/// Pads each dimension, from the innermost out and within the room that there is, so that fetches conflict least.
void Patch::choose_pitches() {
  const int bytes = size_of(tiling_.gemm.type);
  const int width = fetch_ == Fetch::elements ? std::max(4, bytes) : kChunkBytes;
  const std::vector<Point> points = sample_fetches();
  int64_t lines = 1;
  for (const ir::Variable& position : positions_) lines *= position.extent();
  pitches_ = {1};
  for (std::size_t i = 1; i < positions_.size(); ++i) {
    lines /= positions_[i - 1].extent();
    const int64_t dense = pitches_.back() * positions_[i - 1].extent();
    const int64_t most = std::min(dense + kBankBytes / bytes - 1, tiling_.patch_elements / lines);
    int64_t best = dense;
    int fewest = std::numeric_limits<int>::max();
    for (pitches_.push_back(dense); pitches_.back() <= most; pitches_.back() += tiling_.left_vector) {
      const int found = conflicts(points, pitches_, bytes, width);
      if (found >= fewest) continue;
      fewest = found;
      best = pitches_.back();
    }
    pitches_.back() = best;
  }
}

}  // namespace kiln::templates::contraction

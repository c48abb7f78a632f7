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
    : space_(space), tiling_(space.tiling()), operand_(tiling_.left()), fetch_(tiling_.fetch()) {
  for (std::size_t i = 0; i < operand_.dimensions.size(); ++i) {
    positions_.emplace_back(operand_.dimensions[i].variable.name(),
                            reach(operand_, i, tiling_.tiles, tiling_.left_vector));
  }
  tiling_.patch_is_box ? choose_box() : choose_pitches();
}

Index Patch::origin(const Dimension& dimension, const Corner& corner) const {
  Index total = dimension.trim.low;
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

std::vector<Index> Patch::box_corner(const Corner& corner) const {
  std::vector<Index> starts;
  for (const Dimension& dimension : operand_.dimensions) starts.push_back(origin(dimension, corner));
  if (operand_.skewed_address) return starts;
  const int vector = tiling_.left_vector;
  starts.front() = (starts.front() + operand_.misalignment) / vector * vector - operand_.misalignment;
  return starts;
}

ir::Substitution Patch::coordinates(const Corner& corner) const {
  ir::Substitution result;
  for (std::size_t i = 0; const Index& start : box_corner(corner)) {
    result.emplace_back(operand_.dimensions[i].variable, start + positions_[i]);
    ++i;
  }
  if (operand_.skewed_address) result.front().second = result.front().second - skew(corner, true);
  return result;
}

Index Patch::skew(const Corner& corner, bool of_line) const {
  ir::Substitution start;
  for (std::size_t i = 0; const Index& origin : box_corner(corner)) {
    start.emplace_back(operand_.dimensions[i].variable, origin + (of_line && i > 0 ? Index(positions_[i]) : 0));
    ++i;
  }
  return operand_.skewed_address.value().substitute(start) % tiling_.left_vector;
}

BoxCopy Patch::box_copy(Emitter& emitter) const {
  std::vector<BoxCopy::Side> sides;
  for (std::size_t i = 0; i < positions_.size(); ++i) sides.push_back({i, positions_[i].extent()});
  std::ranges::sort(sides, {},
                    [&](const BoxCopy::Side& side) { return std::pair(pitches_[side.dimension], side.length); });
  const Dimension& first = operand_.dimensions.front();
  const ir::Interval range = operand_.array.value().ranges.front();
  const int64_t length = positions_.front().extent();
  const bool cuts_evenly = first.position.as_variable() && tiling_.tiles[first.members.front().axis] == length &&
                           range.low == 0 && (range.high + 1) % length == 0;
  return {emitter,
          operand_,
          sides,
          {padding_, padding_ > 0 && cuts_evenly && sides.size() < kMostBoxDimensions},
          tiling_.patch_is_swizzled};
}

Index Patch::place(const Corner& corner) const {
  Index total = operand_.skewed_address ? skew(corner, false) - skew(corner, true) : 0;
  for (std::size_t i = 0; i < positions_.size(); ++i) total = total + Index(positions_[i]) * pitches_[i];
  return total;
}

Index Patch::first(const Corner& corner) const {
  Index start = operand_.skewed_address
                    ? skew(corner, false)
                    : (origin(operand_.dimensions.front(), corner) + operand_.misalignment) % tiling_.left_vector;
  for (std::size_t i = 0; i < pitches_.size(); ++i) start = start - operand_.dimensions[i].trim.low * pitches_[i];
  return start;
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

int Patch::fetch_bytes() const {
  return fetch_ == Fetch::elements ? std::max(4, size_of(tiling_.gemm.type)) : kChunkBytes;
}

/// Only the lines of a box can be padded, but any dimension can come second.
void Patch::choose_box() {
  const std::vector<Point> points = sample_fetches();
  int fewest = std::numeric_limits<int>::max();
  for (int64_t padding = 0; positions_.front().extent() + padding <= kLongestBox; padding += tiling_.left_vector) {
    for (std::size_t second = 0; second < positions_.size(); ++second) {
      std::vector<int64_t> pitches(positions_.size());
      int64_t elements = 1;
      const auto add = [&](std::size_t i) {
        if (pitches[i] == 0)
          pitches[i] = std::exchange(elements, elements * (positions_[i].extent() + (i == 0 ? padding : 0)));
      };
      add(0);
      add(second);
      for (std::size_t i = 1; i < positions_.size(); ++i) add(i);
      if (elements > tiling_.patch_elements || (padding > 0 && tiling_.patch_is_swizzled)) return;
      // Swizzling moves each line to other banks, as a chunk of padding would.
      std::vector<int64_t> apparent = pitches;
      for (int64_t& pitch : apparent) pitch += tiling_.patch_is_swizzled ? pitch / 8 : 0;
      const int found = conflicts(points, apparent, size_of(tiling_.gemm.type), fetch_bytes());
      if (found >= fewest) continue;
      fewest = found;
      pitches_ = std::move(pitches);
      padding_ = padding;
    }
  }
}

/// Pads each dimension, from the innermost out and within the room that there is, so that fetches conflict least.
void Patch::choose_pitches() {
  const int bytes = size_of(tiling_.gemm.type);
  const std::vector<Point> points = sample_fetches();
  int64_t lines = 1;
  for (const ir::Variable& position : positions_) lines *= position.extent();
  // Skewed lines lie as far from aligned addresses here as they do in the tensor, which takes room.
  const int64_t spare = operand_.skewed_address ? tiling_.left_vector - 1 : 0;
  pitches_ = {1};
  for (std::size_t i = 1; i < positions_.size(); ++i) {
    lines /= positions_[i - 1].extent();
    int64_t dense = pitches_.back() * positions_[i - 1].extent();
    if (operand_.skewed_address && positions_[i].extent() > 1) {
      dense += dense == positions_.front().extent() ? spare : 0;
      dense += floor_mod(operand_.dimensions[i].stride - dense, tiling_.left_vector);
    }
    const int64_t most = std::min(dense + kBankBytes / bytes - 1, tiling_.patch_elements / lines - spare);
    int64_t best = dense;
    int fewest = std::numeric_limits<int>::max();
    for (pitches_.push_back(dense); pitches_.back() <= most; pitches_.back() += tiling_.left_vector) {
      const int found = conflicts(points, pitches_, bytes, fetch_bytes());
      if (found >= fewest) continue;
      fewest = found;
      best = pitches_.back();
    }
    pitches_.back() = best;
  }
}

}  // namespace kiln::templates::contraction

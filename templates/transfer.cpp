#include "templates/transfer.h"

#include <algorithm>
#include <map>
#include <set>

namespace kiln::templates {

using ir::Index;
using kir::Value;

namespace {

struct Point {
  int item;
  int lane;
};

/// The points whose positions differ only by constants, by those constants.
struct Family {
  Index base;
  std::map<int64_t, std::vector<Point>> points;
};

/// One access to memory.
struct Chunk {
  kir::Address address;
  std::vector<std::vector<Point>> slots;  ///< For each element, the points that lie there.
  bool readable = false;                  ///< Whether all of it may be read as soon as one of its points may.
  int item = -1;                          ///< The item that it is, lane for lane, if there is one.

  int width() const { return static_cast<int>(slots.size()); }
};

/// Cuts the points of a tile into chunks.
class Cutter {
 public:
  /// A store gives its mask. A load may read elements that it does not need.
  Cutter(const Points& points, const Region& region, const Mask* written = nullptr)
      : points_(points), emitter_(points.emitter()), region_(region), written_(written) {
    const int element_bytes = size_of(emitter_.kernel().buffers[region.buffer].element);
    widest_ = std::clamp(emitter_.target().vector_bytes / element_bytes, 1, std::min(points.vector_width(), 16));
  }

  std::vector<Chunk> cut(const Index& position) && {
    const std::vector<Index> positions = points_.at(position);
    for (int item = 0; item < points_.items(); ++item) sort_item(item, positions[item]);
    for (const Family& family : families_) cut_family(family);
    return std::move(chunks_);
  }

 private:
  void sort_item(int item, const Index& position) {
    const ir::Variable& lane = points_.layout().lane;
    const std::optional<int64_t> stride = position.coefficient(lane);
    const Index first = points_.in_lane(position, 0);
    if (const Value looked_up = emitter_.address(region_.buffer, first).index;
        looked_up && emitter_.type(looked_up).lanes > 1) {
      return scatter(item, position);
    }
    if (emitter_.target().unaligned_vectors && stride == 1 && is_never_written(item, points_.lanes() - 1)) {
      // A tail of known length is stored in shorter vectors, since a masked store takes some processors tens of cycles.
      for (int i = 0; i < points_.lanes(); ++i) {
        if (!is_never_written(item, i)) family_of(first, item).points[first.constant() + i].push_back({item, i});
      }
    } else if (emitter_.target().unaligned_vectors && stride == 1) {
      Chunk chunk{.address = unaligned_address(first), .item = item};
      for (int i = 0; i < points_.lanes(); ++i) chunk.slots.push_back({{item, i}});
      chunks_.push_back(std::move(chunk));
    } else if (emitter_.target().unaligned_vectors && stride == 0 && is_load()) {
      // Such a processor broadcasts from memory for free, and from a register at a price.
      Chunk chunk{.address = emitter_.address(region_.buffer, first), .slots = {{}}, .readable = true};
      for (int i = 0; i < points_.lanes(); ++i) chunk.slots[0].push_back({item, i});
      chunks_.push_back(std::move(chunk));
    } else if (stride && emitter_.target().unaligned_vectors && std::abs(*stride) >= widest_) {
      // Each lane's own run is cut alike, which leaves squares to transpose.
      for (int i = 0; i < points_.lanes(); ++i)
        family_of(first, i).points[first.constant() + i * *stride].push_back({item, i});
    } else if (stride) {
      Family& family = family_of(first);
      for (int i = 0; i < points_.lanes(); ++i) family.points[first.constant() + i * *stride].push_back({item, i});
    } else {
      for (int i = 0; i < points_.lanes(); ++i) {
        const Index own = points_.in_lane(position, i);
        family_of(own).points[own.constant()].push_back({item, i});
      }
    }
  }

  bool is_load() const { return written_ == nullptr; }
  bool is_never_written(int item, int lane) const {
    return !is_load() && emitter_.is_false(written_->element(item, lane));
  }

  /// Where vectors may lie anywhere, alignment still decides whether a store can be streamed.
  kir::Address unaligned_address(const Index& position) const {
    const int aligned = kAlignment / size_of(emitter_.kernel().buffers[region_.buffer].element);
    const bool is_aligned = !is_load() && (position + region_.offset) % aligned == 0;
    return emitter_.address(region_.buffer, position, is_aligned ? aligned : 1);
  }

  /// Positions that were read from data have nothing in common.
  void scatter(int item, const Index& position) {
    const kir::Address addresses = emitter_.address(region_.buffer, position);
    for (int lane = 0; lane < points_.lanes(); ++lane) {
      Chunk chunk{.address = addresses, .slots = {{{item, lane}}}, .readable = true};
      chunk.address.index = emitter_.lane(addresses.index, lane);
      chunks_.push_back(std::move(chunk));
    }
  }

  /// Points with different `branch`es are cut apart.
  Family& family_of(const Index& position, int branch = 0) {
    const Index base = position - position.constant();
    const auto [found, is_new] = family_numbers_.try_emplace(base + branch, families_.size());
    if (is_new) families_.push_back({.base = base});
    return families_[found->second];
  }

  void cut_family(const Family& family) {
    int width = widest_;
    std::optional<int64_t> origin;
    if (!emitter_.target().unaligned_vectors) {
      while (!((family.base + region_.offset) % width).as_constant()) width /= 2;
      origin = -((family.base + region_.offset) % width).constant();
    }
    for (auto next = family.points.begin(); next != family.points.end();) {
      const int64_t start =
          origin ? next->first - floor_mod(next->first - *origin, width) : free_start(family, next->first, width);
      cut_block(family, start, width);
      next = family.points.lower_bound(start + width);
    }
  }

  /// Where vectors may lie anywhere, the last one of a run steps back into the one before, to be whole.
  static int64_t free_start(const Family& family, int64_t first, int width) {
    const auto end = family.points.lower_bound(first + width);
    const int64_t start = std::prev(end)->first + 1 - width;
    return std::distance(family.points.lower_bound(start), end) == width ? start : first;
  }

  /// Halves an aligned block until an access to it wastes nothing, or is a load that needs both halves.
  void cut_block(const Family& family, int64_t start, int width) {
    const auto first = family.points.lower_bound(start);
    const auto end = family.points.lower_bound(start + width);
    const auto used = std::distance(first, end);
    if (used == 0) return;
    const int half = width / 2;
    const bool straddles = first->first < start + half && std::prev(end)->first >= start + half;
    if (used < width && !(is_load() && straddles)) {
      cut_block(family, start, half);
      cut_block(family, start + half, half);
      return;
    }
    const bool aligned = !emitter_.target().unaligned_vectors;
    const Index position = family.base + start;
    const auto on_boundary = [&](int64_t place) { return floor_mod(place + region_.offset, width) == 0; };
    Chunk chunk{.address = aligned ? emitter_.address(region_.buffer, position, width) : unaligned_address(position)};
    chunk.slots.resize(width);
    for (auto slot = first; slot != end; ++slot) chunk.slots[slot->first - start] = slot->second;
    chunk.readable = (aligned && on_boundary(region_.span.low) && on_boundary(region_.span.high + 1)) ||
                     region_.span.contains({position.range().low, position.range().high + width - 1});
    chunks_.push_back(std::move(chunk));
  }

  const Points& points_;
  Emitter& emitter_;
  const Region& region_;
  const Mask* written_;
  int widest_ = 1;
  std::vector<Family> families_;
  std::unordered_map<Index, std::size_t> family_numbers_;
  std::vector<Chunk> chunks_;
};

Value any_of(Emitter& emitter, const std::set<Value>& values) {
  Value any = emitter.boolean(false);
  for (const Value value : values) any = emitter.apply(ir::Operator::bit_or, {any, value});
  return any;
}

/// For each element of a chunk, whether a point needs it; or one scalar for all of them, if `whole`.
Value chunk_mask(Emitter& emitter, const Chunk& chunk, const Mask& mask, bool whole) {
  if (chunk.item >= 0) return mask.item(chunk.item);
  std::set<Value> needs;
  std::vector<kir::Lane> lanes;
  for (const std::vector<Point>& slot : chunk.slots) {
    for (const Point point : slot) needs.insert(mask.element(point.item, point.lane));
    if (whole) continue;
    lanes.push_back({any_of(emitter, needs)});
    needs.clear();
  }
  return whole ? any_of(emitter, needs) : emitter.pick(std::move(lanes));
}

/// Asks for what lies `distance` elements past each cache line of vectors.
void prefetch(Emitter& emitter, const std::vector<Chunk>& chunks, int64_t distance, int element_bytes,
              std::span<const Mask> guards = {}) {
  const int64_t line = (emitter.target().is_simt() ? 2 : 1) * kCacheLineBytes / element_bytes;
  std::vector<kir::Address> asked;
  for (const Chunk& chunk : chunks) {
    kir::Address address = chunk.address;
    address.displacement += distance;
    const auto is_near = [&](const kir::Address& other) {
      return other.index == address.index && std::abs(other.displacement - address.displacement) < line;
    };
    if ((chunk.width() == 1 && distance != 0) || std::ranges::any_of(asked, is_near)) continue;
    Value wanted = emitter.boolean(true);
    for (const Mask& guard : guards)
      wanted = emitter.apply(ir::Operator::bit_and, {wanted, chunk_mask(emitter, chunk, guard, true)});
    emitter.emit(kir::Call{kir::Builtin::prefetch, emitter.is_true(wanted) ? kir::Values{} : kir::Values{wanted},
                           asked.emplace_back(address)});
  }
}

}  // namespace

Tile load(const Points& points, const Region& region, const Index& position, const Mask& mask, Fill fill) {
  Emitter& emitter = points.emitter();
  const kir::Buffer buffer = emitter.kernel().buffers[region.buffer];
  std::vector<std::vector<kir::Lane>> items(points.items(), std::vector<kir::Lane>(points.lanes()));
  const std::vector<Chunk> chunks = Cutter(points, region).cut(position);
  if (region.lookahead != 0) prefetch(emitter, chunks, region.lookahead, size_of(buffer.element));
  for (const Chunk& chunk : chunks) {
    const Value needed = chunk_mask(emitter, chunk, mask, chunk.readable);
    const Value value = emitter.named(buffer.name, emitter.load(chunk.address, chunk.width(), needed));
    for (int slot = 0; slot < chunk.width(); ++slot) {
      for (const Point point : chunk.slots[slot]) {
        kir::Lane& lane = items[point.item][point.lane] = {value, slot};
        if (fill == Fill::anything || chunk.item >= 0) continue;
        const Value exists = mask.element(point.item, point.lane);
        if (exists == emitter.lane(needed, slot)) continue;
        lane = {emitter.select(exists, emitter.lane(value, slot), emitter.constant(buffer.element, 0))};
      }
    }
  }
  Tile tile;
  tile.reserve(items.size());
  for (std::vector<kir::Lane>& lanes : items) tile.push_back(emitter.pick(std::move(lanes)));
  return tile;
}

void store(const Points& points, const Region& region, const Index& position, const Mask& mask, const Tile& tile) {
  Emitter& emitter = points.emitter();
  for (const Chunk& chunk : Cutter(points, region, &mask).cut(position)) {
    std::vector<kir::Lane> lanes;
    for (const std::vector<Point>& slot : chunk.slots) {
      // Of the points at one address, the mask lets at most one through.
      Value value = emitter.lane(tile[slot.front().item], slot.front().lane);
      for (const Point other : std::span(slot).subspan(1)) {
        value = emitter.select(mask.element(other.item, other.lane), emitter.lane(tile[other.item], other.lane), value);
      }
      lanes.push_back({value});
    }
    const Value value = emitter.broadcast(emitter.pick(std::move(lanes)), chunk.width());
    emitter.store(chunk.address, value, chunk_mask(emitter, chunk, mask, false));
  }
}

void prefetch(const Points& points, const Region& region, const Index& position,
              std::span<const ir::Condition> guards) {
  Emitter& emitter = points.emitter();
  std::vector<Mask> masks;
  for (const ir::Condition& guard : guards) masks.emplace_back(points).where({guard});
  prefetch(emitter, Cutter(points, region).cut(position), 0, size_of(emitter.kernel().buffers[region.buffer].element),
           masks);
}

void prefetch(const Points& points, const ir::Access& access) {
  const ir::SizedType& type = points.emitter().problem().program.tensors[access.tensor].type;
  const Index place = position(type, access.subscripts);
  const auto is_placed = [&](const ir::Variable& variable) {
    return std::ranges::contains(points.layout().coordinates, variable, &ir::Substitution::value_type::first);
  };
  if (is_worth_prefetching(type) && std::ranges::all_of(place.variables(), is_placed))
    prefetch(points, points.emitter().tensor(access.tensor), place);
}

}  // namespace kiln::templates

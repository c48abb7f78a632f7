// The diagonal template: sums of products that share a channel and have no columns, as the filter gradient of a
// depthwise convolution does. Tensor cores multiply each of 8 channels by all 8, and only the diagonal is kept. That
// wastes seven products in eight, and is still several times as fast as the processor's own arithmetic.

#include <algorithm>
#include <array>
#include <iterator>
#include <map>
#include <numeric>

#include "templates/candidates.h"
#include "templates/contraction/knobs.h"
#include "templates/contraction/split_sum.h"
#include "templates/contraction/sweep.h"
#include "templates/evaluator.h"
#include "templates/schedule.h"
#include "templates/templates.h"

namespace kiln::templates {
namespace contraction::diagonal {
namespace {

using ir::Condition;
using ir::Index;
using ir::Variable;
using kir::Hardware;
using kir::HardwareOp;
using kir::Value;

/// The channels of one warp, which fill 16 bytes.
constexpr int kChannels = kir::MultiplyAtom::kColumnBlock;
constexpr int kDepth = 16;
/// With fewer taps, plain arithmetic keeps up with memory. With more, their sums do not fit in registers.
constexpr int64_t kFewestTaps = 16;
constexpr int64_t kMostTaps = 81;

/// A product of this structure. Its rows are the taps, and its only batch axis is the channel.
struct Shape {
  Gemm gemm;
  const kir::MultiplyAtom* atom;
  AxisId channel;
  std::vector<AxisId> depth;   ///< As they lie in memory, the fastest first.
  std::vector<Variable> taps;  ///< The fastest last.

  /// Terms come in runs along the first depth axis, and the runs in lines along the second.
  int64_t lines() const { return depth.size() > 1 ? gemm.axes[depth[1]].extent() : 1; }
};

bool lies_along(const Operand& operand, AxisId channel) {
  const auto is_even = [](const Dimension& dimension) {
    return std::ranges::all_of(dimension.members, [](const auto& member) { return member.step.has_value(); });
  };
  const auto has_channel = [&](const Dimension& dimension) {
    return std::ranges::contains(dimension.members, channel, &Dimension::Member::axis);
  };
  return operand.value.as<ir::Access>() && operand.vector == kChannels && operand.misalignment == 0 &&
         has_channel(operand.dimensions.front()) && operand.dimensions.front().members.size() == 1 &&
         std::ranges::all_of(operand.dimensions, is_even);
}

std::optional<Shape> find_shape(const Problem& problem) {
  const auto is_dynamic = [](const ir::Tensor& tensor) { return tensor.type.is_dynamic(); };
  if (problem.target.generation == 0 || std::ranges::any_of(problem.program.tensors, is_dynamic)) return std::nullopt;
  std::optional<Gemm> gemm = as_gemm(problem, {});
  if (!gemm || size_of(gemm->type) != 2) return std::nullopt;
  const kir::MultiplyAtom* atom = find_atom(problem.target, gemm->type, false);
  const std::vector<AxisId> batch = gemm->axes_of(Role::batch);
  const int64_t taps = gemm->extent(Role::row);
  if (atom == nullptr || batch.size() != 1 || gemm->extent(Role::column) > 1 || taps < kFewestTaps ||
      taps > kMostTaps || gemm->axes_of(Role::depth).empty() || !lies_along(gemm->left, batch[0]) ||
      !lies_along(gemm->right, batch[0]))
    return std::nullopt;

  Shape shape{*gemm, atom, batch[0], gemm->axes_of(Role::depth)};
  std::ranges::sort(shape.depth, {}, [&](AxisId axis) { return std::pair(gemm->right.stride(axis), axis); });
  std::vector<AxisId> rows = gemm->axes_of(Role::row);
  std::ranges::sort(rows, {}, [&](AxisId axis) { return std::pair(-gemm->left.stride(axis), axis); });
  for (const AxisId axis : rows) shape.taps.push_back(gemm->axes[axis].variable);
  return 2 * gemm->axes[shape.depth[0]].extent() + 2 >= kDepth ? std::optional(std::move(shape)) : std::nullopt;
}

/// What a work-group multiplies at a time: a warp for each 8 channels, all the taps, and `lines` times 16 terms.
/// Those lie in one run, or in two that are half the tile apart.
struct Tiles {
  Tiles(const Shape& shape, const Knobs& knobs)
      : run(knob(knobs, "tile")), lines(knob(knobs, "patch")), sizes(shape.gemm.axes.size(), 1) {
    for (const AxisId tap : shape.gemm.axes_of(Role::row)) sizes[tap] = shape.gemm.axes[tap].extent();
    sizes[shape.channel] = int64_t{knob(knobs, "threads")} / kir::kWarpSize * kChannels;
    sizes[shape.depth[0]] = run;
    if (shape.depth.size() > 1) sizes[shape.depth[1]] = lines * kDepth / run;
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
      counts.push_back(ceil_div(shape.gemm.axes[axis].extent(), sizes[axis]));
      offsets.emplace_back(shape.gemm.axes[axis].variable, Variable("offset", sizes[axis]));
    }
    in_sum = shape.gemm.product(Role::depth, [&](AxisId axis) { return counts[axis]; });
  }

  int run;
  int lines;
  std::vector<int64_t> sizes;  ///< For each axis.
  std::vector<int64_t> counts;
  ir::Substitution offsets;  ///< Each axis as a variable that runs through one tile.
  int64_t in_sum = 1;
};

/// All that a tile needs of one operand, in local memory.
class Box {
 public:
  Box(const Operand& operand, const Tiles& tiles) : operand_(operand) {
    for (const Dimension& dimension : operand.dimensions) {
      const ir::Interval span = dimension.position.substitute(tiles.offsets).range();
      const Variable& side = sides_.emplace_back(dimension.variable.name(), span.high - span.low + 1);
      lows_.push_back(span.low);
      side_place_ = side_place_ + Index(side) * elements_;
      axis_place_ = axis_place_ + (dimension.position - span.low) * elements_;
      // Terms that lie an odd number of vectors apart fall into different banks.
      elements_ *= sides_.size() == 1 ? side.extent() | kChannels : side.extent();
    }
  }

  int64_t elements() const { return elements_; }
  /// Where an element lies, by the axes' offsets in the tile.
  Index place(const ir::Substitution& offsets) const { return axis_place_.substitute(offsets); }

  /// Starts to fill the box at `start` with the tile whose axes begin at `corner`.
  void copy(Emitter& emitter, kir::BufferId buffer, const Index& start, const ir::Substitution& corner) const {
    const Points points(emitter, shared_out(emitter, corner), kChannels);
    const ir::Access& access = *operand_.value.as<ir::Access>();
    const kir::BufferId source = emitter.tensor(access.tensor).buffer;
    const std::vector<Index> from =
        points.at(position(emitter.problem().program.tensors[access.tensor].type, access.subscripts));
    const std::vector<Index> to = points.at(side_place_);
    const Mask wanted = Mask(points).within(points.layout().bounds);
    const Mask valid = Mask(points).where(operand_.conditions);
    for (int item = 0; item < points.items(); ++item) {
      emitter.emit(Hardware{HardwareOp::copy_async,
                            {emitter.address(buffer, start + points.in_lane(to[item], 0)),
                             emitter.address(source, points.in_lane(from[item], 0))},
                            {wanted.element(item, 0), valid.element(item, 0)},
                            {.count = kChannels}});
    }
  }

 private:
  ir::Layout shared_out(Emitter& emitter, const ir::Substitution& corner) const {
    ir::Layout layout = sweep(sides_, kChannels, {emitter.thread_id(), emitter.kernel().grid.threads});
    for (std::size_t d = 0; d < sides_.size(); ++d) {
      const Dimension& dimension = operand_.dimensions[d];
      const Index coordinate =
          dimension.position.substitute(corner) + lows_[d] + Index(sides_[d]).substitute(layout.coordinates);
      layout.coordinates.emplace_back(dimension.variable, coordinate);
    }
    return layout;
  }

  const Operand& operand_;
  std::vector<Variable> sides_;  ///< For each dimension, a position in the box.
  std::vector<int64_t> lows_;    ///< Where that starts, past the tile's corner.
  int64_t elements_ = 1;
  Index side_place_;  ///< In terms of the sides.
  Index axis_place_;  ///< In terms of the axes.
};

/// The two taps that share an atom's rows, as items of a layout over the taps. Those of one line go together, so that
/// the lines of a filter all ask for the same left operands.
std::vector<std::pair<int, int>> pair_taps(const ir::Layout& taps) {
  const auto width = static_cast<int>(taps.registers.back().extent());
  std::vector<int> order(taps.items());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int tap) { return std::pair(tap % width >= width / 2 * 2, tap); });
  std::vector<std::pair<int, int>> pairs;
  for (std::size_t i = 0; i < order.size(); i += 2)
    pairs.emplace_back(order[i], order[std::min(i + 1, order.size() - 1)]);
  return pairs;
}

/// How many work-groups fit on a processor.
int64_t resident_groups(const Target& target, const Shape& shape, int threads, int64_t local_bytes) {
  constexpr int64_t kWorkingRegisters = 64;
  const int64_t registers = round_up(2 * shape.gemm.extent(Role::row) + kWorkingRegisters, 8);
  return std::min(
      {target.local_bytes / (local_bytes + kReservedLocalBytes), kRegisterFile / (registers * threads), int64_t{16}});
}

class Kernel {
 public:
  Kernel(const Problem& problem, const Memory& memory, const Shape& shape, const Knobs& knobs)
      : shape_(shape),
        tiles_(shape, knobs),
        parts_(knob(knobs, "parts")),
        stages_(knob(knobs, "stages")),
        emitter_(problem, memory,
                 {.groups = parts_ * tiles_.counts[shape.channel], .threads = knob(knobs, "threads")}) {}

  /// `split` is the variable by which the stores tell the parts apart.
  kir::Kernel write(const Variable& split) && {
    const auto sums = static_cast<int>(emitter_.kernel().buffers[sums_].elements);
    emitter_.emit(Hardware{HardwareOp::clear, {emitter_.address(sums_, 0)}, {}, {.count = sums}});
    const int64_t trips = ceil_div(tiles_.in_sum, parts_);
    if (stages_ > 1) fetch(0);
    emitter_.repeat("trip", trips, {}, [&](const Index& trip, const kir::Values&) {
      if (stages_ == 1) fetch(trip);
      emitter_.emit(Hardware{HardwareOp::await_copies});
      emitter_.barrier();
      if (stages_ > 1) emitter_.when(emitter_.test(Condition::less(trip + 1, trips)), [&] { fetch(trip + 1); });
      multiply(start_of(trip));
      if (stages_ == 1) emitter_.barrier();
      return kir::Values{};
    });
    store_diagonals(split);
    kir::Kernel& kernel = emitter_.kernel();
    const int64_t local_bytes = kernel.buffers[boxes_].elements * size_of(shape_.gemm.type);
    kernel.resident_groups =
        static_cast<int>(resident_groups(emitter_.target(), shape_, kernel.grid.threads, local_bytes));
    return std::move(emitter_).finish();
  }

 private:
  const Variable& variable(AxisId axis) const { return shape_.gemm.axes[axis].variable; }
  Index part() const { return emitter_.group_id() / tiles_.counts[shape_.channel]; }
  Index first_channel() const {
    return emitter_.group_id() % tiles_.counts[shape_.channel] * tiles_.sizes[shape_.channel];
  }
  Index start_of(const Index& trip) const { return trip % stages_ * (left_.elements() + right_.elements()); }

  /// The parts take the tiles in turn, so that those which overlap are read at about the same time. One past the last
  /// holds zeros.
  void fetch(const Index& trip) {
    ir::Substitution corner = {{variable(shape_.channel), first_channel()}};
    for (const Variable& tap : shape_.taps) corner.emplace_back(tap, 0);
    Index rest = trip * parts_ + part();
    for (const AxisId axis : shape_.depth) {
      const int64_t count = tiles_.counts[axis];
      corner.emplace_back(variable(axis), (axis == shape_.depth.back() ? rest : rest % count) * tiles_.sizes[axis]);
      rest = rest / count;
    }
    left_.copy(emitter_, boxes_, start_of(trip), corner);
    right_.copy(emitter_, boxes_, start_of(trip) + left_.elements(), corner);
    emitter_.emit(Hardware{HardwareOp::commit_copies});
  }

  /// The axes' offsets for the warp's channels of one term of a line.
  ir::Substitution term_at(int64_t line, const Index& step, ir::Substitution tap = {}) const {
    const std::array offsets = {step % tiles_.run, step / tiles_.run * tiles_.lines + line};
    tap.emplace_back(variable(shape_.channel), warp_ * kChannels);
    for (std::size_t d = 0; d < shape_.depth.size(); ++d)
      tap.emplace_back(variable(shape_.depth[d]), d < offsets.size() ? offsets[d] : 0);
    return tap;
  }

  Value load_matrices(const Index& place, int count) {
    return emitter_.emit(Hardware{HardwareOp::load_matrices,
                                  {emitter_.address(boxes_, place, kChannels)},
                                  {},
                                  {.count = count, .transposed = true}},
                         {{shape_.gemm.type, 2 * count}});
  }

  /// Each left operand is loaded once, for all the lines and taps that meet it.
  void multiply(const Index& start) {
    struct Product {
      int pair;
      int64_t line;
    };
    const int64_t lines = tiles_.lines;
    const auto distance = [&](int64_t line, int tap) {
      return left_.place(term_at(line, 0, taps_.item(tap))).constant();
    };
    std::map<std::pair<int64_t, int64_t>, std::vector<Product>> by_operand;
    for (int64_t line = 0; line < lines; ++line) {
      for (int pair = 0; pair < std::ssize(pairs_); ++pair)
        by_operand[{distance(line, pairs_[pair].first), distance(line, pairs_[pair].second)}].push_back({pair, line});
    }

    const Index along = left_.place(term_at(0, lane_ / 16 * 8 + lane_ % 8, taps_.item(0))) - distance(0, 0);
    kir::Values rights(lines);
    for (const auto& [halves, products] : by_operand) {
      const Value left =
          load_matrices(start + along + halves.first + lane_ / 8 % 2 * (halves.second - halves.first), 4);
      for (const auto [pair, line] : products) {
        if (!rights[line])
          rights[line] = load_matrices(start + left_.elements() + right_.place(term_at(line, lane_ % kDepth)), 2);
        emitter_.emit(Hardware{HardwareOp::multiply,
                               {emitter_.address(sums_, int64_t{pair} * shape_.atom->sum_elements())},
                               {left, rights[line]},
                               {.atom = shape_.atom}});
      }
    }
  }

  /// A thread's sums are two neighbouring columns of one row for each tap.
  void store_diagonals(const Variable& split) {
    const kir::Place own = shape_.atom->sum_place(lane_, 0);
    const Value is_second = emitter_.test(Condition::zero(own.line % 2 - 1));
    Tile sums(taps_.items());
    for (int pair = 0; pair < std::ssize(pairs_); ++pair) {
      const auto diagonal = [&](int half) {
        const int first = pair * shape_.atom->sum_elements() + 2 * half;
        return emitter_.select(is_second, emitter_.load(emitter_.address(sums_, first + 1)),
                               emitter_.load(emitter_.address(sums_, first)));
      };
      sums[pairs_[pair].second] = diagonal(1);
      sums[pairs_[pair].first] = diagonal(0);
    }
    const Index channel = first_channel() + warp_ * kChannels + own.line;
    ir::Layout layout = taps_;
    layout.coordinates = {{split, part()}};
    for (const auto& [original, index] : shape_.gemm.domain)
      layout.coordinates.emplace_back(original, index.substitute({{variable(shape_.channel), channel}}));
    layout.bounds = {Condition::less(channel, variable(shape_.channel).extent())};
    emitter_.when(emitter_.test(Condition::zero(own.line / 2 * 2 - own.step)), [&] {
      Evaluator results({emitter_, layout, 1});
      results.define(shape_.gemm.sum, sums);
      results.store(emitter_.problem().group.stores);
    });
  }

  const Shape& shape_;
  Tiles tiles_;
  int64_t parts_;
  int stages_;
  Emitter emitter_;
  Index warp_ = emitter_.thread_id() / kir::kWarpSize;
  Index lane_ = emitter_.thread_id() % kir::kWarpSize;
  ir::Layout taps_{.registers = shape_.taps};
  std::vector<std::pair<int, int>> pairs_ = pair_taps(taps_);
  Box left_{shape_.gemm.left, tiles_};
  Box right_{shape_.gemm.right, tiles_};
  kir::BufferId boxes_ = emitter_.add_buffer(
      {"boxes", shape_.gemm.type, kir::Space::local, stages_ * (left_.elements() + right_.elements())});
  kir::BufferId sums_ =
      emitter_.add_buffer({"sums", DType::f32, kir::Space::thread, std::ssize(pairs_) * shape_.atom->sum_elements()});
};

bool matches(const Problem& problem) { return find_shape(problem).has_value(); }

/// Completes the settings with the parts that fill the device once.
void propose(Candidates& candidates, const Target& target, const Shape& shape, Knobs knobs) {
  // Tensor cores truncate as they add, so no sum may grow long.
  constexpr int64_t kMostLines = 1024;
  constexpr int64_t kMostLinesInTile = 32;
  constexpr int64_t kThreadsThatHideLatency = 384;
  const int threads = knob(knobs, "threads");
  const int lines = knob(knobs, "patch");
  const int stages = knob(knobs, "stages");
  if (threads % kir::kWarpSize != 0 || stages > 2 || lines > std::min(kMostLinesInTile, shape.lines())) return;
  if (const int run = knob(knobs, "tile"); run != kDepth && (2 * run != kDepth || shape.lines() == 1)) return;
  const Tiles tiles(shape, knobs);
  const int64_t bytes = 2 * (Box(shape.gemm.left, tiles).elements() + Box(shape.gemm.right, tiles).elements());
  const int64_t resident = resident_groups(target, shape, threads, stages * bytes);
  if (resident == 0) return;
  const int64_t slices = tiles.counts[shape.channel];
  const int64_t filling = std::max(resident * target.processors / slices, ceil_div(tiles.in_sum * lines, kMostLines));
  for (const int wanted : candidates.values("parts", {static_cast<int>(std::clamp<int64_t>(filling, 1, 1 << 20))})) {
    const int64_t trips = ceil_div(tiles.in_sum, wanted);
    const int64_t parts = knobs["parts"] = ceil_div(tiles.in_sum, trips);
    const auto copied = static_cast<double>(bytes * trips * ceil_div(parts * slices, target.processors));
    // Copies pass through the first cache, which is what local memory leaves.
    const double crowding = 4 * resident * stages * bytes > 3 * target.local_bytes ? 1.4 : 1;
    const double waiting = 1 + 0.3 / static_cast<double>(resident * stages * stages);
    const auto at_once = static_cast<double>(std::min<int64_t>(resident * threads, kThreadsThatHideLatency));
    // A warp's channels fill only half a sector of memory.
    const double warps = threads / double{kir::kWarpSize};
    candidates.add(knobs, copied * (1 + 1 / (warps * warps)) * crowding * waiting *
                              distance(at_once, kThreadsThatHideLatency, 0.5));
  }
}

std::vector<Knobs> search(const Problem& problem, const Knobs& fixed) {
  const Shape shape = find_shape(problem).value();
  Candidates candidates(fixed, problem.target);
  for (const int tile : candidates.values("tile", {kDepth, kDepth / 2})) {
    const int64_t lines = ceil_div(shape.lines() * tile, kDepth);
    const auto at_most = [&](int64_t most) { return static_cast<int>(ceil_div(lines, ceil_div(lines, most))); };
    for (const int threads : candidates.threads({128, 64, 32, 256, 384})) {
      for (const int patch : candidates.values("patch", {at_most(16), at_most(8), at_most(4)})) {
        for (const int stages : candidates.values("stages", {1, 2}))
          propose(candidates, problem.target, shape,
                  {{"threads", threads}, {"tile", tile}, {"patch", patch}, {"stages", stages}});
      }
    }
  }
  return std::move(candidates).best_first();
}

Steps lower(const Problem& problem, const Knobs& knobs, Memory& memory) {
  const Shape shape = find_shape(problem).value();
  const Variable split("split", knob(knobs, "parts"));
  if (split.extent() == 1) return {Kernel(problem, memory, shape, knobs).write(split)};

  std::vector<AxisId> order = shape.gemm.axes_of(Role::row);
  order.insert(order.begin(), shape.channel);
  const SplitSum halves(problem, shape.gemm, order, split, memory);
  const Problem first{halves.program, halves.first, problem.target};
  Steps steps = {Kernel(first, memory, shape, knobs).write(split)};
  std::ranges::move(default_steps({halves.program, halves.second, problem.target}, {.knobs = {{"parts", 1}}}, memory),
                    std::back_inserter(steps));
  return steps;
}

}  // namespace
}  // namespace contraction::diagonal

const Template kDiagonal = {"diagonal", contraction::diagonal::matches, contraction::diagonal::search,
                            contraction::diagonal::lower};

}  // namespace kiln::templates

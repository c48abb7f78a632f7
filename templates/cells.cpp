#include "templates/cells.h"

#include <algorithm>
#include <bit>
#include <tuple>
#include <utility>

#include "templates/emitter.h"

namespace kiln::templates {

using ir::Index;
using ir::Variable;

namespace {

constexpr int64_t kLongestUnrolledPeriod = 8;
constexpr int64_t kMostTaps = 11;
/// An axis no longer than this is held whole by a thread, unless vectors divide it.
constexpr int64_t kTinyExtent = 7;
/// Bounds the size of the code, and so the time to compile it.
constexpr int kMostPointsOnGpu = 1536;
constexpr int kMostItemsInCell = 512;
constexpr int kMostItemsOnCpu = 224;
/// A skew gives every row two edges, which a CPU must have enough cells between to pay for.
constexpr int64_t kShortestSkewedOnCpu = 256;
/// A larger cell must save this share of the accesses to be worth its registers.
constexpr double kLeastSaving = 0.08;

int points_of(const std::vector<AxisTiling>& axes) {
  int points = 1;
  for (const AxisTiling& tiled : axes) points *= tiled.cell_size();
  return points;
}

/// The next larger patch: about twice the size, and a divisor of a short axis.
int next_patch(const AxisTiling& tiled) {
  const int64_t vectors = ceil_div(tiled.axis.extent, int64_t{tiled.phases} * tiled.lanes);
  for (const int patch : {2 * tiled.patch, 2 * tiled.patch - 1, 3 * tiled.patch / 2, 3 * tiled.patch}) {
    if (patch > tiled.patch && vectors % patch == 0) return patch;
  }
  return static_cast<int>(std::min<int64_t>(int64_t{2} * tiled.patch, vectors));
}

/// The bytes to which a GPU aligns the runs of its threads in a row of this many: a sector or a line of memory, which
/// it is slow to write in part, unless that would lengthen the row much.
int run_alignment(int64_t row_bytes, int vector_bytes) {
  constexpr int kSectorBytes = 32;
  constexpr int kLineBytes = 128;
  return row_bytes >= 128 * kLineBytes ? kLineBytes : row_bytes >= 12 * kSectorBytes ? kSectorBytes : vector_bytes;
}

}  // namespace

std::optional<std::size_t> crossing_axis(const Survey& survey, const std::vector<AxisTiling>& axes) {
  for (const Touch& touch : survey.large_touches()) {
    const auto stride = [&](std::size_t a) { return axes[a].cells() > 1 ? touch.stride(axes[a].axis.variable()) : 0; };
    std::optional<std::size_t> fastest;
    std::optional<std::size_t> last;
    for (std::size_t a = 0; a < axes.size(); ++a) {
      if (stride(a) == 0) continue;
      if (!fastest || stride(a) < stride(*fastest)) fastest = a;
      last = a;
    }
    if (fastest != last) return fastest;
  }
  return std::nullopt;
}

int natural_vector_width(const Survey& survey, const Target& target) {
  // A CPU's vectors are also those that it computes in.
  int widest = target.is_simt() ? 1 : size_of(DType::f32);
  for (const Touch& touch : survey.large_touches()) widest = std::max(widest, size_of(touch.type->dtype));
  return std::clamp(target.vector_bytes / widest, 1, 16);
}

Cells::Cells(const Anchor& anchor, const Target& target, const Touch& lead, int vector_width, bool lanes_may_reduce)
    : survey_(anchor.survey), target_(target), lead_(lead), vector_width_(vector_width) {
  for (Axis& axis : survey_.axes(anchor.kept, lead)) kept_.push_back({std::move(axis)});
  for (Axis& axis : survey_.axes(anchor.reduced, lead)) reduced_.push_back({std::move(axis)});
  const std::vector<AxisTiling*> axes = all();
  for (auto tiled = axes.rbegin(); tiled != axes.rend(); ++tiled) {
    const int64_t period = std::min(survey_.period((*tiled)->axis), (*tiled)->axis.extent);
    if (period <= kLongestUnrolledPeriod && period * points() <= 32) (*tiled)->phases = static_cast<int>(period);
  }
  place_lanes(lanes_may_reduce);
  if (anchor.spreads()) return;
  // Taps are on the side that the threads do not spread over.
  std::vector<AxisTiling>& taps = lanes_may_reduce ? kept_ : reduced_;
  for (auto tiled = taps.rbegin(); tiled != taps.rend(); ++tiled) {
    const bool interpolates = !lanes_may_reduce && tiled->axis.extent == 2 && survey_.gathers() > 0;
    if (interpolates || (tiled->axis.extent <= kMostTaps && survey_.slides(tiled->axis))) hold_whole(*tiled);
  }
}

std::vector<AxisTiling*> Cells::all() {
  std::vector<AxisTiling*> axes;
  for (AxisTiling& tiled : reduced_) axes.push_back(&tiled);
  for (AxisTiling& tiled : kept_) axes.push_back(&tiled);
  return axes;
}

int Cells::kept_points() const { return points_of(kept_); }
int Cells::points() const { return points_of(kept_) * points_of(reduced_); }

bool Cells::fits() const {
  const int lanes = Tiling{kept_}.lanes() * Tiling{reduced_}.lanes();
  if (!target_.is_simt()) {
    const int registers = target_.register_bytes / target_.vector_bytes;
    return points() <= kMostItemsOnCpu * lanes && Tiling{kept_}.items() <= registers * 3 / 4;
  }
  return points() <= std::min(kMostItemsInCell * lanes, kMostPointsOnGpu) &&
         kept_points() * size_of(DType::f32) <= std::max(target_.register_bytes / 2, 256);
}

void Cells::hold_whole(AxisTiling& tiled) {
  const int before = tiled.patch;
  tiled.patch = static_cast<int>(ceil_div(tiled.axis.extent, int64_t{tiled.phases} * tiled.lanes));
  if (!fits()) tiled.patch = before;
}

/// Whether the fastest axis is a short piece of each row, which has another's beside it and its own next far away, as
/// the channels of a group have in channels-last data. A GPU's neighbouring threads must then take neighbouring rows.
bool Cells::is_piece_of_row(const std::vector<AxisTiling*>& fastest_first, const AxisTiling* tiled) const {
  constexpr int64_t kLongestPiece = 32;
  return target_.is_simt() && tiled == fastest_first.front() && tiled->axis.extent <= kLongestPiece &&
         fastest_first.size() > 2 && is_reduced(tiled) && !is_reduced(fastest_first[1]) && is_reduced(fastest_first[2]);
}

bool Cells::is_reduced(const AxisTiling* tiled) const {
  return std::ranges::any_of(reduced_, [&](const AxisTiling& other) { return &other == tiled; });
}

void Cells::place_lanes(bool lanes_may_reduce) {
  std::vector<AxisTiling*> axes = all();
  if (!lanes_may_reduce) axes.erase(axes.begin(), axes.begin() + std::ssize(reduced_));
  std::erase_if(axes, [&](const AxisTiling* tiled) { return !lead_.position.uses(tiled->axis.variable()); });
  std::ranges::sort(axes, {}, [&](const AxisTiling* tiled) {
    return std::tuple(lead_.stride(tiled->axis.variable()), -tiled->axis.extent, tiled->axis.variable());
  });
  int run = 1;  // The consecutive elements that the cell has without lanes.
  for (AxisTiling* tiled : axes) {
    const int64_t extent = tiled->axis.extent;
    const bool tiny = extent <= kTinyExtent && (extent % vector_width_ != 0 || extent < 4);
    if ((tiny && tiled != axes.back() && run * extent <= 2 * kTinyExtent) || is_piece_of_row(axes, tiled)) {
      hold_whole(*tiled);
      run *= tiled->cell_size();
      continue;
    }
    run *= tiled->phases;
    const int wanted = target_.is_simt() ? vector_width_ / std::min(run & -run, vector_width_) : vector_width_;
    tiled->lanes = static_cast<int>(
        std::min<std::uint64_t>(wanted, std::bit_ceil<std::uint64_t>(ceil_div(extent, tiled->phases))));
    along_lanes_ = tiled->axis.variable();
    lanes_reduce_ = is_reduced(tiled);
    return;
  }
}

void Cells::grow(int patch) {
  const int64_t limit = int64_t{points()} * patch;
  while (true) {
    AxisTiling* best = nullptr;
    double least = accesses() * padding() * (1 - kLeastSaving);
    for (AxisTiling* tiled : all()) {
      const int before = std::exchange(tiled->patch, next_patch(*tiled));
      // On a GPU, a second vector in a row pushes the neighbouring thread's apart.
      const double spacing = target_.is_simt() && tiled->axis.variable() == along_lanes_ ? 1.1 : 1;
      const double cost = points() <= limit && fits() ? accesses() * padding() * spacing : least;
      tiled->patch = before;
      if (cost < least) std::tie(best, least) = std::pair(tiled, cost);
    }
    if (best == nullptr) return;
    best->patch = next_patch(*best);
  }
}

void Cells::lengthen(int factor) {
  std::vector<AxisTiling>& axes = lanes_reduce_ ? reduced_ : kept_;
  for (auto tiled = axes.rbegin(); tiled != axes.rend() && factor > 1; ++tiled) {
    const int64_t cells = tiled->cells();
    const auto longer = static_cast<int>(ceil_div(cells, ceil_div(cells, factor)));
    tiled->patch *= longer;
    factor = longer == cells ? factor / longer : 1;
  }
}

void Cells::order_taps() {
  const auto shares_loads = [&](const AxisTiling& tap) {
    return tap.cells() == 1 && std::ranges::any_of(kept_, [&](const AxisTiling& tiled) {
             return tiled.lanes == 1 && tiled.patch * tiled.phases > 1 && survey_.slide_together(tap.axis, tiled.axis);
           });
  };
  std::vector<AxisTiling> last;
  std::ranges::copy_if(reduced_, std::back_inserter(last), shares_loads);
  std::erase_if(reduced_, shares_loads);
  reduced_.append_range(last);
}

bool Cells::streams() const {
  constexpr double kShortestRunBytes = 1024;
  const Touch& output = survey_.largest_store();
  if (target_.is_simt() || output.bytes < kLeastStreamedBytes) return false;
  const std::vector<AxisTiling>& axes = lanes_reduce_ ? reduced_ : kept_;
  double run = 1;
  for (auto tiled = axes.rbegin(); tiled != axes.rend() && output.stride(tiled->axis.variable()) == run; ++tiled)
    run *= static_cast<double>(tiled->axis.extent);
  const auto moves_output = [&](const AxisTiling& tiled) { return output.position.uses(tiled.axis.variable()); };
  const bool walks_across = !lanes_reduce_ && std::ranges::any_of(reduced_, moves_output);
  // The processor gathers only a few unfinished lines at a time.
  const int rows = axes.empty() ? 1 : Tiling{axes}.items() / (axes.back().phases * axes.back().patch);
  const bool has_few_runs = rows <= 2 || axes.back().cells() == 1;
  return !walks_across && has_few_runs && run * size_of(output.type->dtype) >= kShortestRunBytes;
}

bool Cells::outgrows_caches() const {
  constexpr double kLastCacheBytes = 40 << 20;
  double bytes = 0;
  for (const Touch& touch : survey_.touches()) bytes += touch.bytes;
  return bytes > kLastCacheBytes;
}

double padding(const std::vector<AxisTiling>& axes) {
  double ratio = 1;
  for (const AxisTiling& tiled : axes)
    ratio *= static_cast<double>(tiled.cells() * tiled.cell_size()) / static_cast<double>(tiled.axis.extent);
  return ratio;
}

double Cells::padding() const { return templates::padding(kept_) * templates::padding(reduced_); }

double Cells::accesses() const {
  const std::vector<double> each = accesses_by_touch();
  return std::ranges::fold_left(each, 0.0, std::plus());
}

ir::Substitution Cells::middle_cell() const {
  ir::Substitution cell;
  for (const auto* axes : {&kept_, &reduced_}) {
    for (const AxisTiling& tiled : *axes) {
      for (const Variable& merged : tiled.axis.variables) cell.emplace_back(merged, 0);
      cell.back().second = Index(Variable("cell", tiled.cell_size())) + tiled.cells() / 2 * tiled.cell_size();
    }
  }
  return cell;
}

double Cells::distinct_share(const Touch& touch) const { return shared_accesses(touch, middle_cell(), 1) / points(); }

double Cells::varying_share(const ir::Expr& value) const {
  double share = 1;
  for (const auto* axes : {&kept_, &reduced_}) {
    for (const AxisTiling& tiled : *axes) share /= value.uses(tiled.axis.variable()) ? 1 : tiled.cell_size();
  }
  return share;
}

double Cells::shared_accesses(const Touch& touch, const ir::Substitution& cell, int64_t vector) {
  const double alone = accesses(touch, cell, vector, false);
  return touch.family > 1 ? std::min(alone, accesses(touch, cell, vector, true) / touch.family) : alone;
}

std::vector<double> Cells::accesses_by_touch() const {
  const ir::Substitution cell = middle_cell();
  ir::Substitution corner;  // The first point of any cell.
  const Index shift = target_.is_simt() ? skew().value_or(Skew{}).amount() : 0;
  for (const auto* axes : {&kept_, &reduced_}) {
    for (const AxisTiling& tiled : *axes) {
      for (const Variable& merged : tiled.axis.variables) corner.emplace_back(merged, 0);
      if (tiled.cells() > 1) corner.back().second = Index(tiled.axis.variable()) * tiled.cell_size();
      if (tiled.axis.variable() == along_lanes_) corner.back().second = corner.back().second - shift;
    }
  }
  std::vector<double> each;
  for (const Touch& touch : survey_.touches()) {
    // What no reduced axis moves is touched once for all the cells of a row.
    const auto moves = [&](const AxisTiling& tiled) { return touch.position.uses(tiled.axis.variable()); };
    const double cells = std::ranges::any_of(reduced_, moves) ? 1 : static_cast<double>(Tiling{reduced_}.cells());
    each.push_back(shared_accesses(touch, cell, widest(touch, corner)) / cells / points());
  }
  return each;
}

int64_t Cells::widest(const Touch& touch, const ir::Substitution& corner) const {
  const bool in_vectors = target_.is_simt() || (along_lanes_ && touch.position.uses(*along_lanes_));
  int64_t width = std::clamp(target_.vector_bytes / size_of(touch.type->dtype), 1, in_vectors ? vector_width_ : 1);
  if (target_.unaligned_vectors) return width;
  const Index start = touch.position.substitute(corner);
  while (!(start % width).as_constant()) width /= 2;
  return width;
}

double Cells::accesses(const Touch& touch, const ir::Substitution& cell, int64_t vector, bool with_family) {
  std::vector<std::pair<int64_t, int64_t>> spans;  // The stride of each dimension, and how much of it the cell covers.
  for (std::size_t d = 0; d < touch.subscripts.size(); ++d) {
    const Index subscript = typical(touch.subscripts[d]).substitute(cell);
    const int64_t spread = with_family ? touch.spread[d] : 0;
    int64_t combinations = std::min<int64_t>(spread + 1, touch.family);
    for (const Variable& variable : subscript.variables()) combinations *= variable.extent();
    const int64_t width = subscript.range().high - subscript.range().low + 1 + spread;
    const int64_t stride = std::abs(touch.type->strides[d]);
    if (width > 1 && stride > 0)
      spans.emplace_back(stride, stride == 1 && width <= 2 * combinations ? width : std::min(width, combinations));
  }
  std::ranges::sort(spans);
  double elements = 1;
  int64_t run = 1;
  for (const auto& [stride, span] : spans) {
    elements *= static_cast<double>(span);
    if (stride == run) run *= span;
  }
  return elements / static_cast<double>(std::min(run, vector));
}

std::optional<Skew> Cells::skew() const {
  if ((target_.unaligned_vectors && !streams()) || !along_lanes_ || lead_.position.coefficient(*along_lanes_) != 1)
    return Skew{};
  ir::Substitution starts = {{*along_lanes_, 0}};
  const AxisTiling* vector = nullptr;
  std::vector<Variable> inner;  // Those that vary while a cell's place along the lanes is fixed.
  for (const auto* axes : {&kept_, &reduced_}) {
    for (const AxisTiling& tiled : *axes) {
      for (const Variable& merged : tiled.axis.variables) {
        if (merged != tiled.axis.variable()) starts.emplace_back(merged, 0);
      }
      if (tiled.axis.variable() == along_lanes_) vector = &tiled;
      if (tiled.cell_size() > 1 || (axes == &reduced_ && !lanes_reduce_)) inner.push_back(tiled.axis.variable());
    }
  }
  const int run = vector->lanes * vector->phases;
  const int size = size_of(lead_.type->dtype);
  // A CPU is slow to write a line that is streamed in part.
  const int width =
      target_.is_simt() ? std::min(run & -run, std::max(target_.vector_bytes / size, 1)) : kCacheLineBytes / size;
  Skew skew{lead_.position.substitute(starts) + lead_.type->offset, width};
  if (skew.amount() == 0 || (target_.unaligned_vectors && vector->axis.extent < kShortestSkewedOnCpu)) return Skew{};
  if (target_.is_simt() && lanes_reduce_ && skew.alignment * size == target_.vector_bytes)
    skew.alignment = run_alignment(vector->axis.extent * size, target_.vector_bytes) / size;
  // A skew that differs within the cell would pull its rows apart, and one on phases would mix them.
  const auto is_used = [&](const Variable& variable) { return skew.amount().uses(variable); };
  return vector->phases > 1 || std::ranges::any_of(inner, is_used) ? std::nullopt : std::optional(skew);
}

bool Cells::align() {
  const std::optional<Skew> wanted = skew();
  for (AxisTiling* tiled : all()) {
    if (tiled->axis.variable() == along_lanes_) tiled->skew = wanted.value_or(Skew{});
  }
  return wanted.has_value();
}

}  // namespace kiln::templates

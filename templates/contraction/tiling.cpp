#include "templates/contraction/tiling.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "templates/contraction/box_copy.h"

namespace kiln::templates::contraction {
namespace {

/// The axis that the right operand's vectors run along, if it has any.
std::optional<AxisId> vector_axis(const Operand& right) {
  return right.vector > 1 ? std::optional(right.dimensions.front().members.front().axis) : std::nullopt;
}

/// The most elements by which a tile's first dimension can start past an aligned vector.
int64_t worst_misalignment(const Operand& operand, const Tiles& tiles, int vector) {
  if (operand.skewed_address) return vector - 1;
  int64_t start = operand.misalignment + operand.dimensions.front().trim.low;
  int64_t granule = vector;
  for (const Dimension::Member& member : operand.dimensions.front().members) {
    const int64_t tile = tiles[member.axis];
    start += member.span(tile).low;
    if (tile < member.extent) granule = std::gcd(granule, member.step.value_or(1) * (tile - member.halo));
  }
  return vector - granule + floor_mod(start, granule);
}

/// The least pitch from `length` up that is an odd multiple of `granule`, so that neighbouring lines use other banks.
int64_t odd_pitch(int64_t length, int64_t granule) { return (ceil_div(length, granule) | 1) * granule; }

}  // namespace

ir::Index Panel::position(const ir::Index& column, const ir::Index& depth) const {
  const ir::Index& along = transposed ? column : depth;
  return along / piece * piece_pitch + along % piece + (transposed ? depth : column) * line_pitch;
}

int64_t reach(const Operand& operand, std::size_t dimension, const Tiles& tiles, int vector) {
  int64_t length = 1 - operand.dimensions[dimension].trim.low - operand.dimensions[dimension].trim.high;
  for (const Dimension::Member& member : operand.dimensions[dimension].members) {
    const ir::Interval span = member.span(tiles[member.axis]);
    length += span.high - span.low;
  }
  return dimension == 0 ? round_up(length + worst_misalignment(operand, tiles, vector), vector) : length;
}

double volume(const Operand& operand, const Tiles& tiles, int vector) {
  double elements = 1;
  for (std::size_t i = 0; i < operand.dimensions.size(); ++i) elements *= reach(operand, i, tiles, vector);
  return elements;
}

int patch_vector(const Operand& operand, const Tiles& tiles, int limit) {
  int vector = std::min(operand.vector, limit);
  const int narrowest = std::max(1, 4 / size_of(operand.value.type()));
  while (vector > narrowest && 2 * reach(operand, 0, tiles, vector) > 3 * reach(operand, 0, tiles, 1)) vector /= 2;
  return vector;
}

Tiling::Tiling(const Problem& problem, const Gemm& product, Settings settings)
    : Settings(std::move(settings)), gemm(product), target(problem.target) {
  result_type = problem.group.stores.front().value.type();
  for (Role role : {Role::batch, Role::row, Role::column, Role::depth})
    counts_[static_cast<int>(role)] = gemm.product(role, [&](AxisId id) { return count(id); });
  products = gemm.type == DType::f32 && !problem.allow_tf32 ? 3 : 1;
  row_units = threads / atom->threads / column_units;
  slabs = ceil_div(size(Role::row), int64_t{atom->rows} * row_units);
  batches = size(Role::batch);
  rows = slabs * atom->rows * row_units;
  columns = round_up(size(Role::column), int64_t{kir::MultiplyAtom::kColumnBlock} * column_units);
  cut_slices();
  size_patch();
  size_panel();
  swizzle_patch();
  split(splits);
  use_tray(tray_holds);
}

void Tiling::split(int parts) {
  splits = parts;
  steps = ceil_div(count(Role::depth), splits);
}

void Tiling::use_tray(TrayHolds holds) {
  tray_holds = holds;
  tray_bytes = has_tray() ? tray().elements * size_of(written()) : 0;
}

void Tiling::cut_slices() {
  int64_t depth = size(Role::depth);
  slices = batches;
  for (const Gate& gate : gemm.gates) {
    int64_t combinations = 1;
    int64_t taps = 1;
    bool whole = true;
    for (AxisId axis : gate.axes) {
      whole = whole && count(axis) == 1;
      combinations *= tiles[axis];
      taps *= gemm.axes[axis].role == Role::depth ? tiles[axis] : 1;
    }
    if (!whole || depth / taps % atom->depth != 0) continue;
    gates.push_back(&gate);
    depth /= taps;
    slices = slices * taps / combinations * std::ssize(gate.open);
  }
  slice_depth = round_up(depth, atom->depth);
}

bool Tiling::spans_lines() const {
  const std::vector<Dimension>& dimensions = gemm.left.dimensions;
  const auto is_ragged = [&](const Dimension& dimension) {
    return std::ranges::none_of(dimension.members, [&](const auto& member) { return tiles[member.axis] % 8 == 0; });
  };
  const bool first_has_rows = std::ranges::any_of(dimensions.front().members, [&](const auto& member) {
    return gemm.axes[member.axis].role == Role::row && tiles[member.axis] % 8 != 0;
  });
  return first_has_rows ||
         (dimensions.front().members.size() == 1 && dimensions.size() > 1 && is_ragged(dimensions[1]));
}

bool Tiling::patch_can_be_box() const {
  const Operand& left = this->left();
  if (!left.array || left.dimensions.size() > kMostBoxDimensions || vector_width < left.vector) return false;
  for (std::size_t i = 0; i < left.dimensions.size(); ++i) {
    if (reach(left, i, tiles, left.vector) + (i == 0 ? left.vector : 0) > kLongestBox) return false;
  }
  return true;
}

/// The pieces of a line must be numbered last among the depth, or among the columns.
bool Tiling::panel_can_be_boxes() const {
  const Operand& right = gemm.right;
  if (packed || !atom->asynchronous() || size_of(gemm.type) != 2 || !gates.empty() || pads_panel()) return false;
  if (!right.array || right.dimensions.size() > kMostBoxDimensions || right.array->ranges.front().low != 0)
    return false;
  const AxisId lead = vector_axis(right).value();
  const int64_t piece = kBankBytes / size_of(gemm.type);
  const int64_t length = panel.transposed ? columns : slices * slice_depth;
  const auto fits = [&](const Dimension& one) {
    return one.members.front().axis == lead || tiles[one.members.front().axis] <= kLongestBox;
  };
  return gemm.axes[lead].role != Role::batch && vector_width >= right.vector &&
         std::ranges::all_of(right.dimensions, fits) && (tiles[lead] == piece || tiles[lead] == length) &&
         (panel.transposed ? unit_columns() : length) % piece == 0;
}

void Tiling::size_patch() {
  const Operand& left = this->left();
  const int bytes = size_of(gemm.type);
  patch_is_box = patch_is_box && patch_can_be_box();
  left_vector = patch_is_box ? left.vector : patch_vector(left, tiles, vector_width);
  // A skewed line may start a vector early, and its pitch must match the tensor's within a vector.
  const int64_t length = reach(left, 0, tiles, left_vector) + (left.skewed_address ? 3 * (left_vector - 1) : 0);
  int64_t lines = 1;
  int64_t outermost = 1;
  for (std::size_t dimension = 1; dimension < left.dimensions.size(); ++dimension) {
    const int64_t extent = reach(left, dimension, tiles, left_vector);
    lines *= extent;
    if (extent > 1) outermost = extent;
  }
  // Room to move every line to other banks or, if the eight rows of a fetch can span two lines or planes, more.
  int64_t padding = std::max(lines * kChunkBytes, outermost * kBankBytes / 2) / bytes;
  if (patch_is_box)
    padding = lines * left_vector * (left.dimensions.front().members.size() > 1 || bytes > 2 ? 2 : 1);
  else if (spans_lines())
    padding += std::min(length * lines / 6, lines * kBankBytes / 4 / bytes);
  patch_elements = round_up(length * lines + padding, kBankBytes / bytes);
}

/// Lines as long as the banks are wide need no padding: the copy engine shuffles their chunks instead.
void Tiling::swizzle_patch() {
  const int bytes = size_of(gemm.type);
  patch_is_swizzled =
      patch_is_box && reach(left(), 0, tiles, left_vector) * bytes == kBankBytes && fetch() != Fetch::elements;
  if (patch_is_swizzled)
    patch_elements = round_up(static_cast<int64_t>(volume(left(), tiles, left_vector)), kSwizzledBytes / bytes);
}

void Tiling::size_panel() {
  const int bytes = size_of(gemm.type);
  const std::optional<AxisId> axis = vector_axis(gemm.right);
  const bool transposed =
      !packed && axis && gemm.axes[*axis].role == Role::column && (bytes == 2 || !atom->asynchronous());
  const int chunk = kChunkBytes / bytes;
  const int64_t length = transposed ? columns : slices * slice_depth;
  const int64_t lines = transposed ? slices * slice_depth : columns;
  panel = {.transposed = transposed,
           .as_matrices = bytes == 2 || (bytes == 4 && !transposed),
           .chunk = chunk,
           .piece = chunk};
  panel_is_boxes = panel_is_boxes && panel_can_be_boxes();
  if (panel_is_boxes) {
    panel.line_pitch = panel.piece = kBankBytes / bytes;
    panel.piece_pitch = lines * panel.piece;
    panel.elements = lines * length;
  } else if (atom->asynchronous()) {
    // The atom wants the chunks of eight lines side by side. The odd pitch serves the threads that write a line.
    panel.line_pitch = chunk;
    panel.piece_pitch = (lines + (packed ? 0 : 1)) * chunk;
    panel.elements = length / chunk * panel.piece_pitch;
  } else {
    panel.piece_pitch = chunk;
    panel.line_pitch = odd_pitch(length, panel.as_matrices ? chunk : 2 * chunk);
    panel.elements = lines * panel.line_pitch;
  }
  panel.elements = round_up(panel.elements, kBankBytes / bytes);
}

int64_t Tiling::groups() const {
  const int64_t together = keeps_panels ? jobs_across() : 1;
  return std::min(jobs(), target.processors * resident / together * together);
}

int64_t Tiling::size(Role role) const {
  return gemm.product(role, [&](AxisId id) { return tiles[id]; });
}

bool Tiling::is_gated(AxisId axis) const {
  return std::ranges::any_of(gates, [&](const Gate* gate) { return std::ranges::contains(gate->axes, axis); });
}

bool Tiling::pads_panel() const { return size(Role::depth) < slice_depth || size(Role::column) < columns; }

std::vector<AxisId> Tiling::order(Role role) const {
  std::vector<AxisId> axes = gemm.axes_of(role);
  std::erase_if(axes, [&](AxisId axis) { return role == Role::depth && is_gated(axis); });
  const std::optional<AxisId> leader = packed ? std::nullopt : vector_axis(gemm.right);
  const auto is_depth = [&](const Dimension::Member& member) { return gemm.axes[member.axis].role == Role::depth; };
  const bool has_box_of_rows = patch_is_box && std::ranges::all_of(gemm.left.dimensions.front().members, is_depth);
  std::ranges::sort(axes, {}, [&](AxisId axis) {
    const bool leads = axis == leader && (role == Role::depth || panel.transposed);
    // With a long axis first, the elements of an atom lie at the same distances from each other all through a step.
    const bool is_short = role == Role::depth && tiles[axis] < atom->depth / 2;
    const bool by_output = role == Role::column || role == Role::batch;
    const int64_t stride = by_output ? gemm.axes[axis].output_stride : gemm.left.stride(axis);
    // The lines of a box lie evenly, so the eight of one fetch keep to different banks only along one axis.
    const bool is_ragged = role == Role::row && has_box_of_rows && tiles[axis] % 8 != 0;
    return std::tuple(tiles[axis] == 1, !leads, is_short || is_ragged, stride, -tiles[axis]);
  });
  return axes;
}

std::vector<AxisId> Tiling::output_order() const {
  std::vector<AxisId> axes;
  for (Role role : {Role::column, Role::batch, Role::row}) axes.append_range(order(role));
  std::ranges::sort(axes, {}, [&](AxisId axis) { return gemm.axes[axis].output_stride; });
  return axes;
}

// The threads of a warp write eight rows and four runs of columns at once. Whichever lie farther apart are padded.
Tray Tiling::tray() const {
  const std::vector<AxisId> axes = output_order();
  const int64_t run = column_run();
  AxisId padded = order(Role::row).front();
  int64_t granule = std::clamp<int64_t>(4 * run * size_of(written()), kChunkBytes, kBankBytes / 2);
  for (int64_t below = 1; AxisId axis : order(Role::column)) {
    if (below <= run && run < below * tiles[axis] && std::ranges::find(axes, axis) > std::ranges::find(axes, padded)) {
      padded = axis;
      granule = run >= 2 * below ? kChunkBytes : 2 * kChunkBytes;
    }
    below *= tiles[axis];
  }
  granule /= size_of(written());
  Tray tray;
  for (AxisId axis : axes) {
    if (axis == padded && tray.elements >= 2 * granule) tray.elements = odd_pitch(tray.elements, granule);
    tray.pitches.emplace_back(axis, tray.elements);
    tray.elements *= tiles[axis];
  }
  return tray;
}

/// Whether every chunk of the patch is a run along the fastest axis of `role`.
bool Tiling::left_runs_along(Role role) const {
  const std::vector<AxisId> axes = order(role);
  if (axes.empty() || left_vector != panel.chunk || tiles[axes.front()] % panel.chunk != 0) return false;
  const auto keeps_chunks = [&](const Dimension::Member& member) {
    return member.axis == axes.front() ? member.step == 1 : member.step.value_or(1) % panel.chunk == 0;
  };
  const std::vector<Dimension::Member>& members = gemm.left.dimensions.front().members;
  return std::ranges::count(members, axes.front(), &Dimension::Member::axis) == 1 &&
         std::ranges::all_of(members, keeps_chunks) && worst_misalignment(left(), tiles, left_vector) == 0;
}

Fetch Tiling::fetch() const {
  if (size_of(gemm.type) <= 4 && left_runs_along(Role::depth)) return Fetch::matrices;
  if (size_of(gemm.type) == 2 && left_runs_along(Role::row)) return Fetch::transposed_matrices;
  return Fetch::elements;
}

// Two 16-bit elements share a bank, so that one load can fetch both. Without a tray, the results of two rows must also
// fit in one store.
bool Tiling::pairs_rows() const {
  return size_of(gemm.type) == 2 && gemm.axes[order(Role::row).front()].output_stride <= (has_tray() ? 8 : 4) &&
         fetch() == Fetch::elements;
}

int64_t Tiling::column_run() const {
  // A transposed panel is copied in chunks of columns, and boxes keep their order.
  int64_t run = panel.transposed || panel_is_boxes ? 2 : std::clamp(kAlignment / size_of(written()), 2, 8);
  int64_t side_by_side = 1;
  for (AxisId axis : order(Role::column))
    side_by_side *= gemm.axes[axis].output_stride == side_by_side ? tiles[axis] : 1;
  while (splits == 1 && run > std::max<int64_t>(side_by_side, 2)) run /= 2;
  while (unit_columns() % (4 * run) != 0) run /= 2;
  return run;
}

int Tiling::right_vector() const {
  const std::optional<AxisId> axis = vector_axis(gemm.right);
  const Role along = panel.transposed ? Role::column : Role::depth;
  if (packed || !axis || gemm.axes[*axis].role != along || is_gated(*axis)) return 1;
  return static_cast<int>(
      std::gcd(std::gcd<int64_t>(std::min(gemm.right.vector, vector_width), gemm.right.misalignment), tiles[*axis]));
}

}  // namespace kiln::templates::contraction

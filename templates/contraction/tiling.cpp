#include "templates/contraction/tiling.h"

#include <algorithm>
#include <numeric>
#include <tuple>

namespace kiln::templates::contraction {
namespace {

/// The axis that the right operand's vectors run along, if it has any.
std::optional<AxisId> vector_axis(const Operand& right) {
  return right.vector > 1 ? std::optional(right.dimensions.front().members.front().axis) : std::nullopt;
}

/// The most elements by which a tile's first dimension can start past an aligned vector.
int64_t worst_misalignment(const Operand& operand, const Tiles& tiles, int vector) {
  int64_t start = operand.misalignment;
  int64_t granule = vector;
  for (const Dimension::Member& member : operand.dimensions.front().members) {
    const int64_t tile = tiles[member.axis];
    start += member.span(tile).low;
    if (tile < member.extent) granule = std::gcd(granule, member.step.value_or(1) * tile);
  }
  return vector - granule + floor_mod(start, granule);
}

/// The least pitch from `length` up that is an odd multiple of `granule`, so that neighbouring lines use other banks.
int64_t odd_pitch(int64_t length, int64_t granule) { return (ceil_div(length, granule) | 1) * granule; }

}  // namespace

ir::Index Panel::position(const ir::Index& column, const ir::Index& depth) const {
  const ir::Index& along = transposed ? column : depth;
  return along / chunk * chunk_pitch + along % chunk + (transposed ? depth : column) * line_pitch;
}

int64_t reach(const Operand& operand, std::size_t dimension, const Tiles& tiles, int vector) {
  int64_t length = 1;
  for (const Dimension::Member& member : operand.dimensions[dimension].members) {
    const ir::Interval span = member.span(tiles[member.axis]);
    length += span.high - span.low;
  }
  return dimension == 0 ? round_up(length + worst_misalignment(operand, tiles, vector), vector) : length;
}

int patch_vector(const Operand& operand, const Tiles& tiles, int limit) {
  int vector = std::min(operand.vector, limit);
  const int narrowest = std::max(1, 4 / size_of(operand.value.type()));
  while (vector > narrowest && 2 * reach(operand, 0, tiles, vector) > 3 * reach(operand, 0, tiles, 1)) vector /= 2;
  return vector;
}

Tiling::Tiling(const Problem& problem, const Gemm& product, Settings settings)
    : Settings(std::move(settings)), gemm(product) {
  products = gemm.type == DType::f32 && !problem.allow_tf32 ? 3 : 1;
  row_units = threads / atom->threads / column_units;
  slabs = ceil_div(size(Role::row), int64_t{atom->rows} * row_units);
  batches = size(Role::batch);
  rows = slabs * atom->rows * row_units;
  columns = round_up(size(Role::column), int64_t{kir::MultiplyAtom::kColumnBlock} * column_units);
  steps = ceil_div(count(Role::depth), splits);
  cut_slices();
  size_patch();
  size_panel();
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

void Tiling::size_patch() {
  const Operand& left = gemm.left;
  const int bytes = size_of(gemm.type);
  left_vector = patch_vector(left, tiles, vector_width);
  const int64_t length = reach(left, 0, tiles, left_vector);
  int64_t lines = 1;
  int64_t outermost = 1;
  for (std::size_t dimension = 1; dimension < left.dimensions.size(); ++dimension) {
    const int64_t extent = reach(left, dimension, tiles, left_vector);
    lines *= extent;
    if (extent > 1) outermost = extent;
  }
  // Room to move every line to other banks or, if the eight rows of a fetch can span two lines or planes, more.
  int64_t padding = std::max(lines * kChunkBytes, outermost * kBankBytes / 2) / bytes;
  if (spans_lines()) padding += std::min(length * lines / 6, lines * kBankBytes / 4 / bytes);
  patch_elements = round_up(length * lines + padding, kBankBytes / bytes);
}

void Tiling::size_panel() {
  const int bytes = size_of(gemm.type);
  const std::optional<AxisId> axis = vector_axis(gemm.right);
  const bool transposed =
      !packed && axis && gemm.axes[*axis].role == Role::column && (bytes == 2 || !atom->asynchronous());
  const int chunk = kChunkBytes / bytes;
  const int64_t length = transposed ? columns : slices * slice_depth;
  const int64_t lines = transposed ? slices * slice_depth : columns;
  panel = {.transposed = transposed, .as_matrices = bytes == 2 || (bytes == 4 && !transposed), .chunk = chunk};
  if (atom->asynchronous()) {
    // The atom wants the chunks of eight lines side by side. The odd pitch serves the threads that write a line.
    panel.line_pitch = chunk;
    panel.chunk_pitch = (lines + (packed ? 0 : 1)) * chunk;
    panel.elements = length / chunk * panel.chunk_pitch;
  } else {
    panel.chunk_pitch = chunk;
    panel.line_pitch = odd_pitch(length, panel.as_matrices ? chunk : 2 * chunk);
    panel.elements = lines * panel.line_pitch;
  }
  panel.elements = round_up(panel.elements, kBankBytes / bytes);
}

int64_t Tiling::count(Role role) const {
  return gemm.product(role, [&](AxisId id) { return count(id); });
}

int64_t Tiling::size(Role role) const {
  return gemm.product(role, [&](AxisId id) { return tiles[id]; });
}

bool Tiling::is_gated(AxisId axis) const {
  return std::ranges::any_of(gates, [&](const Gate* gate) { return std::ranges::count(gate->axes, axis) > 0; });
}

bool Tiling::pads_panel() const { return size(Role::depth) < slice_depth || size(Role::column) < columns; }

std::vector<AxisId> Tiling::order(Role role) const {
  std::vector<AxisId> axes = gemm.axes_of(role);
  std::erase_if(axes, [&](AxisId axis) { return role == Role::depth && is_gated(axis); });
  const std::optional<AxisId> leader = packed ? std::nullopt : vector_axis(gemm.right);
  std::ranges::sort(axes, {}, [&](AxisId axis) {
    const bool leads = axis == leader && (role == Role::depth || panel.transposed);
    // With a long axis first, the elements of an atom lie at the same distances from each other all through a step.
    const bool is_short = role == Role::depth && tiles[axis] < atom->depth / 2;
    const bool by_output = role == Role::column || role == Role::batch;
    const int64_t stride = by_output ? gemm.axes[axis].output_stride : gemm.left.stride(axis);
    return std::tuple(tiles[axis] == 1, !leads, is_short, stride, -tiles[axis]);
  });
  return axes;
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
         std::ranges::all_of(members, keeps_chunks) && worst_misalignment(gemm.left, tiles, left_vector) == 0;
}

Fetch Tiling::fetch() const {
  if (size_of(gemm.type) <= 4 && left_runs_along(Role::depth)) return Fetch::matrices;
  if (size_of(gemm.type) == 2 && left_runs_along(Role::row)) return Fetch::transposed_matrices;
  return Fetch::elements;
}

// Two 16-bit elements share a bank, so that it costs nothing where elements are fetched one by one.
bool Tiling::pairs_rows() const {
  return size_of(gemm.type) == 2 && gemm.axes[order(Role::row).front()].output_stride <= 4 &&
         fetch() == Fetch::elements;
}

int64_t Tiling::column_run(DType output) const {
  // A transposed panel is copied in chunks of columns, which cannot be taken apart.
  int64_t run = panel.transposed ? 2 : std::clamp(kAlignment / size_of(output), 2, 8);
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

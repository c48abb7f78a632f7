#pragma once

#include <array>
#include <vector>

#include "ir/multiply_atom.h"
#include "templates/contraction/gemm.h"

namespace kiln::templates::contraction {

/// Tensor cores read local memory in chunks of this size.
inline constexpr int kChunkBytes = 16;
/// Local memory serves this many bytes at once, if they lie in different banks.
inline constexpr int kBankBytes = 128;

/// Swizzling repeats after this many.
inline constexpr int kSwizzledBytes = 1024;

/// Threads take a task, and trade registers, in sets of this many.
inline constexpr int kWarpgroupThreads = 128;

/// For each axis, how many of its values a work-group takes at once.
using Tiles = std::vector<int64_t>;

/// What a finished tile leaves in local memory, for a `Drain` to take to the output.
enum class TrayHolds : std::uint8_t { nothing, sums, results };

/// What a schedule chooses, beside the form of the product.
struct Settings {
  const kir::MultiplyAtom* atom = nullptr;
  Tiles tiles;
  int threads = 0;        ///< That multiply one tile.
  int column_units = 1;   ///< How many units share a tile's columns. The others share its rows.
  int stages = 2;         ///< The steps whose operands local memory holds at once.
  int splits = 1;         ///< How many work-groups share one sum.
  int resident = 1;       ///< Work-groups on one processor.
  int vector_width = 16;  ///< The most elements in one access to global memory.
  bool packed = false;    ///< Whether a kernel of its own first lays the right operand out as local memory wants it.
  /// Whether a work-group keeps all the panels of its first job, since its other jobs need the same.
  bool keeps_panels = false;
  /// Whether further warpgroups load the operands and empty the tray. Otherwise all threads do everything, in step.
  bool relays = false;
  /// Whether, in a relay, the copy engine brings each operand. A `Tiling` clears those that it cannot.
  bool patch_is_box = false;
  bool panel_is_boxes = false;
  /// How many sets of `threads` take turns in a relay, one finishing its tile while the next multiplies.
  int teams = 1;
  TrayHolds tray_holds = TrayHolds::nothing;
};

/// How the right operand of one step lies in local memory: in pieces that run along the depth or, if it is transposed,
/// along the columns. The other direction numbers the lines. A piece is one chunk, or eight if it comes in boxes.
struct Panel {
  bool transposed = false;
  bool as_matrices = false;  ///< Whether a warp can fetch it with `load_matrices`.
  int chunk = 0;             ///< In elements, like the rest.
  int piece = 0;
  int64_t piece_pitch = 0;
  int64_t line_pitch = 0;
  int64_t elements = 0;

  ir::Index position(const ir::Index& column, const ir::Index& depth) const;
};

/// How a finished tile lies in local memory: as in the output, with some padding.
struct Tray {
  std::vector<std::pair<AxisId, int64_t>> pitches;
  int64_t elements = 1;
};

/// How a thread's share of the left operand gets from local memory to its registers.
enum class Fetch : std::uint8_t { elements, matrices, transposed_matrices };

/// The width, of at most `limit` elements, in which to read a tile that may start anywhere in an aligned vector.
int patch_vector(const Operand& operand, const Tiles& tiles, int limit);

/// How far a tile reaches along an operand's dimension, in whole aligned vectors if it is the first.
int64_t reach(const Operand& operand, std::size_t dimension, const Tiles& tiles, int vector);

/// The product of those reaches.
double volume(const Operand& operand, const Tiles& tiles, int vector);

/// The sizes that follow from a schedule.
///
/// A tile is a box of the axes. Its rows and its columns are numbered straight through the box, and padded to whole
/// atoms. A step's depth is cut into slices, one for each batch of the tile and each open combination of its gates.
struct Tiling : Settings {
  Tiling(const Problem& problem, const Gemm& product, Settings settings);

  const Gemm& gemm;
  const Target& target;
  DType result_type;  ///< Of the group's first store.
  int products = 1;   ///< How many tensor-core products make one: 3 for `f32` at full accuracy.
  int row_units = 1;  ///< How many units share a tile's rows.
  int64_t slabs = 0;  ///< How many atoms high a unit's part of the tile is.
  int64_t batches = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  std::vector<const Gate*> gates;  ///< Those that lie wholly in the tile.
  int64_t slices = 0;
  int64_t slice_depth = 0;
  int64_t steps = 0;  ///< In one split.
  bool patch_is_swizzled = false;
  int left_vector = 1;
  int64_t patch_elements = 0;  ///< The room for the left operand of one step, padding included.
  Panel panel;
  int64_t tray_bytes = 0;

  const Operand& left() const { return gates.size() == gemm.gates.size() ? gemm.trimmed_left : gemm.left; }

  // Settings that a search changes without starting again.
  void split(int parts);
  void use_tray(TrayHolds holds);

  /// The type in which the sums or their results leave the registers.
  DType written() const { return splits > 1 || tray_holds == TrayHolds::sums ? atom->accumulator() : result_type; }
  /// How many tiles cover an axis, or all the axes of a role.
  int64_t count(AxisId axis) const { return gemm.axes[axis].count(tiles[axis]); }
  int64_t count(Role role) const { return counts_[static_cast<int>(role)]; }
  /// The tiles of the output, once for each split.
  int64_t jobs() const { return count(Role::batch) * count(Role::row) * count(Role::column) * splits; }
  /// How many neighbouring jobs have the same rows.
  int64_t jobs_across() const { return count(Role::batch) * count(Role::column); }
  int64_t groups() const;
  /// The points of a tile along the axes of a role, without padding.
  int64_t size(Role role) const;
  /// The sums of a tile, padding included.
  int64_t sums() const { return batches * rows * columns; }
  int64_t unit_columns() const { return columns / column_units; }
  /// How many panels a step has: `f32` at full accuracy has a high part and a low one.
  int parts() const { return products == 1 ? 1 : 2; }
  /// The room for the right operand of one step.
  int64_t panels_elements() const { return parts() * panel.elements; }
  int64_t stage_bytes() const { return (patch_elements + panels_elements()) * size_of(gemm.type); }
  /// The steps whose panels local memory holds at once.
  int64_t panel_stages() const { return keeps_panels ? steps : stages; }
  int loaders() const { return relays ? kWarpgroupThreads : 0; }
  int drainers() const { return has_tray() ? loaders() : 0; }
  int all_threads() const { return threads * teams + loaders() + drainers(); }
  bool has_tray() const { return tray_holds != TrayHolds::nothing; }
  /// Whether a unit gives the tensor cores a round before its last has finished, which holds on to a second stage.
  bool overlaps_rounds() const { return relays && products == 1 && stages > 2; }
  bool left_passes_through_registers() const { return !gemm.left.can_be_copied(left_vector); }
  bool right_passes_through_registers() const { return !packed && !gemm.right.can_be_copied(right_vector()); }
  bool passes_through_registers() const { return left_passes_through_registers() || right_passes_through_registers(); }
  /// Whether a panel is turned into `tf32` parts after it has arrived.
  bool splits_panel() const { return !packed && gemm.type == DType::f32; }
  /// Whether any operand is copied by the threads' own instructions.
  bool threads_copy() const { return !patch_is_box || !(packed || panel_is_boxes); }
  bool is_gated(AxisId axis) const;
  /// Whether some of a panel's depth or columns are padding, which must be 0.
  bool pads_panel() const;

  /// The axes through which rows, columns, batches or a slice's depth are numbered, the fastest first.
  std::vector<AxisId> order(Role role) const;
  /// The batch, row and column axes, the closest in the output first.
  std::vector<AxisId> output_order() const;
  Tray tray() const;
  Fetch fetch() const;
  /// Whether the eight rows of one fetch can span two lines or planes of the patch.
  bool spans_lines() const;
  /// Whether the two rows that a thread has in an atom are neighbours in the tile.
  bool pairs_rows() const;
  /// How many neighbouring columns a thread holds, so that it can store them as one vector.
  int64_t column_run() const;
  /// The width in which the right operand is read, which also has to lie side by side in the panel.
  int right_vector() const;

 private:
  void cut_slices();
  bool patch_can_be_box() const;
  bool panel_can_be_boxes() const;
  void size_patch();
  void size_panel();
  void swizzle_patch();
  bool left_runs_along(Role role) const;

  std::array<int64_t, 4> counts_{};
};

}  // namespace kiln::templates::contraction

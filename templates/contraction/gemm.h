#pragma once

#include <optional>
#include <vector>

#include "support/arithmetic.h"
#include "templates/emitter.h"

namespace kiln::templates::contraction {

/// What an index is to a matrix product. A batch axis is used by both operands, a row axis by the left one, a column
/// axis by the right one, and a depth axis is summed over.
enum class Role : std::uint8_t { batch, row, column, depth };

/// A place in `Gemm::axes`.
using AxisId = int;

struct Axis {
  ir::Variable variable;
  Role role = Role::depth;
  /// Whether a tile takes one of its values or all of them, because a window does not move evenly along it.
  bool indivisible = false;
  int64_t output_stride = 0;  ///< In elements, without its sign.

  // Where taps are spread: whether it is one of them, and of a row axis, how far its tiles overlap and at which
  // offset the first result's tap 0 lies.
  bool is_tap = false;
  int64_t halo = 0;
  int64_t first_result = 0;

  int64_t extent() const { return variable.extent(); }
  /// How far apart tiles of a size start, and how many of them cover the axis.
  int64_t advance(int64_t tile) const { return tile - halo; }
  int64_t count(int64_t tile) const { return ceil_div(extent() - halo, advance(tile)); }
  /// How many results such a tile gives along the axis.
  int64_t results(int64_t tile) const { return is_tap ? 1 : advance(tile); }
};

/// A window whose taps are columns. A result is the sum of one product for each tap, `step` rows apart.
struct Spread {
  AxisId row;
  AxisId tap;
  int64_t step;
};

/// A direction in which an operand varies. Most follow one axis. A window follows several, as `o + r` does in
/// `x[o + r]`, and is what lets the taps of a filter share the elements that they have in common.
struct Dimension {
  /// Stands for `position` in the operand. Its range has room for the tiles that reach past the end of an axis.
  ir::Variable variable;
  ir::Index position;  ///< In terms of the axes.
  int64_t stride = 0;  ///< In memory, in elements: of its first step, if they differ.

  struct Member {
    AxisId axis;
    int64_t extent;  ///< The axis's, like the halo.
    int64_t halo;
    ir::Index part;               ///< The terms of `position` that follow the axis.
    std::optional<int64_t> step;  ///< How far one step along the axis moves it, if all steps do alike.

    /// The values that `part` takes within a tile: past its value at the tile's start, unless the tile is the axis.
    ir::Interval span(int64_t tile) const;
  };
  std::vector<Member> members;
  ir::Interval trim;  ///< How many of the least and of the greatest positions in a tile no term uses.
};

/// An operand that is a box of memory, with zeros around it.
struct Array {
  std::vector<ir::Interval> ranges;  ///< For each dimension.
  int64_t start = 0;                 ///< The position in its tensor of its first element.
};

/// One factor of the summed product, in terms of its dimensions. It is 0 wherever a condition fails, and may be
/// evaluated anywhere in the dimensions' ranges.
struct Operand {
  ir::Expr value;
  std::vector<ir::Condition> conditions;
  std::vector<Dimension> dimensions;  ///< The one that lies closest in memory is the first.
  /// The first dimension runs through memory in aligned vectors of this many elements, each of which meets the
  /// conditions as a whole. One starts wherever the dimension's position plus `misalignment` is a multiple.
  int vector = 1;
  int misalignment = 0;
  bool repeats = false;  ///< Whether the lanes of those vectors share elements instead.
  /// Where lines start at odd addresses, the address of an element. Each line is then copied in the aligned vectors
  /// that cover it, and what else they hold meets no term.
  std::optional<ir::Index> skewed_address;
  int cost = 0;                ///< Roughly, the instructions that compute an element.
  std::optional<Array> array;  ///< If it is one, whose lines all start at aligned addresses.

  /// Whether vectors of this width can be copied to local memory without passing through registers.
  bool can_be_copied(int width) const {
    return value.as<ir::Access>() && !repeats && width * size_of(value.type()) >= 4;
  }
  /// The distance in memory of one step along an axis, without its sign; 0 if it does not use the axis.
  int64_t stride(AxisId axis) const;
};

/// A few short axes of which only some combinations have a term, such as a stride phase and a filter tap.
struct Gate {
  std::vector<AxisId> axes;
  std::vector<std::vector<int64_t>> open;  ///< Each combination that has one: a value for each of `axes`.
};

/// A choice among the ways to see one group as a matrix product.
struct Form {
  /// Counts stride phases from the padding's edge rather than the output's. They then choose only the filter's taps,
  /// and become columns; the price is one more row of positions.
  bool fold = false;
  bool swap = false;  ///< Takes the second factor as the left one.
  /// How many narrow groups of channels are taken as one, with zeros off the diagonal of their right operand.
  int merge = 1;
  /// How many windows of a thin output, from the last one, have their taps taken as columns. Each element of the left
  /// operand is then multiplied by all those taps at once, and the products are added up on their way out.
  int spread = 0;

  auto operator<=>(const Form&) const = default;
};

/// A group as an implicit matrix product: one sum of `left * right`, and whatever the stores make of it.
struct Gemm {
  Form form;
  ir::Expr sum;    ///< The reduction, as the group's stores hold it.
  ir::Expr terms;  ///< The same sum, over the depth axes.
  DType type;      ///< Of both operands.
  std::vector<Axis> axes;
  /// The group's domain in terms of the axes. It can leave the domain's range, where there is no output.
  ir::Substitution domain;
  Operand left;
  Operand right;  ///< It has no window: there is a dimension for each batch, column and depth axis.
  std::vector<Gate> gates;
  Operand trimmed_left;  ///< For the tiles that leave out whatever lies behind a closed gate.
  std::vector<Spread> spreads;
  bool conditional = false;  ///< Whether the sum leaves some terms out.
  int output_alignment = 1;  ///< In elements: all the output's lines start at multiples of this.
  int epilogue_cost = 0;     ///< Roughly, the instructions between a sum and its stores.
  /// The accesses among those that differ for each result, such as a residual's.
  std::vector<ir::Expr> inputs_of_each_result;

  std::vector<AxisId> axes_of(Role role) const;
  /// The product of `of(axis)` over the axes of a role.
  int64_t product(Role role, const auto& of) const {
    int64_t total = 1;
    for (AxisId id = 0; id < std::ssize(axes); ++id) total *= axes[id].role == role ? of(id) : 1;
    return total;
  }
  int64_t extent(Role role) const {
    return product(role, [&](AxisId id) { return axes[id].extent(); });
  }
};

/// Nothing if the group is no sum of products, or if `form` asks for phases, groups or windows that it lacks.
std::optional<Gemm> as_gemm(const Problem& problem, Form form);

/// How many tiles along an axis reach into the tensors: all of them, but in the last brick of a run-time size.
ir::Index tiles_inside(const Emitter& emitter, const Gemm& gemm, AxisId axis, int64_t tile);

/// The nodes of the stores that are not inside the sum.
std::vector<ir::Expr> epilogue_nodes(const ir::Group& group, const Gemm& gemm);

}  // namespace kiln::templates::contraction

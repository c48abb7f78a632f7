#pragma once

#include <span>
#include <vector>

#include "ir/expr.h"
#include "templates/emitter.h"

namespace kiln::templates {

inline bool is_moment(ir::Reducer kind) { return kind == ir::Reducer::mean || kind == ir::Reducer::var; }

/// The reduction of some of the terms.
struct State {
  kir::Values fields;
  kir::Value present;  ///< If given, the fields count only where it is true.
};

/// The fields of some states, one state after another, as a loop carries them; and the way back, for `count` states.
kir::Values flatten(std::span<const State> states);
std::vector<State> unflatten(std::span<const kir::Value> values, std::size_t count);

/// What a merge takes in besides the states that it is given.
struct Reach {
  int lanes = 1;              ///< The lanes of each state, which leaves scalars.
  std::vector<int> partners;  ///< Other threads of the subgroup, by the bits in which their numbers differ.
};

/// A reducer as a state, a way to merge states, and a finish. All levels of a reduction use the same merge: registers,
/// loops, lanes, subgroups, local memory and the workspace. Threads that merge with each other get the same bits.
class Reducer {
 public:
  Reducer(Emitter& builder, const ir::Reduce& reduce)
      : builder_(&builder), kind_(reduce.reducer), type_(reduce.term.type()) {}

  /// The types of a state's fields.
  static std::vector<DType> fields(const ir::Reduce& reduce);

  State empty() const;
  State of_term(kir::Value term, kir::Value present, kir::Value position) const;
  State merge(std::span<const State> states, const Reach& reach = {}) const;
  /// `wanted` is this reducer, the mean when this is the variance, or `max` or `sum` when this is `sum_exp`.
  kir::Value finish(const State& state, ir::Reducer wanted) const;

 private:
  struct Operand {
    kir::Value value;
    kir::Value present;  ///< As in a `State`.
  };
  static std::vector<Operand> field_of(std::span<const State> states, std::size_t field);
  /// Whether `min` and `max` are one instruction. Elsewhere it takes twice those of a selection to propagate NaN.
  bool has_cheap_extremes() const;
  /// With `may_drop_nan`, the least or the greatest of values that include NaN may be any of them.
  kir::Value fold(ir::Operator op, const std::vector<Operand>& operands, const Reach& reach,
                  bool may_drop_nan = false) const;
  /// The fields of a few terms that all exist, merged over their `lanes` too.
  kir::Values moments_of(std::span<const State> terms, int lanes) const;
  /// The same states, merged over their `lanes`, and with the single terms that are present together taken together.
  std::vector<State> gather_terms(std::span<const State> states, int lanes) const;
  State merge_moments(std::vector<State> parts, const Reach& reach) const;
  State merge_exponentials(std::span<const State> states, const Reach& reach) const;
  State merge_best(std::span<const State> states, const Reach& reach) const;

  Emitter* builder_;
  ir::Reducer kind_;
  DType type_;
};

}  // namespace kiln::templates

#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/index.h"
#include "ir/kernel.h"

namespace kiln::kir {

using Values = std::vector<Value>;

/// Writes one kernel. It folds constants, gives a repeated computation or a repeated load of read-only memory the value
/// that it already has, and moves what a loop does not change out of it, so callers need keep track of none of that.
class Builder {
 public:
  explicit Builder(Grid grid);

  /// Removes dead code and hands the kernel over.
  Kernel finish() &&;
  /// The kernel so far, for its name, comment, grid and buffers.
  Kernel& kernel() { return kernel_; }
  BufferId add_buffer(Buffer buffer);

  Type type(Value value) const { return kernel_.type(value); }
  std::optional<ir::Scalar> as_constant(Value value) const;
  bool is_true(Value value) const { return as_constant(value) == ir::Scalar{1}; }
  bool is_false(Value value) const { return as_constant(value) == ir::Scalar{0}; }
  /// Suggests a name for a value that has none.
  Value named(std::string name, Value value);
  void comment(std::string text);

  // Arithmetic. A result is a scalar wherever that is known to stand for all of its lanes.

  /// The number is converted to the type.
  Value constant(DType type, ir::Scalar number);
  Value boolean(bool truth) { return constant(DType::boolean, truth ? 1 : 0); }
  /// Any operator but a conversion.
  Value apply(ir::Operator op, Values operands);
  Value select(Value condition, Value if_true, Value if_false) {
    return apply(ir::Operator::select, {condition, if_true, if_false});
  }
  Value cast(DType type, Value value, ir::Operator conversion = ir::Operator::cast);
  Value pick(std::vector<Lane> lanes);
  Value lane(Value value, int number) { return pick({{value, number}}); }
  /// A true vector, even if its lanes are all the same.
  Value broadcast(Value value, int lanes);
  /// Whether any lane is true.
  Value any(Value mask);

  // Indices. Their arithmetic is unsigned, and 32 bits wide wherever their ranges allow.

  ir::Index thread_id() const { return thread_id_; }
  ir::Index group_id() const { return group_id_; }
  /// Lets indices use an integer value, which may be a vector, and which lies in the variable's range. A uniform that
  /// is never bound is a run-time size, and becomes a parameter of the kernel.
  void bind(const ir::Variable& variable, Value value);
  /// Suggests a name for the value of an index, should it be computed.
  void name_index(const std::string& name, const ir::Index& index);
  /// In the narrowest of `u32`, `i32`, `u64` and `i64` that holds it.
  Value index(const ir::Index& index);
  Value test(const ir::Condition& condition);
  Address address(BufferId buffer, const ir::Index& position, int alignment = 1);
  /// From now on, positions in a buffer count from this one, which is fixed for a work-group.
  void move_origin(BufferId buffer, const ir::Index& position) { buffer_origins_[buffer] = position; }

  // Memory and hardware.

  Value load(const Address& address, int lanes = 1, Value mask = {});
  void store(const Address& address, Value value, Value mask = {});
  Value shuffle_xor(Value value, int mask);
  void barrier() { emit(Call{.builtin = Builtin::barrier}); }
  /// Appends any instruction as it is.
  Value emit(decltype(Instruction::operation) operation, std::optional<Type> result = {});

  // Control. A body takes the carried values and returns their next ones; the loop returns their last ones.

  using Body = std::function<Values(const ir::Index& counter, const Values& carried)>;
  /// `trips` trips, counted from 0. A single trip is no loop.
  Values repeat(const std::string& name, int64_t trips, const Values& initial, const Body& body, int unroll = 1);
  /// From `begin` by `step`, while below `end`. In every trip the counter lies in `counter`'s range.
  Values loop(const ir::Variable& counter, Value begin, Value end, Value step, const Values& initial, const Body& body,
              int unroll = 1);
  /// Returns the values of the side taken.
  Values branch(Value condition, const std::function<Values()>& if_true, const std::function<Values()>& if_false);
  void when(Value condition, const std::function<void()>& action);

 private:
  using Key = std::vector<int64_t>;
  struct KeyHash {
    std::size_t operator()(const Key& key) const;
  };
  struct Scope {
    Block block;
    std::unordered_map<Key, Value, KeyHash> known;
    std::map<ir::Atom, Value> atoms;
    bool always_runs = false;  ///< Whether it runs at least once each time the scope around it does.
  };
  /// What the builder remembers about a value.
  struct Origin {
    int depth = 0;
    std::optional<ir::Scalar> constant;
    std::vector<Lane> picked;
  };

  Value new_value(Type type, int depth);
  /// Emits an instruction without effect, unless its value is known. A `cheap` one may run where it is not needed.
  Value share(Key key, Instruction instruction, Type type, bool cheap);
  std::optional<Value> simplify(ir::Operator op, const Values& operands);
  Value make_pick(std::vector<Lane> lanes);
  Value run_time_size(const std::string& name);
  Value test_against_uniform(const ir::Index& slack);
  Value atom(const ir::Atom& atom);
  Value compute(const ir::Atom& atom);

  Kernel kernel_;
  std::vector<Scope> scopes_;
  std::vector<Origin> origins_;
  std::map<ir::Variable, Value> variables_;
  std::map<ir::Atom, std::string> atom_names_;
  std::map<BufferId, ir::Index> buffer_origins_;
  ir::Variable thread_id_;
  ir::Variable group_id_;
};

}  // namespace kiln::kir

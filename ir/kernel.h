#pragma once

#include <string>
#include <variant>
#include <vector>

#include "ir/hardware.h"
#include "ir/index.h"
#include "ir/operator.h"
#include "plan/plan.h"

/// Kernel IR: what one thread does, as structured code over values that are each defined once.
namespace kiln::kir {

/// A scalar, or a vector of 2, 4, 8 or 16 lanes.
struct Type {
  DType element = DType::f32;
  int lanes = 1;
  bool operator==(const Type&) const = default;
};

/// A place in `Kernel::values`. The default is no value.
struct Value {
  int id = -1;
  explicit operator bool() const { return id >= 0; }
  auto operator<=>(const Value&) const = default;
};

struct ValueInfo {
  Type type;
  std::string name;  ///< A hint for printers, which make it unique and legal. Often empty.
};

enum class Space : std::uint8_t { global, local, thread };

/// A place in `Kernel::buffers`.
using BufferId = int;

struct Buffer {
  std::string name;
  DType element = DType::f32;
  Space space = Space::global;
  std::int64_t elements = 0;  ///< Of a local or a thread's buffer, which starts at an aligned address.
  Argument argument;          ///< Of a global buffer. The global buffers, in order, are the kernel's parameters.
  bool written = false;
  bool aliased = false;   ///< Whether another parameter may point to the same memory.
  bool streamed = false;  ///< Whether to keep it out of the caches, where a store is whole and aligned.
  bool coherent = false;  ///< Whether work-groups of one launch trade data through it, past their private caches.
};

/// Element `origin + index + displacement` of a buffer. The sum is exact: it does not wrap in the index's type.
struct Address {
  BufferId buffer = 0;
  Value index;  ///< A scalar integer, or none for 0.
  std::int64_t displacement = 0;
  int alignment = 1;  ///< In elements: the address is known to be a multiple of this many.
  Value origin;  ///< What run-time sizes add, if anything. It is kept apart because it seldom changes, and is wide.
  bool operator==(const Address&) const = default;
};

/// The same number in every lane.
struct Constant {
  ir::Scalar value;
};

/// An operator, lane by lane. A scalar operand of a vector operation stands for itself in every lane.
struct Apply {
  ir::Operator op;
  std::vector<Value> operands;
};

struct Lane {
  Value source;
  int lane = 0;
  auto operator<=>(const Lane&) const = default;
};

/// Picks each lane of the result from some value: broadcast, extraction, concatenation and shuffle in one.
struct Pick {
  std::vector<Lane> lanes;
};

/// Reads consecutive elements. Where `mask` (none, a scalar, or one for each lane) is false it gives 0 and reads
/// nothing.
struct Load {
  Address address;
  Value mask;
};

/// Writes consecutive elements, where `mask` is true.
struct Store {
  Address address;
  Value value;
  Value mask;
};

enum class Builtin : std::uint8_t {
  thread_id,    ///< `u32`, within the work-group.
  group_id,     ///< `u32`.
  group_count,  ///< `u32`: how many work-groups were launched.
  size,         ///< (constant): that one of the kernel's run-time sizes, as a `u32`.
  map,          ///< (constant): the address of that one of the kernel's maps, as a `u64`.
  any,          ///< Whether any lane of a `boolean` vector is true.
  all,
  barrier,  ///< Waits for the work-group, and orders its accesses to local and global memory.
  /// Waits for the kernels ahead in the stream, where launches overlap. A kernel without it waits before all else.
  await_earlier,
  cluster_barrier,  ///< Waits for the work-groups of the cluster, and orders their accesses to global memory.
  shuffle_xor,  ///< (scalar, constant mask): the scalar of the thread whose number differs by the mask, in a subgroup.
  arrive,       ///< Adds 1 to the `u32` at the address, after this work-group's writes before its last barrier.
  await,        ///< (count): waits until the `u32` at the address reaches the count, and sees the writes made before.
  increment,    ///< Adds 1 to the local `u32` at the address, atomically.
  prefetch,     ///< () or (wanted): asks for the line at the address to be cached. It may lie outside its buffer.
};

/// Every thread of the work-group reaches a `barrier` or a `shuffle_xor`, or none does.
struct Call {
  Builtin builtin;
  std::vector<Value> operands;
  Address address;  ///< Of `arrive` and all after it.
};

/// One of the operations in `ir/hardware.h`.
struct Hardware {
  HardwareOp op;
  std::vector<Address> addresses;
  std::vector<Value> operands;
  HardwareSettings settings;
};

/// A line for the reader of the generated code.
struct Comment {
  std::string text;
};

struct Instruction;
using Block = std::vector<Instruction>;

/// A value that changes from trip to trip. `variable` is `initial` in the first, the last trip's `next` in later ones,
/// and stays visible after the loop with its final value.
struct Carried {
  Value variable;
  Value initial;
  Value next;
};

/// `for (counter = begin; counter < end; counter += step)`.
struct Loop {
  Value counter;
  Value begin;
  Value end;
  Value step;
  std::vector<Carried> carried;
  Block body;
  int unroll = 1;  ///< How many trips the compiler should put in one.
};

/// A value that depends on the side taken, visible after the branch.
struct Merged {
  Value result;
  Value if_true;
  Value if_false;
};

struct Branch {
  Value condition;
  std::vector<Merged> merged;
  Block if_true;
  Block if_false;
};

struct Instruction {
  std::variant<Constant, Apply, Pick, Load, Store, Call, Hardware, Comment, Loop, Branch> operation;
  Value result;  ///< None if it gives nothing. Visible in the rest of its block.
};

struct Kernel {
  std::string name;     ///< A legal identifier, unique in its plan.
  std::string comment;  ///< Lines that say what it computes and how.
  Grid grid;
  ir::Index bricks = 1;            ///< The launch has this many times the grid's work-groups.
  std::vector<std::string> sizes;  ///< The run-time sizes that it takes, after its buffers.
  int resident_groups = 0;         ///< If not 0, it must use so few registers that this many fit on one processor.
  bool rough_math = false;         ///< Whether `exp` may be off by one part in 2^15, and `erfc` by four.
  bool hastens_next = false;       ///< Whether the next kernel may start, and wait, as soon as this one has.
  std::vector<Buffer> buffers;
  std::vector<BoxMap> maps;
  std::vector<ValueInfo> values;
  Block body;

  Type type(Value value) const { return values[value.id].type; }
};

/// The values that an instruction reads itself, those that it carries or merges included, but not its blocks'.
std::vector<Value> operands(const Instruction& instruction);

/// Removes the instructions, the carried and merged values, and the branches that no effect depends on.
void remove_dead_code(Kernel& kernel);

std::string to_string(const Kernel& kernel);

/// Throws an internal error unless every value is defined once, before its uses, and the types agree.
void verify(const Kernel& kernel);

}  // namespace kiln::kir

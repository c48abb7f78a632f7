#include <bit>

#include "ir/kernel.h"
#include "support/error.h"
#include "support/overloaded.h"

namespace kiln::kir {
namespace {

class Verifier {
 public:
  explicit Verifier(const Kernel& kernel) : kernel_(kernel), states_(kernel.values.size()) {}

  /// Checks a block, and then `at_end` while its values are still visible.
  template <class AtEnd>
  void check(const Block& block, const AtEnd& at_end) {
    const std::size_t outside = visible_.size();
    for (const Instruction& instruction : block) {
      std::visit(Overloaded{[&](const Loop& loop) { check(loop); }, [&](const Branch& branch) { check(branch); },
                            [&](const auto& simple) {
                              for (const Value operand : operands(instruction)) use(operand);
                              check(simple, instruction.result ? kernel_.type(instruction.result) : Type{});
                            }},
                 instruction.operation);
      if (instruction.result) define(instruction.result);
    }
    at_end();
    for (; visible_.size() > outside; visible_.pop_back()) states_[visible_.back().id] = State::gone;
  }

 private:
  enum class State : std::uint8_t { unseen, visible, gone };

  void define(Value value) {
    const int lanes = kernel_.type(value).lanes;
    ensure(states_[value.id] == State::unseen, "a value is defined twice");
    ensure(std::has_single_bit(static_cast<unsigned>(lanes)) && lanes <= 16, "a vector has an impossible length");
    states_[value.id] = State::visible;
    visible_.push_back(value);
  }

  Type use(Value value) const {
    ensure(value && states_[value.id] == State::visible, "a value is used where it is not defined");
    return kernel_.type(value);
  }

  template <class Other>
  void check(const Other& /*operation*/, Type /*result*/) const {}

  void check(const Apply& apply, Type result) const {
    const ir::OperatorInfo& about = info(apply.op);
    const bool is_lookup = apply.op == ir::Operator::lookup;
    ensure(is_lookup || std::ssize(apply.operands) == about.arity, "an operator has the wrong number of operands");
    const DType element = use(apply.operands.back()).element;
    const DType first = is_lookup ? DType::u32 : apply.op == ir::Operator::select ? DType::boolean : element;
    for (std::size_t i = 0; i < apply.operands.size(); ++i) {
      const Type type = use(apply.operands[i]);
      ensure(type.lanes == 1 || type.lanes == result.lanes, "an operand has the wrong number of lanes");
      ensure(type.element == (i == 0 ? first : element), "an operand has the wrong type");
    }
    if (apply.op == ir::Operator::cast || apply.op == ir::Operator::convert) return;
    ensure(result.element == (about.is_test ? DType::boolean : element), "a result has the wrong type");
    ensure(apply.op == ir::Operator::select || element == ir::computing_type(element), "arithmetic in a storage type");
  }

  void check(const Pick& pick, Type result) const {
    ensure(std::ssize(pick.lanes) == result.lanes, "a pick has the wrong number of lanes");
    for (const Lane& lane : pick.lanes) {
      ensure(use(lane.source).element == result.element && lane.lane < use(lane.source).lanes,
             "a picked lane is missing");
    }
  }

  void check(const Load& load, Type result) const { check_access(load.address, result, load.mask); }

  void check(const Store& store, Type /*result*/) const {
    const Buffer& buffer = kernel_.buffers[store.address.buffer];
    ensure(buffer.written || buffer.space != Space::global, "a store goes to a read-only buffer");
    check_access(store.address, use(store.value), store.mask);
  }

  void check(const Hardware& hardware, Type /*result*/) const {
    const HardwareInfo& about = info(hardware.op);
    ensure(std::ssize(hardware.addresses) == about.addresses && std::ssize(hardware.operands) == about.operands,
           "a hardware operation has the wrong number of operands");
    const MultiplyAtom* atom = hardware.settings.atom;
    ensure(atom == nullptr || use(hardware.operands.front()) == Type{atom->input, atom->left_elements()},
           "a left operand does not fit its atom");
  }

  void check_access(const Address& address, Type type, Value mask) const {
    ensure(kernel_.buffers[address.buffer].element == type.element, "an access has the wrong type");
    ensure(!address.index || (use(address.index).lanes == 1 && is_integer(use(address.index).element)),
           "an address is no scalar integer");
    ensure(!mask || use(mask) == Type{DType::boolean, 1} || use(mask) == Type{DType::boolean, type.lanes},
           "a mask has the wrong type");
  }

  void check(const Loop& loop) {
    for (const Value bound : {loop.begin, loop.end, loop.step}) {
      ensure(use(bound) == kernel_.type(loop.counter), "a loop's bounds have the wrong type");
    }
    for (const Carried& carried : loop.carried) {
      ensure(use(carried.initial) == kernel_.type(carried.variable), "a carried value starts in the wrong type");
      define(carried.variable);
    }
    define(loop.counter);
    check(loop.body, [&] {
      for (const Carried& carried : loop.carried) {
        ensure(use(carried.next) == use(carried.variable), "a carried value changes its type");
      }
    });
    states_[loop.counter.id] = State::gone;
  }

  void check(const Branch& branch) {
    ensure(use(branch.condition) == Type{DType::boolean, 1}, "a branch's condition is no scalar boolean");
    for (const bool side : {true, false}) {
      check(side ? branch.if_true : branch.if_false, [&] {
        for (const Merged& merged : branch.merged) {
          ensure(use(side ? merged.if_true : merged.if_false) == kernel_.type(merged.result), "merged types differ");
        }
      });
    }
    for (const Merged& merged : branch.merged) define(merged.result);
  }

  const Kernel& kernel_;
  std::vector<State> states_;
  std::vector<Value> visible_;
};

}  // namespace

void verify(const Kernel& kernel) {
  Verifier(kernel).check(kernel.body, [] {});
}

}  // namespace kiln::kir

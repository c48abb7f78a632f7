#include "ir/kernel.h"

#include <algorithm>

#include "support/overloaded.h"

namespace kiln::kir {

std::vector<Value> operands(const Instruction& instruction) {
  std::vector<Value> values;
  std::visit(
      Overloaded{
          [](const Constant&) {},
          [](const Comment&) {},
          [&](const Apply& apply) { values = apply.operands; },
          [&](const Pick& pick) {
            for (const Lane& lane : pick.lanes) values.push_back(lane.source);
          },
          [&](const Load& load) { values = {load.address.origin, load.address.index, load.mask}; },
          [&](const Store& store) { values = {store.address.origin, store.address.index, store.value, store.mask}; },
          [&](const Call& call) {
            values = call.operands;
            values.insert(values.end(), {call.address.origin, call.address.index});
          },
          [&](const Hardware& hardware) {
            values = hardware.operands;
            for (const Address& address : hardware.addresses)
              values.insert(values.end(), {address.origin, address.index});
          },
          [&](const Loop& loop) {
            values = {loop.begin, loop.end, loop.step};
            for (const Carried& carried : loop.carried) values.insert(values.end(), {carried.initial, carried.next});
          },
          [&](const Branch& branch) {
            values = {branch.condition};
            for (const Merged& merged : branch.merged) values.insert(values.end(), {merged.if_true, merged.if_false});
          },
      },
      instruction.operation);
  std::erase(values, Value{});
  return values;
}

namespace {

bool has_effect(const Instruction& instruction) {
  const auto& operation = instruction.operation;
  const bool calls = std::holds_alternative<Call>(operation) || std::holds_alternative<Hardware>(operation);
  return std::holds_alternative<Store>(operation) || (calls && !instruction.result);
}

class Liveness {
 public:
  explicit Liveness(const Kernel& kernel) : needs_(kernel.values.size()), live_(kernel.values.size()) {
    survey(kernel.body);
    while (!pending_.empty()) {
      const Value value = pending_.back();
      pending_.pop_back();
      if (live_[value.id]) continue;
      live_[value.id] = true;
      pending_.append_range(needs_[value.id]);
    }
  }

  /// Removes what is dead, and says whether more than comments remain.
  bool sweep(Block& block) const {
    Block kept;
    for (Instruction& instruction : block) {
      if (survives(instruction)) kept.push_back(std::move(instruction));
    }
    block = std::move(kept);
    return !std::ranges::all_of(block,
                                [](const Instruction& i) { return std::holds_alternative<Comment>(i.operation); });
  }

 private:
  /// Records what each value needs, and says whether the block has an effect.
  bool survey(const Block& block) {
    bool effect = false;
    for (const Instruction& instruction : block) {
      std::vector<Value> needed;
      bool acts = false;
      if (const auto* loop = std::get_if<Loop>(&instruction.operation)) {
        needed = {loop->begin, loop->end, loop->step};
        needs_[loop->counter.id] = needed;
        for (const Carried& c : loop->carried) needs_[c.variable.id] = {loop->counter, c.initial, c.next};
        acts = survey(loop->body);
      } else if (const auto* branch = std::get_if<Branch>(&instruction.operation)) {
        needed = {branch->condition};
        for (const Merged& m : branch->merged) needs_[m.result.id] = {branch->condition, m.if_true, m.if_false};
        acts = survey(branch->if_true);
        acts |= survey(branch->if_false);
      } else {
        needed = operands(instruction);
        if (instruction.result) needs_[instruction.result.id] = needed;
        acts = has_effect(instruction);
      }
      if (acts) pending_.append_range(needed);
      effect |= acts;
    }
    return effect;
  }

  bool survives(Instruction& instruction) const {
    if (auto* loop = std::get_if<Loop>(&instruction.operation)) {
      std::erase_if(loop->carried, [&](const Carried& carried) { return !live_[carried.variable.id]; });
      return sweep(loop->body) || !loop->carried.empty();
    }
    if (auto* branch = std::get_if<Branch>(&instruction.operation)) {
      std::erase_if(branch->merged, [&](const Merged& merged) { return !live_[merged.result.id]; });
      const bool true_remains = sweep(branch->if_true);
      return sweep(branch->if_false) || true_remains || !branch->merged.empty();
    }
    return !instruction.result || has_effect(instruction) || live_[instruction.result.id];
  }

  std::vector<std::vector<Value>> needs_;
  std::vector<bool> live_;
  std::vector<Value> pending_;
};

}  // namespace

void remove_dead_code(Kernel& kernel) { Liveness(kernel).sweep(kernel.body); }

}  // namespace kiln::kir

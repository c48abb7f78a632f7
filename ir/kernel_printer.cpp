#include <fmt/format.h>

#include <array>

#include "ir/kernel.h"
#include "support/names.h"
#include "support/overloaded.h"

namespace kiln::kir {
namespace {

constexpr std::array kSpaceNames = {"global", "local", "thread"};
constexpr std::array kBuiltinNames = {"thread_id",   "group_id", "group_count", "size",          "map",
                                      "any",         "all",      "barrier",     "await_earlier", "cluster_barrier",
                                      "shuffle_xor", "arrive",   "await",       "increment",     "prefetch"};

class Printer {
 public:
  explicit Printer(const Kernel& kernel) : kernel_(kernel) {}

  std::string print() {
    line(fmt::format("kernel {}: {} of {}", kernel_.name, counted(kernel_.grid.groups, "group"),
                     counted(kernel_.grid.threads, "thread")));
    for (const Buffer& buffer : kernel_.buffers) {
      line(fmt::format("  {} {} {}[{}]", kSpaceNames[static_cast<int>(buffer.space)], name_of(buffer.element),
                       buffer.name, buffer.space == Space::global ? "" : std::to_string(buffer.elements)));
    }
    block(kernel_.body);
    return text_;
  }

 private:
  void line(std::string_view text) { text_ += fmt::format("{:{}}{}\n", "", indent_, text); }
  std::string name(Value value) const { return fmt::format("%{}{}", value.id, suffix(kernel_.values[value.id].name)); }
  static std::string suffix(const std::string& hint) { return hint.empty() ? "" : "." + hint; }

  std::string declare(Value value) const {
    const Type type = kernel_.type(value);
    return fmt::format("{}: {}{}", name(value), name_of(type.element),
                       type.lanes > 1 ? fmt::format("x{}", type.lanes) : "");
  }

  std::string list(const std::vector<Value>& values) const {
    std::vector<std::string> names;
    names.reserve(values.size());
    for (const Value value : values) names.push_back(name(value));
    return fmt::to_string(fmt::join(names, ", "));
  }

  std::string place(const Address& address, Value mask = {}) const {
    return fmt::format("{}[{}{}{}] aligned {}{}", kernel_.buffers[address.buffer].name,
                       address.origin ? name(address.origin) + " + " : "",
                       address.index ? name(address.index) + " + " : "", address.displacement, address.alignment,
                       mask ? " where " + name(mask) : "");
  }

  void block(const Block& instructions) {
    indent_ += 2;
    for (const Instruction& instruction : instructions) {
      const std::string result = instruction.result ? declare(instruction.result) + " = " : "";
      std::visit(Overloaded{[&](const Loop& loop) { print(loop); }, [&](const Branch& branch) { print(branch); },
                            [&](const auto& simple) { line(result + describe(simple)); }},
                 instruction.operation);
    }
    indent_ -= 2;
  }

  static std::string describe(const Constant& constant) {
    return std::visit([](auto number) { return fmt::to_string(number); }, constant.value);
  }
  static std::string describe(const Comment& comment) { return "# " + comment.text; }
  std::string describe(const Apply& apply) const {
    return fmt::format("{}({})", info(apply.op).name, list(apply.operands));
  }
  std::string describe(const Load& load) const { return "load " + place(load.address, load.mask); }
  std::string describe(const Store& store) const {
    return fmt::format("store {} to {}", name(store.value), place(store.address, store.mask));
  }
  std::string describe(const Pick& pick) const {
    std::vector<std::string> lanes;
    lanes.reserve(pick.lanes.size());
    for (const Lane& lane : pick.lanes) lanes.push_back(fmt::format("{}[{}]", name(lane.source), lane.lane));
    return fmt::format("pick({})", fmt::join(lanes, ", "));
  }
  std::string describe(const Call& call) const {
    const bool addressed = call.builtin >= Builtin::arrive;
    return fmt::format("{}({}){}", kBuiltinNames[static_cast<int>(call.builtin)], list(call.operands),
                       addressed ? " at " + place(call.address) : "");
  }

  std::string describe(const Hardware& hardware) const {
    std::string text = fmt::format("{}({})", info(hardware.op).name, list(hardware.operands));
    for (const Address& address : hardware.addresses) text += " at " + place(address);
    const HardwareSettings& settings = hardware.settings;
    if (settings.count != 0) text += fmt::format(" count {}", settings.count);
    if (settings.pitch != 0) text += fmt::format(" pitch {}", settings.pitch);
    return text + (settings.transposed ? " transposed" : "") + (settings.fresh ? " fresh" : "");
  }

  void print(const Loop& loop) {
    for (const Carried& carried : loop.carried)
      line(fmt::format("{} = {}", declare(carried.variable), name(carried.initial)));
    line(fmt::format("for {} from {} to {} by {}", declare(loop.counter), name(loop.begin), name(loop.end),
                     name(loop.step)));
    block(loop.body);
    for (const Carried& carried : loop.carried)
      line(fmt::format("  next {} = {}", name(carried.variable), name(carried.next)));
  }

  void print(const Branch& branch) {
    line("if " + name(branch.condition));
    block(branch.if_true);
    if (!branch.if_false.empty()) line("else");
    block(branch.if_false);
    for (const Merged& merged : branch.merged) {
      line(fmt::format("{} = merge({}, {})", declare(merged.result), name(merged.if_true), name(merged.if_false)));
    }
  }

  const Kernel& kernel_;
  std::string text_;
  int indent_ = 0;
};

}  // namespace

std::string to_string(const Kernel& kernel) { return Printer(kernel).print(); }

}  // namespace kiln::kir

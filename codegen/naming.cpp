#include "codegen/naming.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "support/overloaded.h"

namespace kiln::codegen {
namespace {

using ir::Operator;

/// What operators give. The others' results go by the operators' own names.
constexpr std::pair<Operator, std::string_view> kResults[] = {
    {Operator::add, "added"},       {Operator::subtract, "difference"}, {Operator::multiply, "product"},
    {Operator::divide, "quotient"}, {Operator::min, "least"},           {Operator::max, "most"},
    {Operator::negate, "negated"},  {Operator::select, "chosen"},       {Operator::lookup, "entry"},
    {Operator::exp, "power"},       {Operator::exp2, "power"},          {Operator::sqrt, "root"},
};

class Namer {
 public:
  explicit Namer(const kir::Kernel& kernel) : kernel_(kernel) {
    for (const kir::ValueInfo& value : kernel.values) names_.push_back(value.name);
  }

  std::vector<std::string> run() && {
    name_by_use(kernel_.body);
    name_by_origin(kernel_.body);
    return std::move(names_);
  }

 private:
  void suggest(kir::Value value, std::string_view name) {
    if (value && names_[value.id].empty()) names_[value.id] = name;
  }

  void suggest_position(const kir::Address& address) {
    if (address.index) suggest(address.index, kernel_.buffers[address.buffer].name + "_at");
    if (address.origin) suggest(address.origin, kernel_.buffers[address.buffer].name + "_start");
  }

  void name_by_use(const kir::Block& block) {
    for (const kir::Instruction& instruction : block) {
      std::visit(Overloaded{
                     [&](const kir::Load& load) { suggest_position(load.address); },
                     [&](const kir::Store& store) { suggest_position(store.address); },
                     [&](const kir::Call& call) { suggest_position(call.address); },
                     [&](const kir::Hardware& hardware) {
                       for (const kir::Address& address : hardware.addresses) suggest_position(address);
                     },
                     [&](const kir::Loop& loop) { name_by_use(loop.body); },
                     [&](const kir::Branch& branch) {
                       name_by_use(branch.if_true);
                       name_by_use(branch.if_false);
                     },
                     [](const auto&) {},
                 },
                 instruction.operation);
    }
  }

  void name_by_origin(const kir::Block& block) {
    for (const kir::Instruction& instruction : block) {
      const kir::Value value = instruction.result;
      if (value && kernel_.type(value).element == DType::boolean)
        suggest(value, kernel_.type(value).lanes > 1 ? "mask" : "ok");
      std::visit(Overloaded{
                     [&](const kir::Load& load) { suggest(value, kernel_.buffers[load.address.buffer].name); },
                     [&](const kir::Apply& apply) { suggest(value, name_of(apply, value)); },
                     [&](const kir::Pick& pick) { suggest(value, names_[pick.lanes.front().source.id]); },
                     [&](const kir::Call& call) {
                       if (call.builtin == kir::Builtin::shuffle_xor) suggest(value, "other");
                     },
                     [&](const kir::Loop& loop) {
                       for (const kir::Carried& carried : loop.carried) suggest(carried.variable, "running");
                       name_by_origin(loop.body);
                     },
                     [&](const kir::Branch& branch) {
                       name_by_origin(branch.if_true);
                       name_by_origin(branch.if_false);
                       for (const kir::Merged& merged : branch.merged)
                         suggest(merged.result, names_[merged.if_true.id]);
                     },
                     [](const auto&) {},
                 },
                 instruction.operation);
    }
  }

  std::string_view name_of(const kir::Apply& apply, kir::Value result) const {
    if (!is_real(kernel_.type(result).element)) return "";
    if (apply.op == Operator::cast || apply.op == Operator::convert) return names_[apply.operands[0].id];
    const auto* row = std::ranges::find(kResults, apply.op, &std::pair<Operator, std::string_view>::first);
    return row == std::end(kResults) ? info(apply.op).name : row->second;
  }

  const kir::Kernel& kernel_;
  std::vector<std::string> names_;
};

}  // namespace

std::vector<std::string> suggest_names(const kir::Kernel& kernel) { return Namer(kernel).run(); }

}  // namespace kiln::codegen

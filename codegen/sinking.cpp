#include "codegen/sinking.h"

#include <map>
#include <utility>

namespace kiln::codegen {
namespace {

bool can_sink(const kir::Kernel& kernel, const kir::Instruction& instruction) {
  if (const auto* load = std::get_if<kir::Load>(&instruction.operation)) {
    const kir::Buffer& buffer = kernel.buffers[load->address.buffer];
    return buffer.space == kir::Space::global && !buffer.written && !buffer.aliased;
  }
  if (const auto* apply = std::get_if<kir::Apply>(&instruction.operation)) {
    return is_real(kernel.type(instruction.result).element) &&
           (apply->op == ir::Operator::multiply || apply->op == ir::Operator::cast ||
            apply->op == ir::Operator::select);
  }
  return std::holds_alternative<kir::Pick>(instruction.operation);
}

class Sinker {
 public:
  explicit Sinker(const kir::Kernel& kernel) : kernel_(kernel) {}

  kir::Block run(kir::Block block) && {
    for (kir::Instruction& instruction : block) {
      if (can_sink(kernel_, instruction)) {
        waiting_.emplace(instruction.result, std::move(instruction));
        continue;
      }
      if (auto* loop = std::get_if<kir::Loop>(&instruction.operation)) enter(loop->body);
      if (auto* branch = std::get_if<kir::Branch>(&instruction.operation)) {
        enter(branch->if_true);
        enter(branch->if_false);
      }
      place(std::move(instruction));
    }
    place_all();
    return std::move(placed_);
  }

 private:
  void enter(kir::Block& inner) {
    place_all();
    inner = Sinker(kernel_).run(std::move(inner));
  }

  void place(kir::Instruction instruction) {
    for (const kir::Value operand : kir::operands(instruction)) {
      if (auto node = waiting_.extract(operand)) place(std::move(node.mapped()));
    }
    placed_.push_back(std::move(instruction));
  }

  void place_all() {
    while (!waiting_.empty()) place(std::move(waiting_.extract(waiting_.begin()).mapped()));
  }

  const kir::Kernel& kernel_;
  std::map<kir::Value, kir::Instruction> waiting_;
  kir::Block placed_;
};

}  // namespace

void sink_loads(kir::Kernel& kernel) { kernel.body = Sinker(kernel).run(std::move(kernel.body)); }

}  // namespace kiln::codegen

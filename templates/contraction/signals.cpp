#include "templates/contraction/signals.h"

namespace kiln::templates::contraction {

using kir::Hardware;
using kir::HardwareOp;

Signals::Signals(kir::Builder& builder, const std::string& name, int slots, int arrivals)
    : builder_(builder), slots_(slots), buffer_(builder.add_buffer({name, DType::u64, kir::Space::local, slots})) {
  builder.when(builder.test(ir::Condition::zero(builder.thread_id())), [&] {
    for (int slot = 0; slot < slots; ++slot)
      builder.emit(Hardware{HardwareOp::init_signal, {builder.address(buffer_, slot)}, {}, {.count = arrivals}});
    builder.emit(Hardware{HardwareOp::publish_local});
  });
}

kir::Address Signals::address(const ir::Index& event) const {
  return builder_.address(buffer_, (event + slots_) % slots_);
}

void Signals::await(const ir::Index& event) const {
  const ir::Index later = event + 2 * slots_;
  builder_.emit(Hardware{HardwareOp::await_signal, {address(event)}, {builder_.index(later / slots_ % 2)}});
}

void Signals::arrive(const ir::Index& event, const std::vector<ir::Condition>& wanted) const {
  kir::Value all = builder_.boolean(true);
  for (const ir::Condition& one : wanted) all = builder_.apply(ir::Operator::bit_and, {all, builder_.test(one)});
  builder_.emit(Hardware{HardwareOp::arrive, {address(event)}, {all}});
}

}  // namespace kiln::templates::contraction

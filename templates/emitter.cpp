#include "templates/emitter.h"

#include <algorithm>

namespace kiln::templates {
namespace {

/// The positions that may be read if any may. Where the end is a run-time value, it is as aligned as that.
ir::Interval span_of(const ir::SizedType& type) {
  if (!type.is_dynamic()) return {type.lowest(), type.highest()};
  int64_t aligned = std::ranges::any_of(type.strides, [](int64_t stride) { return stride < 0; }) ? 1 : kAlignment;
  while (type.end() % aligned != 0) aligned /= 2;
  return {0, aligned - 1};
}

}  // namespace

Emitter::Emitter(const Problem& problem, const Memory& memory, Grid grid)
    : Builder(grid), problem_(problem), memory_(memory) {
  if (memory.cuts().empty()) return;
  kernel().bricks = count_bricks(memory.cuts());
  const ir::Variable launched("launched", kMostGroups);
  bind(launched, emit(kir::Call{.builtin = kir::Builtin::group_id}, kir::Type{DType::u32}));
  if (const std::optional<ir::Variable> group = group_id().as_variable())
    bind(*group, index(ir::Index(launched) % grid.groups));
  brick_ = ir::Index(launched) / grid.groups;
  enter_brick(memory.cuts(), brick_);
}

void Emitter::enter_brick(const Cuts& cuts, const ir::Index& brick) {
  kir::Value rest = index(brick);
  const DType element = type(rest).element;
  for (auto cut = cuts.rbegin(); cut + 1 != cuts.rend(); ++cut) {
    // What no loop changes may be computed before a loop that makes no trip, so it must not divide by 0.
    const kir::Value count = cast(element, index(max(cut->count(), 1)));
    bind(cut->number(), apply(ir::Operator::remainder, {rest, count}));
    rest = apply(ir::Operator::floor_divide, {rest, count});
  }
  bind(cuts.front().number(), rest);
}

ir::Index Emitter::values_inside(const ir::Variable& variable) const {
  const auto cut = std::ranges::find(memory_.cuts(), variable, &Cut::within);
  // A piece past the end of an empty row still stores what the row has in common.
  return cut == memory_.cuts().end() || cut->count().range().low > 0 ? variable.extent() : cut->left();
}

kir::Values Emitter::repeat_for_sizes(const std::string& name, const ir::Index& trips, const kir::Values& initial,
                                      const Body& body) {
  const kir::Value end = index(max(trips, 0));
  const DType counter = type(end).element;
  return loop({name, std::max<int64_t>(trips.range().high, 2)}, constant(counter, 0), end, constant(counter, 1),
              initial, body);
}

kir::BufferId Emitter::add_to_brick(kir::Buffer buffer) {
  const int64_t pitch = buffer.space == kir::Space::global ? memory_.brick_pitch(buffer.argument) : 0;
  const ir::Index origin = brick_ * (pitch / size_of(buffer.element));
  const kir::BufferId id = add_buffer(std::move(buffer));
  move_origin(id, origin);
  return id;
}

Region Emitter::tensor(ir::TensorId id) {
  if (const auto found = tensors_.find(id); found != tensors_.end()) return found->second;
  const std::vector<ir::Tensor>& tensors = problem_.program.tensors;
  const ir::Tensor& tensor = tensors[id];
  const auto& stores = problem_.group.stores;
  const auto overwrites = [&](const ir::Store& store) { return tensors[store.tensor].same_as == id; };
  const kir::BufferId buffer = add_to_brick({
      .name = tensor.name,
      .element = tensor.type.dtype,
      .argument = memory_.locate(id),
      .written = std::ranges::contains(stores, id, &ir::Store::tensor),
      .aliased = tensor.same_as.has_value() || std::ranges::any_of(stores, overwrites),
  });
  return tensors_[id] = {buffer, span_of(tensor.type), tensor.type.offset};
}

void Emitter::look_ahead(ir::TensorId id, int64_t elements) {
  if (!is_worth_prefetching(problem_.program.tensors[id].type)) return;
  tensor(id);
  tensors_[id].lookahead = elements;
}

Region Emitter::region(kir::Buffer buffer) {
  const ir::Interval span{0, buffer.elements - 1};
  const std::vector<kir::Buffer>& buffers = kernel().buffers;
  const auto same = std::ranges::find_if(buffers, [&](const kir::Buffer& other) {
    return buffer.space == kir::Space::global && other.space == buffer.space && other.argument == buffer.argument;
  });
  if (same != buffers.end()) return {.buffer = static_cast<kir::BufferId>(same - buffers.begin()), .span = span};
  return {.buffer = add_to_brick(std::move(buffer)), .span = span};
}

kir::BufferId Emitter::add_local(std::string name, DType element, int64_t elements) {
  return add_buffer({.name = std::move(name), .element = element, .space = kir::Space::local, .elements = elements});
}

void Emitter::for_share(const std::string& name, const ir::Index& share, int64_t length, int64_t total,
                        const std::function<void(const ir::Index&)>& body) {
  const ir::Index first = share * length;
  if (total % length != 0) return for_range({name, total}, first, min(first + length, total), 1, body);
  repeat(name, length, {}, [&](const ir::Index& number, const kir::Values&) {
    body(first + number);
    return kir::Values{};
  });
}

void Emitter::for_turns(const std::string& name, const ir::Index& first, int64_t step, int64_t total,
                        const std::function<void(const ir::Index&)>& body) {
  for_range({name, total}, first, total, step, body);
}

void Emitter::for_range(const ir::Variable& counter, const ir::Index& begin, const ir::Index& end, int64_t step,
                        const std::function<void(const ir::Index&)>& body) {
  const DType wide_enough = type(index(end + step)).element;
  const auto bound = [&](const ir::Index& value) { return cast(wide_enough, index(value)); };
  loop(counter, bound(begin), bound(end), bound(step), {}, [&](const ir::Index& number, const kir::Values&) {
    body(number);
    return kir::Values{};
  });
}

void Emitter::release_local_memory() {
  if (std::ranges::contains(kernel().buffers, kir::Space::local, &kir::Buffer::space)) barrier();
}

void Emitter::stream_outputs() {
  for (const auto& [id, region] : tensors_) {
    kir::Buffer& buffer = kernel().buffers[region.buffer];
    const int64_t bytes = problem_.program.tensors[id].type.elements() * size_of(buffer.element);
    buffer.streamed = buffer.written && !buffer.aliased && bytes >= kLeastStreamedBytes;
  }
}

bool is_worth_prefetching(const TensorType& type) {
  constexpr int64_t kLeastBytes = 1 << 20;
  return type.elements() * size_of(type.dtype) >= kLeastBytes;
}

ir::Index position(const ir::SizedType& type, const std::vector<ir::Index>& subscripts) {
  ir::Index sum;
  for (std::size_t d = 0; d < subscripts.size(); ++d) sum = sum + subscripts[d] * type.stride(d);
  return sum;
}

std::vector<ir::Condition> bounds(const ir::SizedType& type, const std::vector<ir::Index>& subscripts) {
  std::vector<ir::Condition> conditions;
  for (std::size_t d = 0; d < subscripts.size(); ++d) {
    conditions.push_back(ir::Condition::non_negative(subscripts[d]));
    conditions.push_back(ir::Condition::less(subscripts[d], type.size(d)));
  }
  std::erase_if(conditions, [](const ir::Condition& condition) { return condition.decide() == true; });
  return conditions;
}

}  // namespace kiln::templates

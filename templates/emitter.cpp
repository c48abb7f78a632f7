#include "templates/emitter.h"

#include <algorithm>

namespace kiln::templates {

Region Emitter::tensor(ir::TensorId id) {
  if (const auto found = tensors_.find(id); found != tensors_.end()) return found->second;
  const std::vector<ir::Tensor>& tensors = problem_.program.tensors;
  const ir::Tensor& tensor = tensors[id];
  const auto& stores = problem_.group.stores;
  const auto overwrites = [&](const ir::Store& store) { return tensors[store.tensor].same_as == id; };
  const kir::BufferId buffer = add_buffer({
      .name = tensor.name,
      .element = tensor.type.dtype,
      .argument = memory_.locate(id),
      .written = std::ranges::count(stores, id, &ir::Store::tensor) > 0,
      .aliased = tensor.same_as.has_value() || std::ranges::any_of(stores, overwrites),
  });
  return tensors_[id] = {buffer, {tensor.type.lowest(), tensor.type.highest()}, tensor.type.offset};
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
  return {.buffer = add_buffer(std::move(buffer)), .span = span};
}

void Emitter::for_share(const std::string& name, const ir::Index& share, int64_t length, int64_t total,
                        const std::function<void(const ir::Index&)>& body) {
  const ir::Index first = share * length;
  const auto trip = [&](const ir::Index& number, const kir::Values&) {
    body(total % length == 0 ? first + number : number);
    return kir::Values{};
  };
  if (total % length == 0) {
    repeat(name, length, {}, trip);
    return;
  }
  const DType counter = type(index(first + length)).element;
  const auto bound = [&](const ir::Index& value) { return cast(counter, index(value)); };
  loop({name, total}, bound(first), bound(min(first + length, total)), bound(1), {}, trip);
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

ir::Index position(const TensorType& type, const std::vector<ir::Index>& subscripts) {
  ir::Index sum;
  for (std::size_t d = 0; d < subscripts.size(); ++d) sum = sum + subscripts[d] * type.strides[d];
  return sum;
}

std::vector<ir::Condition> bounds(const TensorType& type, const std::vector<ir::Index>& subscripts) {
  std::vector<ir::Condition> conditions;
  for (std::size_t d = 0; d < subscripts.size(); ++d) {
    conditions.push_back(ir::Condition::non_negative(subscripts[d]));
    conditions.push_back(ir::Condition::less(subscripts[d], type.shape[d]));
  }
  std::erase_if(conditions, [](const ir::Condition& condition) { return condition.decide() == true; });
  return conditions;
}

}  // namespace kiln::templates

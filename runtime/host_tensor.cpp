#include "kiln/host_tensor.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "runtime/loaded_plan.h"
#include "runtime/sized_plan.h"
#include "support/error.h"
#include "support/names.h"

namespace kiln {
namespace {

using std::int64_t;

static_assert(__STDCPP_DEFAULT_NEW_ALIGNMENT__ >= kAlignment);

struct BFloat16 {
  std::uint16_t bits = 0;

  BFloat16() = default;
  explicit BFloat16(double value) {
    constexpr std::uint32_t kQuiet = 0x40'0000;
    const auto wide = std::bit_cast<std::uint32_t>(static_cast<float>(value));
    const std::uint32_t nearest_even = wide + 0x7fff + (wide >> 16 & 1);
    bits = static_cast<std::uint16_t>((value != value ? wide | kQuiet : nearest_even) >> 16);
  }
  explicit operator double() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
};

/// How the elements of one type are moved. Their addresses need not be aligned.
struct Element {
  double (*load)(const std::byte*);
  void (*store)(std::byte*, double);
};

template <class T>
constexpr Element kElementOf = {
    .load =
        [](const std::byte* place) {
          T element;
          std::memcpy(&element, place, sizeof element);
          return static_cast<double>(element);
        },
    .store =
        [](std::byte* place, double value) {
          const auto element = static_cast<T>(value);
          std::memcpy(place, &element, sizeof element);
        },
};

/// In the order of `DType`.
constexpr Element kElements[] = {kElementOf<_Float16>,      kElementOf<BFloat16>,      kElementOf<float>,
                                 kElementOf<double>,        kElementOf<std::int8_t>,   kElementOf<std::uint8_t>,
                                 kElementOf<std::int16_t>,  kElementOf<std::uint16_t>, kElementOf<std::int32_t>,
                                 kElementOf<std::uint32_t>, kElementOf<std::int64_t>,  kElementOf<std::uint64_t>,
                                 kElementOf<bool>};

std::byte* origin_of(const TensorView& tensor) {
  if (tensor.origin().kind != DeviceKind::cpu) refuse("this tensor must be in the host's memory");
  return static_cast<std::byte*>(tensor.origin().handle) + tensor.origin().offset;
}

/// Whether the elements fill one block of memory, in the same order in both tensors.
bool share_dense_layout(const TensorType& a, const TensorType& b) {
  std::vector<int> order(a.shape.size());
  for (std::size_t d = 0; d < order.size(); ++d) order[d] = static_cast<int>(d);
  std::ranges::sort(order, std::greater(), [&](int d) { return std::pair(a.strides[d], a.shape[d]); });
  return a.dtype == b.dtype && a.strides == b.strides &&
         a.strides == TensorType::dense(a.dtype, a.shape, order).strides;
}

/// Calls `move` with the addresses of each pair of elements, from `dimension` inwards.
template <class Move>
void for_each_pair(const TensorView& to, const TensorView& from, std::size_t dimension, std::byte* target,
                   const std::byte* source, const Move& move) {
  if (dimension == to.rank()) return move(target, source);
  const int64_t target_step = to.strides()[dimension] * size_of(to.dtype());
  const int64_t source_step = from.strides()[dimension] * size_of(from.dtype());
  for (int64_t i = 0; i < to.shape()[dimension]; ++i) {
    for_each_pair(to, from, dimension + 1, target + i * target_step, source + i * source_step, move);
  }
}

void require_match(const TensorInfo& expected, const TensorView& given) {
  if (given.dtype() != expected.type.dtype || !std::ranges::equal(given.shape(), expected.type.shape)) {
    refuse("{} is {}, but the kernel was compiled for {}", expected.name, to_string(given.type()),
           to_string(expected.type));
  }
}

void upload(const Stream& stream, const Buffer& buffer, const TensorType& type, const TensorView& from) {
  if (share_dense_layout(type, from.type())) {
    return stream.write(buffer.at(type.origin_bytes()), origin_of(from), type.elements() * size_of(type.dtype));
  }
  stream.write(buffer, HostTensor(type, from).storage().data(), type.storage_bytes());
}

void download(const Stream& stream, const TensorView& to, const Buffer& buffer, const TensorType& type) {
  if (share_dense_layout(type, to.type())) {
    return stream.read(origin_of(to), buffer.at(type.origin_bytes()), type.elements() * size_of(type.dtype));
  }
  HostTensor staged(type);
  stream.read(staged.storage().data(), buffer, type.storage_bytes());
  copy_elements(to, staged.view());
}

}  // namespace

HostTensor::HostTensor(TensorType type) : type_(std::move(type)), storage_(type_.storage_bytes()) {}

HostTensor::HostTensor(TensorType type, const TensorView& elements) : HostTensor(std::move(type)) {
  copy_elements(view(), elements);
}

TensorView HostTensor::view() const {
  return {storage_.data() + type_.origin_bytes(), type_.dtype, type_.shape, type_.strides};
}

void copy_elements(const TensorView& to, const TensorView& from) {
  if (!std::ranges::equal(to.shape(), from.shape())) {
    refuse("cannot copy {} to {}: the shapes differ", to_string(from.type()), to_string(to.type()));
  }
  const int64_t elements = to.type().elements();
  const int size = size_of(to.dtype());
  if (elements == 0) return;
  if (share_dense_layout(to.type(), from.type())) {
    std::memcpy(origin_of(to), origin_of(from), elements * size);
  } else if (to.dtype() == from.dtype()) {
    for_each_pair(to, from, 0, origin_of(to), origin_of(from),
                  [size](std::byte* target, const std::byte* source) { std::memcpy(target, source, size); });
  } else {
    const auto load = kElements[static_cast<std::size_t>(from.dtype())].load;
    const auto store = kElements[static_cast<std::size_t>(to.dtype())].store;
    for_each_pair(to, from, 0, origin_of(to), origin_of(from),
                  [=](std::byte* target, const std::byte* source) { store(target, load(source)); });
  }
}

void run_from_host(const Kernel& kernel, Tensors inputs, Tensors outputs) {
  if (inputs.size() != kernel.inputs().size() || outputs.size() != kernel.outputs().size()) {
    refuse("the kernel takes {} and {}, but was given {} and {}", counted(kernel.inputs().size(), "input"),
           counted(kernel.outputs().size(), "output"), inputs.size(), outputs.size());
  }
  const runtime::SizedPlan sized(*kernel.loaded().plan, inputs, outputs);
  const Stream stream = kernel.device().stream();
  std::vector<Buffer> sources, results;
  std::vector<TensorView> source_views, result_views;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const TensorInfo input = sized.info(i);
    require_match(input, inputs[i]);
    sources.emplace_back(kernel.device(), input.type.storage_bytes());
    source_views.push_back(sources.back().view(input.type));
    upload(stream, sources.back(), input.type, inputs[i]);
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const TensorInfo output = sized.info(inputs.size() + i);
    require_match(output, outputs[i]);
    results.push_back(output.same_as < 0 ? Buffer(kernel.device(), output.type.storage_bytes())
                                         : sources[output.same_as]);
    result_views.push_back(results.back().view(output.type));
  }
  const Buffer workspace(kernel.device(), sized.workspace_bytes());
  kernel.launch(stream, source_views, result_views, workspace);
  for (std::size_t i = 0; i < outputs.size(); ++i)
    download(stream, outputs[i], results[i], sized.info(inputs.size() + i).type);
  stream.synchronize();
}

}  // namespace kiln

#include "runtime/views.h"

#include <dlpack/dlpack.h>

#include <algorithm>
#include <cstdlib>

#include "plan/overlap.h"
#include "support/error.h"
#include "support/names.h"

namespace kiln {
namespace {

constexpr std::array<std::string_view, 3> kKindNames = {"the host's", "CUDA", "OpenCL"};

DType dtype_of(DLDataType type) {
  constexpr int kDLBoolean = 6;  // Newer than the oldest dlpack.h that builds kiln.
  constexpr std::array<int, kDTypeNames.size()> kCodes = {kDLFloat, kDLBfloat, kDLFloat,  kDLFloat, kDLInt,
                                                          kDLUInt,  kDLInt,    kDLUInt,   kDLInt,   kDLUInt,
                                                          kDLInt,   kDLUInt,   kDLBoolean};
  for (std::size_t i = 0; i < kCodes.size(); ++i) {
    const auto dtype = static_cast<DType>(i);
    if (type.code == kCodes[i] && type.bits == 8 * size_of(dtype) && type.lanes == 1) return dtype;
  }
  refuse("kiln has no type for DLPack's code {} with {} bits and {} lanes", type.code, type.bits, type.lanes);
}

DeviceKind kind_of(DLDeviceType type) {
  if (type == kDLCPU || type == kDLCUDAHost) return DeviceKind::cpu;
  if (type == kDLCUDA || type == kDLCUDAManaged) return DeviceKind::cuda;
  if (type == kDLOpenCL) return DeviceKind::opencl;
  refuse("kiln has no back end for DLPack's device type {}", static_cast<int>(type));
}

}  // namespace

TensorView::TensorView(const MemoryView& origin, DType dtype, List<std::int64_t> shape, List<std::int64_t> strides)
    : origin_(origin), dtype_(dtype), rank_(static_cast<int>(shape.size())) {
  constexpr __int128 kMaxBytes = std::int64_t{1} << 62;
  if (shape.size() > kMaxRank) refuse("a tensor has {} dimensions, and the limit is {}", shape.size(), kMaxRank);
  if (!strides.empty() && strides.size() != shape.size()) {
    refuse("a tensor has {} but {}", counted(shape.size(), "dimension"), counted(strides.size(), "stride"));
  }
  // The strides that no element depends on are made row-major, so that equal layouts compare equal.
  const bool row_major = strides.empty() || std::ranges::contains(shape, 0);
  __int128 elements = 1;
  __int128 span = 1;
  for (std::size_t d = shape.size(); d-- > 0;) {
    if (shape[d] < 0) refuse("a tensor has the negative size {}", shape[d]);
    shape_[d] = shape[d];
    strides_[d] = row_major || shape[d] == 1 ? static_cast<std::int64_t>(elements) : strides[d];
    const __int128 extent = std::max<std::int64_t>(shape[d], 1);
    elements *= extent;
    span += (extent - 1) * strides_[d] * (strides_[d] < 0 ? -1 : 1);
    if (std::max(elements, span) > kMaxBytes / size_of(dtype))
      refuse("a tensor is larger than the limit of 2^62 bytes");
  }
}

TensorView::TensorView(const void* origin, DType dtype, List<std::int64_t> shape, List<std::int64_t> strides)
    : TensorView(MemoryView{.handle = const_cast<void*>(origin)}, dtype, shape, strides) {}

TensorView TensorView::from_dlpack(const void* dl_tensor) {
  const auto& tensor = *static_cast<const DLTensor*>(dl_tensor);
  const DeviceKind kind = kind_of(tensor.device.device_type);
  const auto rank = static_cast<std::size_t>(tensor.ndim);
  const DType dtype = dtype_of(tensor.dtype);
  // CuPy divides a negative stride by the element's size as if it were unsigned. In bytes it is right again.
  std::array<std::int64_t, kMaxRank> strides{};
  const std::size_t given = tensor.strides != nullptr ? std::min<std::size_t>(rank, kMaxRank) : 0;
  for (std::size_t d = 0; d < given; ++d)
    strides[d] =
        static_cast<std::int64_t>(static_cast<std::uint64_t>(tensor.strides[d]) * size_of(dtype)) / size_of(dtype);
  return {MemoryView{.kind = kind,
                     .handle = tensor.data,
                     .offset = static_cast<std::int64_t>(tensor.byte_offset),
                     .device = tensor.device.device_type == kDLCUDA ? tensor.device.device_id : -1},
          dtype,
          {tensor.shape, rank},
          {strides.data(), given}};
}

TensorType TensorView::type() const {
  TensorType type{
      .dtype = dtype_, .shape = {shape().begin(), shape().end()}, .strides = {strides().begin(), strides().end()}};
  if (type.elements() > 0) type.offset = runtime::misalignment(origin_) / size_of(dtype_);
  return type;
}

namespace runtime {

std::int64_t misalignment(const MemoryView& memory) {
  // A `cl_mem` is no address, but its memory starts at an aligned one.
  const auto base = memory.kind == DeviceKind::opencl ? 0 : reinterpret_cast<std::uintptr_t>(memory.handle);
  return static_cast<std::int64_t>((base + memory.offset) % kAlignment);
}

Location locate(const Driver& driver, const MemoryView& memory, std::int64_t first, std::int64_t end,
                std::string_view name) {
  const DeviceInfo& device = driver.info();
  if (memory.handle == nullptr) refuse("{} is null", name);
  if (memory.kind != device.kind) {
    refuse("{} is in {} memory, but the device is {}", name, kKindNames[static_cast<int>(memory.kind)], device.id);
  }
  if (memory.device >= 0 && memory.device != device.index) {
    refuse("{} is on device {}, but the device is {}", name, memory.device, device.id);
  }
  const std::optional<Location> location = driver.locate(memory);
  if (!location) refuse("{} belongs to another context than that of {}", name, device.id);
  if (-first > location->bytes_before || end > location->bytes_after) {
    refuse("{} needs bytes {} to {} of a buffer that has {}", name, memory.offset + first, memory.offset + end,
           memory.offset + location->bytes_after);
  }
  return *location;
}

Footprint Footprint::of(const Driver& driver, const TensorView& view, std::string_view name) {
  const auto [first, end] = Extent::of(view);
  if (first == end) return {.view = &view};
  const Location at = locate(driver, view.origin(), first, end, name);
  const int size = size_of(view.dtype());
  if ((at.address & (size - 1)) != 0) refuse("{} is not aligned to its elements of {} bytes", name, size);
  return {.view = &view, .space = at.space, .origin = at.address, .first = at.address + first, .end = at.address + end};
}

bool Footprint::overlaps(const Footprint& other) const {
  return space == other.space && first < other.end && other.first < end &&
         overlap(*view, *other.view, other.origin - origin);
}

bool Footprint::coincides(const Footprint& other) const {
  return space == other.space && origin == other.origin && view->dtype() == other.view->dtype() &&
         std::ranges::equal(view->shape(), other.view->shape()) &&
         std::ranges::equal(view->strides(), other.view->strides());
}

}  // namespace runtime
}  // namespace kiln

#include "runtime/c_api.h"

#include <dlpack/dlpack.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "support/names.h"

namespace kiln::c {
namespace {

static_assert(KILN_BOOL == static_cast<int>(DType::boolean) && KILN_OPENCL == static_cast<int>(DeviceKind::opencl) &&
              KILN_MAX_RANK == kMaxRank);

/// Of fixed size, so that running out of memory can be reported too.
thread_local std::array<char, 4096> last_error;

kiln_status report(kiln_status status, const char* message) {
  std::snprintf(last_error.data(), last_error.size(), "%s", message);
  return status;
}

DeviceKind kind_of(kiln_device_kind kind) { return enumerator(kind, DeviceKind::opencl, "kiln_device_kind"); }

MemoryView view_of(const kiln_memory& memory) {
  return {.kind = kind_of(memory.kind),
          .handle = memory.handle,
          .offset = memory.offset,
          .size = memory.size > 0 ? memory.size : -1};
}

kiln_memory memory_of(const MemoryView& view) {
  return {static_cast<kiln_device_kind>(view.kind), view.handle, view.offset, std::max<std::int64_t>(view.size, 0)};
}

TensorView view_of(const kiln_tensor& tensor) {
  if (tensor.rank == KILN_ABSENT) return {};
  if (tensor.rank < 0) refuse("a tensor has the negative rank {}", tensor.rank);
  const auto rank = static_cast<std::size_t>(tensor.rank);
  return {view_of(tensor.origin),
          enumerator(tensor.dtype, DType::boolean, "kiln_dtype"),
          {rank > 0 ? non_null(tensor.shape, "a tensor's shape") : nullptr, rank},
          {tensor.strides, tensor.strides != nullptr ? rank : 0}};
}

}  // namespace

kiln_status report_exception() noexcept {
  try {
    throw;
  } catch (const UserError& error) {
    return report(KILN_BAD_INPUT, error.what());
  } catch (const std::exception& error) {
    return report(KILN_FAILURE, error.what());
  } catch (...) {
    return report(KILN_FAILURE, "a driver threw an unknown exception");
  }
}

Call::Call(const kiln_tensor* c_inputs, std::size_t input_count, const kiln_tensor* c_outputs,
           std::size_t output_count) {
  thread_local std::vector<TensorView> views;
  views.clear();
  for (std::size_t i = 0; i < input_count; ++i) views.push_back(view_of(non_null(c_inputs, "the list of inputs")[i]));
  for (std::size_t i = 0; i < output_count; ++i)
    views.push_back(view_of(non_null(c_outputs, "the list of outputs")[i]));
  inputs = Tensors(views).first(input_count);
  outputs = Tensors(views).last(output_count);
}

kiln_tensor_info info_of(const std::string& name, const TensorType& type) {
  kiln_tensor_info info{.name = name.c_str(),
                        .dtype = static_cast<kiln_dtype>(type.dtype),
                        .rank = static_cast<int>(type.shape.size()),
                        .storage_bytes = type.storage_bytes(),
                        .origin_bytes = type.origin_bytes()};
  std::ranges::copy(type.shape, info.shape);
  std::ranges::copy(type.strides, info.strides);
  return info;
}

}  // namespace kiln::c

using namespace kiln;
using namespace kiln::c;

kiln_kernel::kiln_kernel(const Kernel& kernel) : Kernel(kernel) {
  for (const auto* list : {&inputs(), &outputs()}) {
    for (const TensorInfo& tensor : *list) tensors.push_back(info_of(tensor.name, tensor.type));
  }
}

const char* kiln_last_error() { return last_error.data(); }

kiln_status kiln_tensor_from_dlpack(const void* dl_tensor, kiln_tensor* result) {
  return produce(result, [&] {
    const auto& tensor = *static_cast<const DLTensor*>(non_null(dl_tensor, "the DLTensor"));
    const TensorView view = tensor;
    return kiln_tensor{memory_of(view.origin()), static_cast<kiln_dtype>(view.dtype()), tensor.ndim, tensor.shape,
                       tensor.strides};
  });
}

kiln_status kiln_device_count(kiln_device_kind kind, int* result) {
  return produce(
      result, [&] { return static_cast<int>(std::ranges::count(Device::list(), kind_of(kind), &DeviceInfo::kind)); });
}

kiln_status kiln_device_open(const char* id, kiln_device** result) {
  return produce(result, [&] { return new kiln_device{id != nullptr ? Device::open(id) : Device::best()}; });
}

kiln_status kiln_device_from_cuda(void* context, kiln_device** result) {
  return produce(result, [&] { return new kiln_device{Device::from_cuda(context)}; });
}

kiln_status kiln_device_from_opencl(void* context, void* device, kiln_device** result) {
  return produce(result, [&] { return new kiln_device{Device::from_opencl(context, device)}; });
}

kiln_status kiln_device_describe(const kiln_device* device, kiln_device_info* result) {
  return produce(result, [&] {
    const DeviceInfo& info = device_of(device).info();
    return kiln_device_info{info.id.c_str(), info.name.c_str(), static_cast<kiln_device_kind>(info.kind),
                            device->native()};
  });
}

void kiln_device_release(kiln_device* device) { delete device; }

kiln_status kiln_stream_create(const kiln_device* device, kiln_stream** result) {
  return produce(result, [&] { return new kiln_stream{device_of(device).new_stream()}; });
}

kiln_status kiln_stream_wrap(const kiln_device* device, void* native, kiln_stream** result) {
  return produce(result, [&] { return new kiln_stream{device_of(device).wrap_stream(native)}; });
}

kiln_status kiln_stream_native(const kiln_stream* stream, void** result) {
  return produce(result, [&] { return stream_of(stream).native(); });
}

kiln_status kiln_stream_write(const kiln_stream* stream, kiln_memory to, const void* from, int64_t bytes) {
  return guarded([&] { stream_of(stream).write(view_of(to), from, bytes); });
}

kiln_status kiln_stream_read(const kiln_stream* stream, void* to, kiln_memory from, int64_t bytes) {
  return guarded([&] { stream_of(stream).read(to, view_of(from), bytes); });
}

kiln_status kiln_stream_copy(const kiln_stream* stream, kiln_memory to, kiln_memory from, int64_t bytes) {
  return guarded([&] { stream_of(stream).copy(view_of(to), view_of(from), bytes); });
}

kiln_status kiln_stream_synchronize(const kiln_stream* stream) {
  return guarded([&] { stream_of(stream).synchronize(); });
}

void kiln_stream_release(kiln_stream* stream) { delete stream; }

kiln_status kiln_buffer_create(const kiln_device* device, int64_t bytes, kiln_buffer** result, kiln_memory* memory) {
  return produce(result, [&] {
    const Buffer buffer(device_of(device), bytes);
    *non_null(memory, "the place for the memory") = memory_of(buffer);
    return new kiln_buffer{buffer};
  });
}

void kiln_buffer_release(kiln_buffer* buffer) { delete buffer; }

kiln_status kiln_kernel_load(const char* path, const kiln_device* device, kiln_kernel** result) {
  return produce(result, [&] { return new kiln_kernel(Kernel::load(non_null(path, "the path"), device_of(device))); });
}

kiln_status kiln_kernel_from_bundle(const void* bundle, size_t bytes, const kiln_device* device, kiln_kernel** result) {
  return produce(result, [&] {
    const auto* const start = static_cast<const char*>(non_null(bundle, "the bundle"));
    return new kiln_kernel(Kernel::from_bundle({start, bytes}, device_of(device)));
  });
}

kiln_status kiln_kernel_describe(const kiln_kernel* kernel, kiln_kernel_info* result) {
  return produce(result, [&] {
    const std::size_t inputs = non_null(kernel, "the kernel")->inputs().size();
    return kiln_kernel_info{.input_count = inputs,
                            .output_count = kernel->outputs().size(),
                            .inputs = kernel->tensors.data(),
                            .outputs = kernel->tensors.data() + inputs,
                            .source = kernel->source().c_str(),
                            .workspace_bytes = kernel->workspace_bytes()};
  });
}

kiln_status kiln_kernel_infer_outputs(const kiln_kernel* kernel, const kiln_tensor* inputs, size_t input_count,
                                      kiln_tensor_info* outputs, size_t output_count) {
  return guarded([&] {
    const std::vector<TensorInfo>& typical = non_null(kernel, "the kernel")->outputs();
    if (output_count != typical.size())
      refuse("the kernel has {}, not {}", counted(typical.size(), "output"), output_count);
    const std::vector<TensorInfo> inferred = kernel->infer_outputs(Call(inputs, input_count, nullptr, 0).inputs);
    for (std::size_t i = 0; i < output_count; ++i)
      non_null(outputs, "the list of outputs")[i] = info_of(typical[i].name, inferred[i].type);
  });
}

kiln_status kiln_kernel_workspace_bytes(const kiln_kernel* kernel, const kiln_tensor* inputs, size_t input_count,
                                        const kiln_tensor* outputs, size_t output_count, int64_t* result) {
  return produce(result, [&] {
    const Call call(inputs, input_count, outputs, output_count);
    return non_null(kernel, "the kernel")->workspace_bytes(call.inputs, call.outputs);
  });
}

kiln_status kiln_kernel_launch(const kiln_kernel* kernel, const kiln_stream* stream, const kiln_tensor* inputs,
                               size_t input_count, const kiln_tensor* outputs, size_t output_count,
                               const kiln_memory* workspace) {
  return guarded([&] {
    const Call call(inputs, input_count, outputs, output_count);
    non_null(kernel, "the kernel")
        ->launch(stream_of(stream), call.inputs, call.outputs,
                 workspace != nullptr ? view_of(*workspace) : MemoryView());
  });
}

void kiln_kernel_release(kiln_kernel* kernel) { delete kernel; }

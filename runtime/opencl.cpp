#include <algorithm>
#include <cstdlib>
#include <mutex>

#include "plan/known_targets.h"
#include "runtime/driver.h"
#include "runtime/opencl_api.h"
#include "runtime/scratch_pool.h"
#include "support/error.h"

namespace kiln::runtime {
namespace opencl {
namespace {

template <class Pointer>
using Owned = std::shared_ptr<std::remove_pointer_t<Pointer>>;

/// Calls one of the `clCreate...` functions, and owns what it makes.
template <class Pointer, class Create, class... Arguments>
Owned<Pointer> create(std::string_view action, cl_int (*release)(Pointer), Create make, Arguments... arguments) {
  cl_int status = CL_SUCCESS;
  const Pointer object = make(arguments..., &status);
  check(status, action);
  return {object, [release](Pointer owned) {
            if (!is_forked()) release(owned);
          }};
}

cl_mem buffer_of(Place place) { return static_cast<cl_mem>(place.handle); }

/// Puts commands on a queue so that they run after its earlier ones, in order, and before its later ones, even if the
/// application made it an out-of-order queue.
class InOrder {
 public:
  explicit InOrder(void* stream) : queue_(static_cast<cl_command_queue>(stream)) {
    const auto properties = query<cl_command_queue_properties>(cl_.GetCommandQueueInfo, queue_, CL_QUEUE_PROPERTIES);
    needs_barriers_ = (properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) != 0;
    fence();
  }

  template <class Command, class... Arguments>
  void enqueue(std::string_view action, Command Api::* command, Arguments... arguments) const {
    check((cl_.*command)(queue_, arguments..., 0, nullptr, nullptr), action);
    fence();
  }

 private:
  void fence() const {
    if (needs_barriers_) check(cl_.EnqueueBarrierWithWaitList(queue_, 0, nullptr, nullptr), "order a queue");
  }

  const Api& cl_ = api();
  cl_command_queue queue_;
  bool needs_barriers_;
};

class Program final : public Executable {
 public:
  Program(const Plan& plan, cl_context context, cl_device_id device) : plan_(plan), device_(device) {
    const Api& cl = api();
    if (plan.binary.empty()) {
      const char* source = plan.source.c_str();
      program_ = create("read a program", cl.ReleaseProgram, cl.CreateProgramWithSource, context, 1, &source, nullptr);
    } else {
      const auto* binary = reinterpret_cast<const unsigned char*>(plan.binary.data());
      const std::size_t size = plan.binary.size();
      program_ = create("load a binary", cl.ReleaseProgram, cl.CreateProgramWithBinary, context, 1, &device, &size,
                        &binary, nullptr);
    }
    // An emulated GPU is there to check schedules, whose many barriers take PoCL's optimizer seconds.
    const char* options = plan.target.generation > 0 ? "-w -cl-opt-disable" : "-w";
    if (cl.BuildProgram(program_.get(), 1, &device, options, nullptr, nullptr) != CL_SUCCESS) {
      throw Error("the OpenCL driver rejects the generated code:\n" +
                  query_text(cl.GetProgramBuildInfo, program_.get(), device, CL_PROGRAM_BUILD_LOG));
    }
    for (const Launch& launch : plan.launches)
      kernels_.push_back(
          create("find a kernel", cl.ReleaseKernel, cl.CreateKernel, program_.get(), launch.kernel.c_str()));
  }

  void run(void* stream, const Bindings& bindings) const override {
    const InOrder queue(stream);
    const std::scoped_lock lock(arguments_mutex_);
    for (std::size_t i = 0; i < kernels_.size(); ++i) launch(queue, kernels_[i].get(), plan_.launches[i], bindings);
  }

  Resources resources(std::size_t number) const override {
    const auto bytes =
        query<cl_ulong>(api().GetKernelWorkGroupInfo, kernels_[number].get(), device_, CL_KERNEL_LOCAL_MEM_SIZE);
    return {.local_bytes = static_cast<std::int64_t>(bytes)};
  }

  std::string binary() const override {
    // There is one binary for each device of the context, so a context with several keeps none.
    const Api& cl = api();
    if (query<cl_uint>(cl.GetProgramInfo, program_.get(), CL_PROGRAM_NUM_DEVICES) != 1) return {};
    std::string binary(query<std::size_t>(cl.GetProgramInfo, program_.get(), CL_PROGRAM_BINARY_SIZES), '\0');
    char* data = binary.data();
    check(cl.GetProgramInfo(program_.get(), CL_PROGRAM_BINARIES, sizeof data, static_cast<void*>(&data), nullptr),
          "give its binary");
    return binary;
  }

 private:
  static void launch(const InOrder& queue, cl_kernel kernel, const Launch& launch, const Bindings& bindings) {
    const Api& cl = api();
    cl_uint position = 0;
    for (const Argument& argument : launch.arguments) {
      const Place place = bindings[argument];
      check(cl.SetKernelArg(kernel, position++, sizeof place.handle, &place.handle), "pass a buffer");
      check(cl.SetKernelArg(kernel, position++, sizeof place.offset, &place.offset), "pass an offset");
    }
    for (const int number : launch.sizes) {
      const cl_uint size = bindings.size(number);
      check(cl.SetKernelArg(kernel, position++, sizeof size, &size), "pass a size");
    }
    const std::size_t threads = launch.grid.threads;
    const std::size_t total = threads * launch.grid.groups * bindings.bricks(launch);
    if (total > 0) queue.enqueue("launch a kernel", &Api::EnqueueNDRangeKernel, kernel, 1, nullptr, &total, &threads);
  }

  const Plan& plan_;
  cl_device_id device_;
  Owned<cl_program> program_;
  std::vector<Owned<cl_kernel>> kernels_;  ///< For each launch.
  mutable std::mutex arguments_mutex_;     ///< A `cl_kernel` holds its arguments until it is enqueued.
};

const std::vector<cl_device_id>& all_devices() {
  static const std::vector<cl_device_id> devices = [] {
    // Both calls report having nothing to list as an error.
    const auto list = []<class Item>(Item, auto getter, auto... keys) {
      cl_uint count = 0;
      std::vector<Item> items(getter(keys..., 0, nullptr, &count) == CL_SUCCESS ? count : 0);
      if (!items.empty()) check(getter(keys..., count, items.data(), nullptr), "list its devices");
      return items;
    };
    // Some loaders cut this list at its colons, in place. The tuner's workers would then inherit only its first driver.
    char* const drivers = std::getenv("OCL_ICD_FILENAMES");
    const std::string whole = drivers != nullptr ? drivers : "";
    const std::vector platforms = list(cl_platform_id{}, api().GetPlatformIDs);
    if (drivers != nullptr && whole != drivers) std::ranges::copy(whole, drivers);

    std::vector<cl_device_id> found;
    for (cl_platform_id platform : platforms) {
      found.append_range(list(cl_device_id{}, api().GetDeviceIDs, platform, CL_DEVICE_TYPE_ALL));
    }
    return found;
  }();
  return devices;
}

DeviceInfo info_of(cl_device_id device) {
  const Api& cl = api();
  const auto index = static_cast<int>(std::ranges::find(all_devices(), device) - all_devices().begin());
  auto* const platform = query<cl_platform_id>(cl.GetDeviceInfo, device, CL_DEVICE_PLATFORM);
  const auto types = query<cl_device_type>(cl.GetDeviceInfo, device, CL_DEVICE_TYPE);  // A simulator claims them all.
  return {.id = fmt::format("opencl:{}", index),
          .kind = DeviceKind::opencl,
          .index = index,
          .name = query_text(cl.GetDeviceInfo, device, CL_DEVICE_NAME),
          .driver = fmt::format("{} {}", query_text(cl.GetPlatformInfo, platform, CL_PLATFORM_NAME),
                                query_text(cl.GetDeviceInfo, device, CL_DRIVER_VERSION)),
          .is_gpu = (types & CL_DEVICE_TYPE_GPU) != 0 && (types & CL_DEVICE_TYPE_CPU) == 0,
          .processors = query<cl_int>(cl.GetDeviceInfo, device, CL_DEVICE_MAX_COMPUTE_UNITS),
          .memory_bytes = query<cl_long>(cl.GetDeviceInfo, device, CL_DEVICE_GLOBAL_MEM_SIZE)};
}

Target target_of(cl_device_id device, const DeviceInfo& info) {
  const Api& cl = api();
  Target target{.backend = Backend::opencl};
  if (info.is_gpu) {
    target = opencl_gpu_target();
    const auto threads = query<std::size_t>(cl.GetDeviceInfo, device, CL_DEVICE_MAX_WORK_GROUP_SIZE);
    target.max_threads = static_cast<int>(std::min<std::size_t>(threads, 1024));
    target.local_bytes = query<cl_long>(cl.GetDeviceInfo, device, CL_DEVICE_LOCAL_MEM_SIZE);
  } else {
    const auto floats = query<cl_int>(cl.GetDeviceInfo, device, CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT);
    target.vector_bytes = std::clamp(floats * 4, 16, 64);
    target.register_bytes = target.vector_bytes * (target.vector_bytes == 64 ? 32 : 16);
  }
  target.processors = info.processors;
  target.has_f64 = query<cl_device_fp_config>(cl.GetDeviceInfo, device, CL_DEVICE_DOUBLE_FP_CONFIG) != 0;
  return target;
}

class Context final : public Driver {
 public:
  Context(Owned<cl_context> context, cl_device_id device) : context_(std::move(context)), device_(device) {
    info_ = info_of(device);
    target_ = target_of(device, info_);
    queue_ = new_stream();
  }

  void emulate_gpu() {
    info_.id = fmt::format("emulated:{}", info_.index);
    const bool has_f64 = target_.has_f64;
    target_ = emulated_gpu_target();
    target_.has_f64 = has_f64;
  }

  void* native() const override { return context_.get(); }
  std::unique_ptr<Executable> load(const Plan& plan) override {
    return std::make_unique<Program>(plan, context_.get(), device_);
  }

  void* own_stream() const override { return queue_.get(); }
  Handle new_stream() override {
    // A driver whose threads still work on a queue when the process exits can crash, so a queue is drained first.
    const auto release = +[](cl_command_queue queue) {
      api().Finish(queue);
      return api().ReleaseCommandQueue(queue);
    };
    return create("make a queue", release, api().CreateCommandQueue, context_.get(), device_, 0);
  }
  void check_stream(void* stream) const override {
    auto* const queue = static_cast<cl_command_queue>(stream);
    if (queue == nullptr) refuse("the OpenCL queue is null");
    if (query<cl_context>(api().GetCommandQueueInfo, queue, CL_QUEUE_CONTEXT) != context_.get() ||
        query<cl_device_id>(api().GetCommandQueueInfo, queue, CL_QUEUE_DEVICE) != device_) {
      refuse("the queue belongs to another OpenCL context or device; wrap those with Device::from_opencl");
    }
  }
  void synchronize(void* stream) override {
    check(api().Finish(static_cast<cl_command_queue>(stream)), "finish its work");
  }

  Handle allocate(std::int64_t bytes) override {
    return create(fmt::format("allocate {} bytes", bytes), api().ReleaseMemObject, api().CreateBuffer, context_.get(),
                  CL_MEM_READ_WRITE, bytes, nullptr);
  }
  Handle borrow(void* stream, std::int64_t bytes) override { return scratch_.borrow(*this, stream, bytes); }

  std::optional<Location> locate(const MemoryView& memory) const override {
    const auto get = api().GetMemObjectInfo;
    auto* const buffer = static_cast<cl_mem>(memory.handle);
    if (query<cl_context>(get, buffer, CL_MEM_CONTEXT) != context_.get()) return std::nullopt;
    auto* const parent = query<cl_mem>(get, buffer, CL_MEM_ASSOCIATED_MEMOBJECT);
    const auto size = query<std::int64_t>(get, buffer, CL_MEM_SIZE);
    return Location{.space = parent != nullptr ? parent : buffer,
                    .address = query<std::int64_t>(get, buffer, CL_MEM_OFFSET) + memory.offset,
                    .bytes_before = memory.offset,
                    .bytes_after = (memory.size >= 0 ? std::min(size, memory.size) : size) - memory.offset};
  }

  void write(void* stream, Place to, const void* from, std::int64_t bytes) override {
    InOrder(stream).enqueue("write a buffer", &Api::EnqueueWriteBuffer, buffer_of(to), CL_TRUE, to.offset, bytes, from);
    synchronize(stream);
  }
  void read(void* stream, void* to, Place from, std::int64_t bytes) override {
    InOrder(stream).enqueue("read a buffer", &Api::EnqueueReadBuffer, buffer_of(from), CL_TRUE, from.offset, bytes, to);
  }
  void copy(void* stream, Place to, Place from, std::int64_t bytes) override {
    InOrder(stream).enqueue("copy a buffer", &Api::EnqueueCopyBuffer, buffer_of(from), buffer_of(to), from.offset,
                            to.offset, bytes);
  }

 private:
  Owned<cl_context> context_;
  cl_device_id device_;
  ScratchPool scratch_;
  Handle queue_;
};

std::shared_ptr<Context> open(int index) {
  cl_device_id device = all_devices()[index];
  return std::make_shared<Context>(
      create("make a context", api().ReleaseContext, api().CreateContext, nullptr, 1, &device, nullptr, nullptr),
      device);
}

}  // namespace
}  // namespace opencl

const Inventory& opencl_devices() {
  static const Inventory inventory = []() -> Inventory {
    try {
      Inventory found{.problem = "no OpenCL driver reports a device"};
      std::ranges::transform(opencl::all_devices(), back_inserter(found.devices), opencl::info_of);
      return found;
    } catch (const Error& error) {
      return {.problem = error.what()};
    }
  }();
  return inventory;
}

std::shared_ptr<Driver> open_opencl(int index) { return opencl::open(index); }

std::shared_ptr<Driver> open_emulated(int index) {
  const auto driver = opencl::open(index);
  driver->emulate_gpu();
  return driver;
}

std::shared_ptr<Driver> wrap_opencl(void* context, void* device) {
  if (context == nullptr || device == nullptr) refuse("the OpenCL context or device is null");
  const auto retain = [](cl_context borrowed, cl_int* status) {
    *status = opencl::api().RetainContext(borrowed);
    return borrowed;
  };
  return std::make_shared<opencl::Context>(
      opencl::create("share a context", opencl::api().ReleaseContext, retain, static_cast<cl_context>(context)),
      static_cast<cl_device_id>(device));
}

}  // namespace kiln::runtime

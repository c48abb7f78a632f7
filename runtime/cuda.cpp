#include <algorithm>
#include <bit>
#include <mutex>

#include "plan/known_targets.h"
#include "runtime/cuda_api.h"
#include "runtime/cuda_module.h"
#include "runtime/driver.h"
#include "support/error.h"

namespace kiln::runtime {
namespace cuda {
namespace {

int attribute(int device, int which) { return get("describe a device", api().DeviceGetAttribute, which, device); }
int capability(int device) { return 10 * attribute(device, kDeviceMajor) + attribute(device, kDeviceMinor); }
int device_at(int index) { return get("find a device", api().DeviceGet, index); }

DeviceInfo info_of(int index) {
  const int device = device_at(index);
  std::array<char, 256> name{};
  check(api().DeviceGetName(name.data(), name.size() - 1, device), "describe a device");
  const int version = get("give its version", api().DriverGetVersion);
  return {
      .id = fmt::format("cuda:{}", index),
      .kind = DeviceKind::cuda,
      .index = index,
      .name = name.data(),
      .driver = fmt::format("CUDA {}.{} ({})", version / 1000, version % 1000 / 10, api().library.file_name()),
      .architecture = capability(device) >= kOldestCapability ? ptx_target(capability(device)).architecture : "too old",
      .is_gpu = true,
      .processors = attribute(device, kDeviceProcessors),
      .memory_bytes = static_cast<std::int64_t>(get("describe a device", api().DeviceTotalMem, device))};
}

/// Memory that the launches captured from one stream share, for as long as their graph lives.
struct GraphBlock {
  Handle memory;
  std::int64_t bytes = 0;
  std::uint64_t capture = 0;
  void* stream = nullptr;
  std::weak_ptr<void> graph;  ///< Expires with the graph.
};

class Context final : public Driver {
 public:
  Context(void* context, int index) : context_(context), device_(device_at(index)) {
    info_ = info_of(index);
    target_ = ptx_target(capability(device_));
    target_.processors = info_.processors;
    target_.resident_threads = attribute(device_, kDeviceResidentThreads);
    target_.local_bytes = attribute(device_, kDeviceSharedBytes);
    target_.cooperative = attribute(device_, kDeviceCooperative) != 0;
    stream_ = new_stream();
  }

  void* native() const override { return context_; }
  std::unique_ptr<Executable> load(const Plan& plan) override {
    return std::make_unique<Module>(plan, context_, target_.processors);
  }

  void* own_stream() const override { return stream_.get(); }
  Handle new_stream() override {
    return create("make a stream", api().StreamDestroy, api().StreamCreate, kStreamNonBlocking);
  }
  void check_stream(void* stream) const override {
    // The default streams are those of whichever context is current, and the question is an error under capture.
    const InContext current(context_);
    if (stream == nullptr || is_capturing(stream)) return;
    void* owner = nullptr;
    if (api().StreamGetCtx(stream, &owner) == 0 && owner != context_) {
      refuse("the stream belongs to another CUDA context than {}'s; wrap that with Device::from_cuda", info_.id);
    }
  }
  void synchronize(void* stream) override {
    const InContext current(context_);
    check(api().StreamSynchronize(stream), "finish its work");
  }
  std::vector<double> time(void* stream, const std::function<void()>& work, int repeats) override;

  Handle allocate(std::int64_t bytes) override {
    return create(fmt::format("allocate {} bytes", bytes), api().MemFree, api().MemAlloc, bytes);
  }
  Handle borrow(void* stream, std::int64_t bytes) override;

  void write(void* stream, Place to, const void* from, std::int64_t bytes) override {
    const InContext current(context_);
    check(api().MemcpyHtoDAsync(to.pointer(), from, bytes, stream), "write memory");
    synchronize(stream);
  }
  void read(void* stream, void* to, Place from, std::int64_t bytes) override {
    const InContext current(context_);
    check(api().MemcpyDtoHAsync(to, from.pointer(), bytes, stream), "read memory");
    synchronize(stream);
  }
  void copy(void* stream, Place to, Place from, std::int64_t bytes) override {
    const InContext current(context_);
    check(api().MemcpyDtoDAsync(to.pointer(), from.pointer(), bytes, stream), "copy memory");
  }

 private:
  template <class Create, class... Arguments>
  Handle create(std::string_view action, Status (*release)(void*), Create make, Arguments... arguments) const {
    const BesideCapture scope(context_);
    return {get(action, make, arguments...), Release{context_, release}};
  }
  Handle capture(void* stream, const std::function<void()>& work) const;
  void* pool();
  Handle borrow_for_graph(void* stream, std::int64_t bytes);

  void* context_;
  int device_;
  Handle stream_;
  std::mutex scratch_mutex_;
  Handle pool_;
  std::vector<GraphBlock> graph_blocks_;
};

/// An executable graph of what `work` puts on the stream.
Handle Context::capture(void* stream, const std::function<void()>& work) const {
  const auto end = [&] {
    Module::timed_stream = nullptr;
    void* graph = nullptr;
    const Status status = api().StreamEndCapture(stream, &graph);
    return std::pair(std::unique_ptr<void, Release>(graph, {context_, api().GraphDestroy}), status);
  };
  check(api().StreamBeginCapture(stream, kCaptureRelaxed), "capture the stream");
  Module::timed_stream = stream;
  try {
    work();
  } catch (...) {
    end();
    throw;
  }
  const auto [graph, status] = end();
  check(status, "capture the stream");
  return create("prepare a graph", api().GraphExecDestroy, api().GraphInstantiateWithFlags, graph.get(), 0);
}

std::vector<double> Context::time(void* stream, const std::function<void()>& work, int repeats) {
  const InContext current(context_);
  const Handle graph = capture(stream, work);
  check(api().GraphUpload(graph.get(), stream), "prepare a graph");
  std::vector<Handle> events(repeats + 1);
  for (Handle& event : events) event = create("make an event", api().EventDestroy, api().EventCreate, 0);
  for (const Handle& event : events) {
    if (event != events.front()) check(api().GraphLaunch(graph.get(), stream), "replay a graph");
    check(api().EventRecord(event.get(), stream), "record an event");
  }
  synchronize(stream);
  std::vector<double> seconds(repeats);
  for (int run = 0; run < repeats; ++run) {
    seconds[run] = 1e-3 * get("read its clock", api().EventElapsedTime, events[run].get(), events[run + 1].get());
  }
  return seconds;
}

/// A pool of kiln's own, since the device's default one is the application's to configure.
void* Context::pool() {
  const std::scoped_lock lock(scratch_mutex_);
  if (!pool_) {
    const PoolProperties properties{.device = device_};
    pool_ = create("make a memory pool", api().MemPoolDestroy, api().MemPoolCreate, &properties);
    std::uint64_t kept_bytes = std::uint64_t{1} << 30;
    check(api().MemPoolSetAttribute(pool_.get(), kPoolReleaseThreshold, &kept_bytes), "make a memory pool");
  }
  return pool_.get();
}

Handle Context::borrow(void* stream, std::int64_t bytes) {
  const BesideCapture scope(context_);
  if (is_capturing(stream)) return borrow_for_graph(stream, bytes);
  return {get("allocate a workspace", api().MemAllocFromPoolAsync, bytes, pool(), stream),
          [context = context_, stream](void* memory) {
            const BesideCapture releasing(context);
            api().MemFreeAsync(memory, stream);
          }};
}

/// An allocation in stream order would become a node of the graph, which slows its replay and forbids cloning it.
Handle Context::borrow_for_graph(void* stream, std::int64_t bytes) {
  int status = 0;
  std::uint64_t capture = 0;
  void* graph = nullptr;
  check(api().StreamGetCaptureInfo(stream, &status, &capture, &graph, nullptr, nullptr), "describe a capture");

  const std::scoped_lock lock(scratch_mutex_);
  for (const GraphBlock& block : graph_blocks_) {
    if (block.capture == capture && block.stream == stream && block.bytes >= bytes) return block.memory;
  }
  // Freeing memory would wait for the device, so the blocks of dead graphs are kept, in sizes that invite reuse.
  const auto size = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(bytes));
  auto block =
      std::ranges::find_if(graph_blocks_, [&](const auto& old) { return old.graph.expired() && old.bytes == size; });
  if (block == graph_blocks_.end()) block = graph_blocks_.insert(block, {.memory = allocate(size), .bytes = size});

  auto* const token = new Handle(std::make_shared<char>());
  *block = {.memory = block->memory, .bytes = size, .capture = capture, .stream = stream, .graph = *token};
  void* const owner = get(
      "attach memory to a graph", api().UserObjectCreate, token, +[](void* held) { delete static_cast<Handle*>(held); },
      1, kUserObjectNoDestructorSync);
  check(api().GraphRetainUserObject(graph, owner, 1, kGraphUserObjectMove), "attach memory to a graph");
  return block->memory;
}

}  // namespace
}  // namespace cuda

const Inventory& cuda_devices() {
  static const Inventory inventory = []() -> Inventory {
    try {
      cuda::check(cuda::api().Init(0), "start");
      Inventory found{.problem = "the CUDA driver reports no device"};
      const int count = cuda::get("count its devices", cuda::api().DeviceGetCount);
      for (int index = 0; index < count; ++index) found.devices.push_back(cuda::info_of(index));
      return found;
    } catch (const Error& error) {
      return {.problem = error.what()};
    }
  }();
  return inventory;
}

std::shared_ptr<Driver> open_cuda(int index) {
  // Never released, like the device that it is opened for: the application may be using it too.
  void* const context = cuda::get("open a device", cuda::api().DevicePrimaryCtxRetain, cuda::device_at(index));
  return std::make_shared<cuda::Context>(context, index);
}

std::shared_ptr<Driver> wrap_cuda(void* context) {
  if (context == nullptr) refuse("the CUDA context is null");
  const cuda::InContext current(context);
  const int device = cuda::get("find the context's device", cuda::api().CtxGetDevice);
  int index = 0;
  while (cuda::device_at(index) != device) ++index;
  return std::make_shared<cuda::Context>(context, index);
}

}  // namespace kiln::runtime

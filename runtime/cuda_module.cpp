#include "runtime/cuda_module.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <tuple>

#include "support/error.h"

namespace kiln::runtime::cuda {
namespace {

/// The first version of the driver whose graphs can hold a launch that overlaps the one before it.
constexpr int kOverlapsInGraphs = 12030;
/// The oldest that is known to take one that is also cooperative.
constexpr int kOverlapsCooperatively = 13000;

/// Whether to have the driver assemble a plan's kernels on a thread each. Those threads print their remarks, whatever
/// logs are given, and the assembler often has some about asynchronous multiplies.
bool assembles_in_parallel(const Plan& plan) {
  constexpr int kFirstVersion = 13000;
  return plan.launches.size() > 1 && !plan.code.contains("wgmma.") &&
         get("give its version", api().DriverGetVersion) >= kFirstVersion;
}

/// Null if the driver is too old for it, or rejects the code. Unlike a module, a library is compiled without the
/// context's lock, so that other threads can compile and launch meanwhile.
void* try_library(const Plan& plan) {
  if (api().LibraryLoadData == nullptr) return nullptr;
  // Without logs, the driver would print the assembler's remarks.
  std::array<char, 256> log{};
  std::array options = {kJitInfoLog, kJitInfoLogSize, kJitErrorLog, kJitErrorLogSize, kJitThreads};
  void* const size = reinterpret_cast<void*>(log.size() - 1);
  std::array<void*, 5> values = {log.data(), size, log.data(), size, reinterpret_cast<void*>(plan.launches.size())};
  const unsigned count = options.size() - (assembles_in_parallel(plan) ? 0 : 1);
  void* library = nullptr;
  const Status status =
      api().LibraryLoadData(&library, plan.code.c_str(), options.data(), values.data(), count, nullptr, nullptr, 0);
  return status == 0 ? library : nullptr;
}

void* load_module(const Plan& plan) {
  std::array<char, 4096> log{};
  std::array options = {kJitErrorLog, kJitErrorLogSize};
  std::array<void*, 2> values = {log.data(), reinterpret_cast<void*>(log.size() - 1)};
  void* module = nullptr;
  const Status status =
      api().ModuleLoadDataEx(&module, plan.code.c_str(), options.size(), options.data(), values.data());
  if (status != 0) fail(status, fmt::format("load the generated code\n{}\n", log.data()));
  return module;
}

TensorMap encode(const BoxMap& map, const Bindings& bindings) {
  constexpr std::size_t kMostDimensions = 5;
  std::array<std::uint64_t, kMostDimensions> sizes{};
  std::array<std::uint64_t, kMostDimensions> strides{};
  std::array<unsigned, kMostDimensions> box{};
  constexpr std::array<unsigned, kMostDimensions> kSteps = {1, 1, 1, 1, 1};
  for (std::size_t i = 0; const BoxMap::Dimension& dimension : map.dimensions) {
    sizes.at(i) = dimension.size;
    strides[i] = dimension.stride * map.element_bytes;
    box[i++] = dimension.box;
  }
  const int type = map.element_bytes == 2 ? kMapOf16Bits : map.element_bytes == 4 ? kMapOf32Bits : kMapOf64Bits;
  return get("describe a tensor", api().TensorMapEncodeTiled, type, map.dimensions.size(),
             (bindings[map.memory] + map.start * map.element_bytes).pointer(), sizes.data(), &strides[1], box.data(),
             kSteps.data(), 0, map.swizzled ? kMapSwizzled : 0, kMapFetchesLines, 0);
}

}  // namespace

thread_local void* Module::timed_stream = nullptr;

Module::Module(const Plan& plan, void* context, int processors) : plan_(plan), context_(context) {
  const BesideCapture scope(context);
  // The driver compiles PTX, and caches the machine code by itself. It gives that code out only through its linker,
  // whose relocatable code takes more registers and ignores `setmaxnreg`; so a plan for CUDA has no binary.
  owner_ = {try_library(plan), Release{context, api().LibraryUnload}};
  if (!owner_ || api().LibraryGetModule(&module_, owner_.get()) != 0) {
    module_ = load_module(plan);
    owner_ = {module_, Release{context, api().ModuleUnload}};
  }
  for (const Launch& launch : plan.launches) functions_.push_back(prepare(launch, processors));
}

Module::~Module() {
  if (captured_) std::ignore = owner_.release();
}

Module::Function Module::prepare(const Launch& launch, int processors) const {
  const Grid& grid = launch.grid;
  Function function{.handle = get("find a kernel", api().ModuleGetFunction, module_, launch.kernel.c_str())};
  const auto shared_bytes = static_cast<int>(grid.dynamic_local_bytes);
  check(api().FuncSetAttribute(function.handle, kFunctionMaxDynamicSharedBytes, shared_bytes), "reserve shared memory");

  std::int64_t groups = grid.groups;
  if (grid.team != 0) {
    const int resident = processors * get("find a kernel's occupancy", api().OccupancyMaxActiveBlocksPerMultiprocessor,
                                          function.handle, grid.threads, shared_bytes);
    if (resident < grid.team) {
      throw Error(
          fmt::format("{} needs {} work-groups at once, and the device holds {}", launch.kernel, grid.team, resident));
    }
    groups = std::min<std::int64_t>(groups, resident - resident % grid.team);
    function.attributes.push_back({.id = kLaunchCooperative, .value = {1}});
  }
  if (plan_.target.overlaps_launches() && get("give its version", api().DriverGetVersion) >=
                                              (grid.team == 0 ? kOverlapsInGraphs : kOverlapsCooperatively)) {
    function.attributes.push_back({.id = kLaunchOverlapping, .value = {1}});
  }
  if (grid.cluster > 1) function.attributes.push_back({.id = kLaunchClusterSize, .value = {grid.cluster, 1, 1}});
  if (groups > std::numeric_limits<int>::max())
    refuse("the tensors are too large: {} needs {} work-groups, which CUDA cannot launch", launch.kernel, groups);
  function.config = {.grid = {static_cast<unsigned>(groups), 1, 1},
                     .block = {static_cast<unsigned>(grid.threads), 1, 1},
                     .shared_bytes = static_cast<unsigned>(shared_bytes)};
  return function;
}

void Module::launch(const Function& function, const Launch& launch, void* stream, const Bindings& bindings) {
  LaunchConfig config = function.config;
  config.grid[0] *= static_cast<unsigned>(bindings.bricks(launch));
  if (config.grid[0] == 0) return;
  static_assert(std::endian::native == std::endian::little, "a size is read from the low half of its word");
  std::array<void*, kMaxArguments> words = bindings.words(launch);
  std::array<TensorMap, kMostBoxMaps> maps;
  std::array<void*, kMaxArguments + kMostBoxMaps> parameters;
  const std::size_t count = launch.arguments.size() + launch.sizes.size();
  for (std::size_t i = 0; i < count; ++i) parameters[i] = static_cast<void*>(&words[i]);
  for (std::size_t i = 0; i < launch.maps.size(); ++i) {
    maps.at(i) = encode(launch.maps[i], bindings);
    parameters[count + i] = &maps[i];
  }
  config.stream = stream;
  config.attributes = function.attributes.data();
  config.attribute_count = function.attributes.size();
  check(api().LaunchKernelEx(&config, function.handle, parameters.data(), nullptr), "launch a kernel");
}

void Module::run(void* stream, const Bindings& bindings) const {
  const InContext current(context_);
  if (!captured_ && is_capturing(stream) && stream != timed_stream) captured_ = true;
  for (std::size_t i = 0; i < functions_.size(); ++i) launch(functions_[i], plan_.launches[i], stream, bindings);
}

Resources Module::resources(std::size_t number) const {
  const InContext current(context_);
  const Function& function = functions_[number];
  const auto attribute = [&](int which) {
    return get("describe a kernel", api().FuncGetAttribute, which, function.handle);
  };
  return {.registers = attribute(kFunctionRegisters),
          .local_bytes = std::int64_t{function.config.shared_bytes} + attribute(kFunctionSharedBytes)};
}

}  // namespace kiln::runtime::cuda

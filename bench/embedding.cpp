// What kiln costs its host: the time of compiling, of a cache hit and of a launch, and memory over a long run.
//   kiln_embedding_bench [DEVICE [COMPILATIONS [KERNELS]]]
// The long run has that many compilations. They give only KERNELS different kernels, if a slow driver is to see fewer.

#include <dlfcn.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <climits>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <future>

#include "bench/clock.h"
#include "kiln/kiln.hpp"

namespace {

using namespace kiln;

const TensorType kSmall = TensorType::dense(DType::f32, {1024});

/// A spec that kiln has never seen. No driver has seen its kernel either, until there have been `kernels` of them.
Spec novel_spec(int kernels = INT_MAX) {
  static const auto first = std::chrono::system_clock::now().time_since_epoch().count() / 1000 % 8'000'000;
  static std::atomic<int> count = 0;
  const int number = ++count;
  return {.source = fmt::format("def axpb(x: T[N]; b) -> (y: T[N]) {{ y[i] = 2 * x[i] + b }}  # {}", number),
          .params = {{"b", first + number % kernels}},
          .tensors = {{"x", TensorSpec::of(kSmall)}}};
}

/// The median of `rounds` times of `work`, in microseconds. `before` is not timed.
double median(int rounds, const auto& before, const auto& work) {
  std::vector<double> times(rounds);
  for (double& time : times) {
    before();
    time = bench::microseconds(work);
  }
  std::ranges::sort(times);
  return times[rounds / 2];
}

/// The host's time for one launch, in batches that are too short to fill the device's queue.
double launch_time(const Stream& stream, const auto& launch) {
  constexpr int kBatch = 200;
  const auto batch = [&] {
    for (int i = 0; i < kBatch; ++i) launch();
  };
  return median(101, [&] { stream.synchronize(); }, batch) / kBatch;
}

template <class... Arguments>
auto cuda_function(const char* name) {
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), name));
}

/// Of `cuLaunchKernel` on an empty kernel with two arguments. It leaves the device's context current, as a CUDA
/// application has it.
double bare_launch_time(const Stream& stream) {
  constexpr const char* kEmpty =
      ".version 6.0\n.target sm_70\n.address_size 64\n.entry f(.param .u64 x, .param .u64 y) {}";
  void* module = nullptr;
  void* function = nullptr;
  cuda_function<void*>("cuCtxSetCurrent")(stream.device().native());
  cuda_function<void**, const char*>("cuModuleLoadData")(&module, kEmpty);
  cuda_function<void**, void*, const char*>("cuModuleGetFunction")(&function, module, "f");
  const auto launch = cuda_function<void*, int, int, int, int, int, int, int, void*, void**, void**>("cuLaunchKernel");
  std::array<void*, 2> arguments = {&module, &module};
  return launch_time(stream, [&] {
    if (launch(function, 1, 1, 1, 256, 1, 1, 0, stream.native(), arguments.data(), nullptr) != 0)
      throw Error("cuLaunchKernel failed");
  });
}

double resident_megabytes() {
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * static_cast<double>(sysconf(_SC_PAGESIZE)) / (1 << 20);
}

void measure(const Device& device, const std::filesystem::path& folder) {
  const Stream stream = device.stream();
  const Buffer input(device, kSmall.storage_bytes());
  const Buffer output(device, kSmall.storage_bytes());
  const TensorView x = input.view(kSmall);
  const TensorView y = output.view(kSmall);
  const auto report = [](const char* what, double microseconds) {
    fmt::print("{:34}{:10.2f} us\n", what, microseconds);
  };

  Spec spec;
  const auto renew = [&] { spec = novel_spec(); };
  const auto compile_and_launch = [&] {
    compile(spec, device).launch(stream, {x}, {y});
    stream.synchronize();
  };
  const auto forget = [&] {
    setenv("KILN_CACHE_DIR", (folder / "other").c_str(), 1);
    clear_cache();
    setenv("KILN_CACHE_DIR", folder.c_str(), 1);
  };
  forget();
  report("first compile and launch", median(1, renew, compile_and_launch));
  report("cold compile and launch", median(21, renew, compile_and_launch));
  report("hit on disk and launch", median(21, forget, compile_and_launch));
  report("hit in memory and launch", median(21, [] {}, compile_and_launch));

  const Kernel kernel = compile(spec, device);
  const Op op(spec);
  if (device.info().kind == DeviceKind::cuda) report("cuLaunchKernel", bare_launch_time(stream));
  report("Kernel::launch", launch_time(stream, [&] { kernel.launch(stream, {x}, {y}); }));
  report("a call of an Op", launch_time(stream, [&] { op(stream, {x}, {y}); }));
}

/// Every core compiles new kernels and launches each 100 times, as a server's threads would.
void watch_memory(const Device& device, int compilations, int kernels) {
  constexpr int kReports = 10;
  constexpr int kLaunches = 100;
  std::atomic<int> begun = 0;
  const auto serve = [&] {
    const Stream stream = device.new_stream();
    const Buffer input(device, kSmall.storage_bytes());
    const Buffer output(device, kSmall.storage_bytes());
    for (int count = ++begun; count <= compilations; count = ++begun) {
      const Op op(novel_spec(kernels));
      for (int launch = 0; launch < kLaunches; ++launch) op(stream, {input.view(kSmall)}, {output.view(kSmall)});
      stream.synchronize();
      if (count % std::max(compilations / kReports, 1) != 0) continue;
      fmt::print("{:6} compilations, {:8} launches: {:6.1f} MB resident\n", count, kLaunches * count,
                 resident_megabytes());
      std::fflush(stdout);
    }
  };
  std::vector<std::future<void>> servers(Device::open("cpu").info().processors);
  for (std::future<void>& server : servers) server = std::async(std::launch::async, serve);
  for (std::future<void>& server : servers) server.get();
}

}  // namespace

int main(int argc, char** argv) try {
  const auto folder = std::filesystem::temp_directory_path() / fmt::format("kiln-embedding-{}", getpid());
  const Device device = argc > 1 ? Device::open(argv[1]) : Device::best();
  fmt::print("{}: {}\n", device.info().id, device.info().name);
  measure(device, folder);
  if (argc > 2) watch_memory(device, std::atoi(argv[2]), argc > 3 ? std::max(std::atoi(argv[3]), 1) : INT_MAX);
  std::filesystem::remove_all(folder);
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}

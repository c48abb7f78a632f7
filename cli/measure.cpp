#include "kiln/measure.hpp"

#include <fmt/format.h>

#include <chrono>

#include "cli/commands.h"

namespace kiln::cli {

void check_command(const Options& options) {
  const Spec spec = load_spec(options);
  const Device device = open_device(options);
  bool passed = true;
  for (const Accuracy& accuracy : check(spec, device)) {
    fmt::print("{}: {} on {}: error {:.2g}, tolerance {:.2g}\n", accuracy.output, accuracy.passed() ? "ok" : "WRONG",
               device.info().id, accuracy.error, accuracy.tolerance);
    passed = passed && accuracy.passed();
  }
  if (!passed) throw Error("the kernel's result differs from the reference interpreter's");
}

void bench_command(const Options& options) {
  const std::vector<Spec> specs = load_specs(options);
  const Device device = open_device(options);
  for (const Spec& spec : specs) infer(spec);  // so that a fault in the last is reported at once

  Roofline roofline(device);
  for (const Spec& spec : specs) {
    const auto start = std::chrono::steady_clock::now();
    const Kernel kernel = compile(spec, device, {.cache = false});
    const std::chrono::duration<double, std::milli> compiling = std::chrono::steady_clock::now() - start;
    const double microseconds = 1e6 * time_call(kernel);
    const double floor = 1e6 * roofline.seconds(spec);
    const double share = microseconds > 0 ? floor / microseconds : 1;
    if (options.json) {
      fmt::print(R"({{"op": "{}", "device": "{}", "microseconds": {:.6g}, "compile_ms": {:.6g}, )"
                 R"("floor_microseconds": {:.6g}, "share_of_peak": {:.4g}}})"
                 "\n",
                 signature(spec).name, device.info().id, microseconds, compiling.count(), floor, share);
    } else {
      fmt::print("{} on {}: {:.1f} us a call, {:.0f}% of the measured peak; compiled in {:.0f} ms\n",
                 signature(spec).name, device.info().id, microseconds, 100 * share, compiling.count());
    }
    std::fflush(stdout);
  }
}

}  // namespace kiln::cli

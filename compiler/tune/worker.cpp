#include "compiler/tune/worker.h"

#include <sys/prctl.h>

#include <csignal>
#include <cstdlib>
#include <ctime>
#include <map>
#include <optional>

#include "compiler/tune/protocol.h"
#include "compiler/tune/referee.h"
#include "compiler/tune/space.h"
#include "kiln/measure.hpp"
#include "support/error.h"

namespace kiln::tuner {
namespace {

using Action = Request::Action;

class Worker {
 public:
  explicit Worker(Kernel (*build)(const Spec&, const Device&)) : build_(build) {}

  Trial answer(const Request& request) {
    Trial trial{.outcome = Trial::Outcome::not_compiled};
    try {
      const Device device = Device::open(request.device);
      if (request.action == Action::identify) return {.message = fingerprint(request.spec, device)};
      const std::clock_t start = std::clock();  // The processor's time, since this process may be paused.
      const Kernel kernel = kernel_for(request, device);
      trial = {.outcome = Trial::Outcome::crashed,
               .compile_ms = 1e3 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC};
      trial.message = fault_of(request, kernel);
      if (trial.message.empty()) trial.samples = microseconds(request, kernel);
      trial.outcome = trial.message.empty() ? Trial::Outcome::correct : Trial::Outcome::wrong;
    } catch (const std::exception& error) {
      trial.message = error.what();
    }
    return trial;
  }

 private:
  /// A kernel that runs is loaded once, since a driver may compile again at each load.
  Kernel kernel_for(const Request& request, const Device& device) {
    if (request.action == Action::prepare) loaded_.clear();
    if (request.action == Action::compile) return build_(request.spec, device);
    const std::string key = request.spec.json();
    if (!loaded_.contains(key)) loaded_.emplace(key, build_(request.spec, device));
    return loaded_.at(key);
  }

  /// How the kernel's result is wrong; empty if it is right, or not to be checked.
  std::string fault_of(const Request& request, const Kernel& kernel) {
    if (request.action == Action::check) return referee_->fault_of(*testbed_, kernel);
    if (request.action != Action::prepare) return "";
    referee_.reset();
    testbed_.emplace(kernel.device(), Interface{kernel.inputs(), kernel.outputs()});
    referee_.emplace(request.spec, *testbed_, kernel);
    return referee_->own_fault();
  }

  std::vector<double> microseconds(const Request& request, const Kernel& kernel) {
    std::vector<double> seconds;
    if (request.action == Action::floor) {
      if (!roofline_) roofline_.emplace(kernel.device());
      seconds = {roofline_->seconds(request.spec)};
    } else if (request.action == Action::time) {
      seconds = testbed_->time(kernel, request.samples, request.cutoff_microseconds / 1e6);
    }
    for (double& sample : seconds) sample *= 1e6;
    return seconds;
  }

  Kernel (*build_)(const Spec&, const Device&);
  std::map<std::string, Kernel> loaded_;
  std::optional<Testbed> testbed_;
  std::optional<Referee> referee_;
  std::optional<Roofline> roofline_;
};

}  // namespace

int serve(int argc, char** argv, Kernel (*build)(const Spec&, const Device&)) {
  if (argc != 2) {
    fmt::print(stderr, "{} is started by kiln's tuner, and is of no use alone\n", argv[0]);
    return 2;
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // A kernel that hangs must not outlive a tuner that is killed.
  setenv("KILN_CACHE_DIR", argv[1], 1);
  // PoCL would compile each kernel again at its first launch, for its number of work-groups, and all in one process.
  setenv("POCL_WORK_GROUP_SPECIALIZATION", "0", 0);
  unsetenv("KILN_LOCK");
  unsetenv("KILN_DUMP_DIR");
  Worker worker(build);
  while (const std::optional<std::string> line = receive_line(kWorkerSocket)) {
    send_line(kWorkerSocket, encode(worker.answer(decode_request(*line))));
  }
  return 0;
}

}  // namespace kiln::tuner

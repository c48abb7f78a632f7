// A worker for the tuner that stands in for a compiler with bugs. It serves `def f(x: f32[N]) -> (y: f32[N])`, and
// misbehaves as the variable FAULT_AT_<vector width> says.

#include <csignal>
#include <cstdlib>

#include "compiler/tune/worker.h"

namespace {

kiln::Kernel build(const kiln::Spec& spec, const kiln::Device& device) {
  const std::int64_t width = spec.group_schedules.front().knobs.at("vector_width");
  const char* const named = std::getenv(("FAULT_AT_" + std::to_string(width)).c_str());
  if (named == nullptr) return compile(spec, device);
  const std::string fault = named;
  if (fault == "refuse") throw kiln::Error("out of registers");
  if (fault == "crash") std::raise(SIGSEGV);
  return compile({.source = "def f(x: f32[N]) -> (y: f32[N]) { " + fault + " }", .tensors = spec.tensors}, device);
}

}  // namespace

int main(int argc, char** argv) { return kiln::tuner::serve(argc, argv, build); }

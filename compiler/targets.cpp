#include "compiler/targets.h"

#include "plan/known_targets.h"
#include "runtime/driver.h"
#include "support/error.h"

namespace kiln::compiler {

Target target_named(const TargetName& name) {
  if (name.backend == "ptx") return ptx_target(name.architecture.empty() ? "sm_90a" : name.architecture);
  if (name.backend != "opencl" && name.backend != "host") {
    refuse("'{}' is not a target; the targets are opencl, ptx and host", name.backend);
  }
  if (name.backend == "host" && !name.architecture.empty()) return cpu_target(name.architecture);
  if (!name.architecture.empty()) refuse("the target opencl takes no architecture");
  return name.backend == "opencl" ? opencl_gpu_target() : Device::open("cpu").driver().target();
}

}  // namespace kiln::compiler

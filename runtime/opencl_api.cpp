#include "runtime/opencl_api.h"

#include <unistd.h>

#include <utility>

#include "support/error.h"

namespace kiln::runtime::opencl {
namespace {

#define KILN_NAMED(status) {status, #status}
constexpr std::pair<cl_int, std::string_view> kStatusNames[] = {
    KILN_NAMED(CL_DEVICE_NOT_AVAILABLE),    KILN_NAMED(CL_MEM_OBJECT_ALLOCATION_FAILURE),
    KILN_NAMED(CL_OUT_OF_RESOURCES),        KILN_NAMED(CL_OUT_OF_HOST_MEMORY),
    KILN_NAMED(CL_MEM_COPY_OVERLAP),        KILN_NAMED(CL_INVALID_VALUE),
    KILN_NAMED(CL_INVALID_DEVICE),          KILN_NAMED(CL_INVALID_CONTEXT),
    KILN_NAMED(CL_INVALID_COMMAND_QUEUE),   KILN_NAMED(CL_INVALID_MEM_OBJECT),
    KILN_NAMED(CL_INVALID_BINARY),          KILN_NAMED(CL_INVALID_KERNEL_NAME),
    KILN_NAMED(CL_INVALID_WORK_GROUP_SIZE), KILN_NAMED(CL_INVALID_BUFFER_SIZE),
};

}  // namespace

bool is_forked() {
  static const pid_t first = getpid();
  return getpid() != first;
}

const Api& api() {
  static const Api loaded;
  if (is_forked()) refuse("OpenCL cannot be used after fork; start a new process, or use the device cpu");
  return loaded;
}

void check(cl_int status, std::string_view action) {
  if (status == CL_SUCCESS) return;
  for (const auto& [known, name] : kStatusNames) {
    if (known == status) throw Error(fmt::format("OpenCL failed to {}: {}", action, name));
  }
  throw Error(fmt::format("OpenCL failed to {}: status {}", action, status));
}

}  // namespace kiln::runtime::opencl

#include "runtime/cuda_api.h"

#include "support/error.h"

namespace kiln::runtime::cuda {

const Api& api() {
  static const Api loaded;
  return loaded;
}

void fail(Status status, std::string_view action) {
  const char* cause = nullptr;
  api().GetErrorString(status, &cause);
  throw Error(fmt::format("CUDA failed to {}: {} ({})", action, cause != nullptr ? cause : "unknown error", status));
}

InContext::InContext(void* context) {
  void* current = nullptr;
  api().CtxGetCurrent(&current);
  pushed_ = current != context && api().CtxPushCurrent(context) == 0;
}

InContext::~InContext() {
  void* popped = nullptr;
  if (pushed_) api().CtxPopCurrent(&popped);
}

bool is_capturing(void* stream) {
  int status = 0;
  return api().StreamIsCapturing(stream, &status) == 0 && status != 0;
}

}  // namespace kiln::runtime::cuda

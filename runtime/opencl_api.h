#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <string>
#include <string_view>

#include "runtime/shared_library.h"

namespace kiln::runtime::opencl {

/// The functions of the ICD loader that kiln calls.
struct Api {
  SharedLibrary library{"libOpenCL.so.1"};
#define KILN_FUNCTION(name) decltype(&::cl##name) name = library.find<decltype(::cl##name)>("cl" #name)
  KILN_FUNCTION(GetPlatformIDs);
  KILN_FUNCTION(GetPlatformInfo);
  KILN_FUNCTION(GetDeviceIDs);
  KILN_FUNCTION(GetDeviceInfo);
  KILN_FUNCTION(CreateContext);
  KILN_FUNCTION(RetainContext);
  KILN_FUNCTION(ReleaseContext);
  KILN_FUNCTION(CreateCommandQueue);
  KILN_FUNCTION(GetCommandQueueInfo);
  KILN_FUNCTION(ReleaseCommandQueue);
  KILN_FUNCTION(Finish);
  KILN_FUNCTION(CreateBuffer);
  KILN_FUNCTION(GetMemObjectInfo);
  KILN_FUNCTION(ReleaseMemObject);
  KILN_FUNCTION(CreateProgramWithSource);
  KILN_FUNCTION(CreateProgramWithBinary);
  KILN_FUNCTION(BuildProgram);
  KILN_FUNCTION(GetProgramInfo);
  KILN_FUNCTION(GetProgramBuildInfo);
  KILN_FUNCTION(ReleaseProgram);
  KILN_FUNCTION(CreateKernel);
  KILN_FUNCTION(SetKernelArg);
  KILN_FUNCTION(GetKernelWorkGroupInfo);
  KILN_FUNCTION(ReleaseKernel);
  KILN_FUNCTION(EnqueueNDRangeKernel);
  KILN_FUNCTION(EnqueueWriteBuffer);
  KILN_FUNCTION(EnqueueReadBuffer);
  KILN_FUNCTION(EnqueueCopyBuffer);
  KILN_FUNCTION(EnqueueBarrierWithWaitList);
#undef KILN_FUNCTION
};

/// Whether this process is a fork of the one that loaded the drivers, whose threads it lacks: any call would hang.
bool is_forked();

/// Loads the ICD loader on first use. Refuses if it is missing, and after a fork.
const Api& api();

/// Throws unless `status` is success. `action` completes "OpenCL failed to".
void check(cl_int status, std::string_view action);

/// Reads a value of fixed size through one of the `clGet...Info` functions.
template <class Value, class Getter, class... Keys>
Value query(Getter getter, Keys... keys) {
  Value value{};
  check(getter(keys..., sizeof(Value), &value, nullptr), "describe an object");
  return value;
}

template <class Getter, class... Keys>
std::string query_text(Getter getter, Keys... keys) {
  std::size_t size = 0;
  check(getter(keys..., 0, nullptr, &size), "describe an object");
  std::string text(size, '\0');
  check(getter(keys..., size, text.data(), nullptr), "describe an object");
  text.erase(text.find_last_not_of(std::string_view(" \n\0", 3)) + 1);
  return text;
}

}  // namespace kiln::runtime::opencl

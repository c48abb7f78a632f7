#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "runtime/shared_library.h"

/// The part of the CUDA driver API that kiln calls, declared here so that building needs no CUDA toolkit. Handles and
/// device addresses are `void*`, and enumerations `int`. tests/runtime compares it all with cuda.h where that exists.
namespace kiln::runtime::cuda {

using Status = int;

constexpr int kDeviceProcessors = 16;
constexpr int kDeviceResidentThreads = 39;
constexpr int kDeviceMajor = 75;
constexpr int kDeviceMinor = 76;
constexpr int kDeviceCooperative = 95;
constexpr int kDeviceSharedBytes = 97;
constexpr int kFunctionSharedBytes = 1;
constexpr int kFunctionRegisters = 4;
constexpr int kFunctionMaxDynamicSharedBytes = 8;
constexpr int kJitInfoLog = 3;
constexpr int kJitInfoLogSize = 4;
constexpr int kJitErrorLog = 5;
constexpr int kJitErrorLogSize = 6;
constexpr int kJitThreads = 34;  ///< Since CUDA 13.
constexpr int kLaunchCooperative = 2;
constexpr int kLaunchClusterSize = 4;
constexpr int kLaunchOverlapping = 6;
constexpr int kMapOf16Bits = 1;
constexpr int kMapOf32Bits = 2;
constexpr int kMapOf64Bits = 4;
constexpr int kMapSwizzled = 3;
constexpr int kMapFetchesLines = 2;
constexpr int kStreamNonBlocking = 1;
constexpr int kCaptureRelaxed = 2;
constexpr int kPoolReleaseThreshold = 4;
constexpr int kUserObjectNoDestructorSync = 1;
constexpr int kGraphUserObjectMove = 1;

struct LaunchAttribute {
  int id;
  alignas(8) std::array<int, 16> value;
};

struct LaunchConfig {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  void* stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

struct alignas(64) TensorMap {
  std::array<std::uint64_t, 16> opaque;
};

struct PoolProperties {
  int allocation_type = 1;  ///< Pinned.
  int handle_types = 0;
  int location_type = 1;  ///< A device.
  int device = 0;
  std::array<std::uint64_t, 9> reserved{};
};

// Each function: its name without "cu", the suffix of the version that is meant, and its parameters.
// clang-format off
#define KILN_CUDA_FUNCTIONS(F)                                                                    \
  F(Init, , (unsigned))                                                                           \
  F(DriverGetVersion, , (int*))                                                                   \
  F(GetErrorString, , (Status, const char**))                                                     \
  F(DeviceGetCount, , (int*))                                                                     \
  F(DeviceGet, , (int*, int))                                                                     \
  F(DeviceGetName, , (char*, int, int))                                                           \
  F(DeviceGetAttribute, , (int*, int, int))                                                       \
  F(DeviceTotalMem, _v2, (std::size_t*, int))                                                     \
  F(DevicePrimaryCtxRetain, , (void**, int))                                                      \
  F(CtxGetCurrent, , (void**))                                                                    \
  F(CtxGetDevice, , (int*))                                                                       \
  F(CtxPushCurrent, _v2, (void*))                                                                 \
  F(CtxPopCurrent, _v2, (void**))                                                                 \
  F(ModuleLoadDataEx, , (void**, const void*, unsigned, int*, void**))                            \
  F(ModuleGetFunction, , (void**, void*, const char*))                                            \
  F(ModuleUnload, , (void*))                                                                      \
  F(FuncGetAttribute, , (int*, int, void*))                                                       \
  F(FuncSetAttribute, , (void*, int, int))                                                        \
  F(OccupancyMaxActiveBlocksPerMultiprocessor, , (int*, void*, int, std::size_t))                 \
  F(LaunchKernelEx, , (const LaunchConfig*, void*, void**, void**))                               \
  F(MemAlloc, _v2, (void**, std::size_t))                                                         \
  F(MemFree, _v2, (void*))                                                                        \
  F(MemPoolCreate, , (void**, const PoolProperties*))                                             \
  F(MemPoolSetAttribute, , (void*, int, void*))                                                   \
  F(MemPoolDestroy, , (void*))                                                                    \
  F(MemAllocFromPoolAsync, , (void**, std::size_t, void*, void*))                                 \
  F(MemFreeAsync, , (void*, void*))                                                               \
  F(MemcpyHtoDAsync, _v2, (void*, const void*, std::size_t, void*))                               \
  F(MemcpyDtoHAsync, _v2, (void*, void*, std::size_t, void*))                                     \
  F(MemcpyDtoDAsync, _v2, (void*, void*, std::size_t, void*))                                     \
  F(StreamCreate, , (void**, unsigned))                                                           \
  F(StreamGetCtx, , (void*, void**))                                                              \
  F(StreamSynchronize, , (void*))                                                                 \
  F(StreamDestroy, _v2, (void*))                                                                  \
  F(StreamIsCapturing, , (void*, int*))                                                           \
  F(StreamGetCaptureInfo, _v2, (void*, int*, std::uint64_t*, void**, void**, std::size_t*))       \
  F(StreamBeginCapture, _v2, (void*, int))                                                        \
  F(StreamEndCapture, , (void*, void**))                                                          \
  F(ThreadExchangeStreamCaptureMode, , (int*))                                                    \
  F(GraphInstantiateWithFlags, , (void**, void*, unsigned long long))                             \
  F(GraphUpload, , (void*, void*))                                                                \
  F(GraphLaunch, , (void*, void*))                                                                \
  F(GraphExecDestroy, , (void*))                                                                  \
  F(GraphDestroy, , (void*))                                                                      \
  F(GraphRetainUserObject, , (void*, void*, unsigned, unsigned))                                  \
  F(UserObjectCreate, , (void**, void*, void (*)(void*), unsigned, unsigned))                     \
  F(EventCreate, , (void**, unsigned))                                                            \
  F(EventRecord, , (void*, void*))                                                                \
  F(EventElapsedTime, , (float*, void*, void*))                                                   \
  F(EventDestroy, _v2, (void*))

// These are null in a driver that is older than CUDA 12.
#define KILN_CUDA_12_FUNCTIONS(F)                                                                 \
  F(LibraryLoadData, , (void**, const void*, int*, void**, unsigned, int*, void**, unsigned))     \
  F(TensorMapEncodeTiled, , (TensorMap*, int, unsigned, void*, const std::uint64_t*, const std::uint64_t*, \
                             const unsigned*, const unsigned*, int, int, int, int))               \
  F(LibraryGetModule, , (void**, void*))                                                          \
  F(LibraryUnload, , (void*))
// clang-format on

struct Api {
  SharedLibrary library{"libcuda.so.1"};
#define KILN_FUNCTION(name, suffix, parameters) \
  Status(*name) parameters = library.find<Status parameters>("cu" #name #suffix);
  KILN_CUDA_FUNCTIONS(KILN_FUNCTION)
#undef KILN_FUNCTION
#define KILN_FUNCTION(name, suffix, parameters) \
  Status(*name) parameters = library.find_if_present<Status parameters>("cu" #name #suffix);
  KILN_CUDA_12_FUNCTIONS(KILN_FUNCTION)
#undef KILN_FUNCTION
};

/// Loads the driver on first use, and refuses if it is missing.
const Api& api();

[[noreturn]] void fail(Status status, std::string_view action);

/// Throws unless `status` is success. `action` completes "CUDA failed to".
inline void check(Status status, std::string_view action) {
  if (status != 0) fail(status, action);
}

/// Calls a function that gives its result through its first parameter.
template <class Value, class... Parameters, class... Arguments>
Value get(std::string_view action, Status (*function)(Value*, Parameters...), Arguments... arguments) {
  Value value{};
  check(function(&value, arguments...), action);
  return value;
}

/// Makes a context current, and restores the application's afterwards. If that fails, so does the next call.
class InContext {
 public:
  explicit InContext(void* context);
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;
  ~InContext();

 private:
  bool pushed_;
};

/// Lets this thread allocate, load and release without spoiling a graph capture that is under way.
class BesideCapture {
 public:
  explicit BesideCapture(void* context) : current_(context) { api().ThreadExchangeStreamCaptureMode(&mode_); }
  ~BesideCapture() { api().ThreadExchangeStreamCaptureMode(&mode_); }

 private:
  InContext current_;
  int mode_ = kCaptureRelaxed;
};

/// Releases an object in its context. Errors are dropped: at exit, the driver may already be gone.
struct Release {
  void* context;
  Status (*release)(void*);

  void operator()(void* object) const {
    const BesideCapture scope(context);
    release(object);
  }
};

bool is_capturing(void* stream);

}  // namespace kiln::runtime::cuda

#include "runtime/cuda_api.h"

#include <doctest/doctest.h>

#if __has_include(<cuda.h>)
#include <cuda.h>
#include <cudaTypedefs.h>

#include <type_traits>
#include <vector>

// The header no longer declares this version, which every driver exports.
std::remove_pointer_t<PFN_cuStreamGetCaptureInfo_v11030> cuStreamGetCaptureInfo_v2;

namespace kiln::runtime::cuda {
namespace {

/// How a parameter is passed: its size, whether it is a real, and for a pointer to a scalar the same of that.
template <class Type>
constexpr int passing() {
  using Target = std::remove_pointer_t<Type>;
  if constexpr (std::is_pointer_v<Type> && std::is_scalar_v<Target> && !std::is_same_v<Target, const void>) {
    return 100 * (sizeof(Target) + (std::is_floating_point_v<Target> ? 50 : 0));
  }
  return sizeof(Type) + (std::is_floating_point_v<Type> ? 50 : 0);
}

template <class Result, class... Parameters>
std::vector<int> convention(Result (*)(Parameters...)) {
  return {passing<Result>(), passing<Parameters>()...};
}

#define KILN_COMPARE(name, suffix, parameters) \
  CHECK_MESSAGE(convention(decltype(Api::name){}) == convention(decltype(&cu##name##suffix){}), #name);

TEST_CASE("the CUDA functions are declared as in cuda.h") {
  KILN_CUDA_FUNCTIONS(KILN_COMPARE);
#if CUDA_VERSION >= 12000
  KILN_CUDA_12_FUNCTIONS(KILN_COMPARE);
#endif
}

TEST_CASE("the CUDA constants and structs are as in cuda.h") {
  CHECK(kDeviceProcessors == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  CHECK(kDeviceResidentThreads == CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
  CHECK(kDeviceMajor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  CHECK(kDeviceMinor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  CHECK(kDeviceCooperative == CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH);
  CHECK(kDeviceSharedBytes == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  CHECK(kFunctionSharedBytes == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
  CHECK(kFunctionRegisters == CU_FUNC_ATTRIBUTE_NUM_REGS);
  CHECK(kFunctionMaxDynamicSharedBytes == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
  CHECK(kJitInfoLog == CU_JIT_INFO_LOG_BUFFER);
  CHECK(kJitInfoLogSize == CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES);
  CHECK(kJitErrorLog == CU_JIT_ERROR_LOG_BUFFER);
  CHECK(kJitErrorLogSize == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES);
#if CUDA_VERSION >= 13000
  CHECK(kJitThreads == CU_JIT_SPLIT_COMPILE);
#endif
  CHECK(kLaunchOverlapping == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
  CHECK(kMapOf16Bits == CU_TENSOR_MAP_DATA_TYPE_UINT16);
  CHECK(kMapOf32Bits == CU_TENSOR_MAP_DATA_TYPE_UINT32);
  CHECK(kMapOf64Bits == CU_TENSOR_MAP_DATA_TYPE_UINT64);
  CHECK(kMapSwizzled == CU_TENSOR_MAP_SWIZZLE_128B);
  CHECK(kMapFetchesLines == CU_TENSOR_MAP_L2_PROMOTION_L2_128B);
  CHECK(sizeof(TensorMap) == sizeof(CUtensorMap));
  CHECK(kLaunchCooperative == CU_LAUNCH_ATTRIBUTE_COOPERATIVE);
  CHECK(kStreamNonBlocking == CU_STREAM_NON_BLOCKING);
  CHECK(kCaptureRelaxed == CU_STREAM_CAPTURE_MODE_RELAXED);
  CHECK(kPoolReleaseThreshold == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);
  CHECK(kUserObjectNoDestructorSync == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  CHECK(kGraphUserObjectMove == CU_GRAPH_USER_OBJECT_MOVE);

  CHECK(sizeof(LaunchAttribute) == sizeof(CUlaunchAttribute));
  CHECK(offsetof(LaunchAttribute, value) == offsetof(CUlaunchAttribute, value));
  CHECK(sizeof(LaunchConfig) == sizeof(CUlaunchConfig));
  CHECK(offsetof(LaunchConfig, shared_bytes) == offsetof(CUlaunchConfig, sharedMemBytes));
  CHECK(offsetof(LaunchConfig, stream) == offsetof(CUlaunchConfig, hStream));
  CHECK(offsetof(LaunchConfig, attribute_count) == offsetof(CUlaunchConfig, numAttrs));
  CHECK(sizeof(PoolProperties) == sizeof(CUmemPoolProps));
  CHECK(offsetof(PoolProperties, device) == offsetof(CUmemPoolProps, location.id));
  CHECK(PoolProperties().allocation_type == CU_MEM_ALLOCATION_TYPE_PINNED);
  CHECK(PoolProperties().location_type == CU_MEM_LOCATION_TYPE_DEVICE);
}

}  // namespace
}  // namespace kiln::runtime::cuda

#else
TEST_CASE("the CUDA declarations are as in cuda.h, which is missing" * doctest::skip()) {}
#endif

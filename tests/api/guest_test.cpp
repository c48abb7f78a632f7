// kiln inside an application that has its own contexts, queues and graphs.

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>

#include "tests/api/programs.h"

namespace kiln::testing {
namespace {

#define OPENCL(name) reinterpret_cast<decltype(&name)>(dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), #name))

/// Calls the CUDA driver, whose handles and addresses are all passed as pointers are.
template <class... Arguments>
void cuda(const char* name, Arguments... arguments) {
  INFO(std::string(name));
  REQUIRE(reinterpret_cast<int (*)(Arguments...)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), name))(arguments...) == 0);
}

TEST_CASE_FIXTURE(FreshCache, "work joins the application's OpenCL queue, behind its events, without waiting") {
  on_devices({"opencl"}, [](const Device& own) {
    cl_device_id id = nullptr;
    OPENCL(clGetContextInfo)(static_cast<cl_context>(own.native()), CL_CONTEXT_DEVICES, sizeof id, &id, nullptr);
    cl_context context = OPENCL(clCreateContext)(nullptr, 1, &id, nullptr, nullptr, nullptr);
    for (const cl_command_queue_properties order : {0, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE}) {
      cl_command_queue queue = OPENCL(clCreateCommandQueue)(context, id, order, nullptr);
      cl_mem memory = OPENCL(clCreateBuffer)(context, CL_MEM_READ_WRITE, 4096, nullptr, nullptr);
      const Stream stream = Device::from_opencl(context, id).wrap_stream(queue);
      const auto at = [&](std::int64_t offset, std::int64_t count) {
        return TensorView({.kind = DeviceKind::opencl, .handle = memory, .offset = offset}, DType::f32, {count});
      };

      const std::vector<float> x = ramp(100);
      cl_event ready = OPENCL(clCreateUserEvent)(context, nullptr);
      OPENCL(clEnqueueWriteBuffer)(queue, memory, CL_FALSE, 4, 400, x.data(), 1, &ready, nullptr);
      const Op share = Op::define(kShare);
      share(stream, {at(4, 100), at(4, 70)}, {at(1000, 70)});
      OPENCL(clSetUserEventStatus)(ready, CL_COMPLETE);
      std::vector<float> y(70);
      OPENCL(clEnqueueReadBuffer)(queue, memory, CL_TRUE, 1000, 280, y.data(), 0, nullptr, nullptr);
      CHECK(y == ramp(70, 5050));

      CHECK_REFUSED(share(stream, {at(4, 100), at(4, 70)}, {at(4000, 70)}), "of a buffer that has 4096");
      CHECK_REFUSED(share(own.stream(), {at(4, 100), at(4, 70)}, {at(1000, 70)}), "x belongs to another context");
      CHECK_REFUSED(own.wrap_stream(queue), "another OpenCL context");
      OPENCL(clReleaseEvent)(ready);
      OPENCL(clReleaseMemObject)(memory);
      OPENCL(clReleaseCommandQueue)(queue);
    }
    OPENCL(clReleaseContext)(context);
  });
}

TEST_CASE_FIXTURE(FreshCache, "the application's CUDA context is used, and its current one is left alone") {
  on_devices({"cuda"}, [](const Device& primary) {
    const auto current = [] {
      void* context = nullptr;
      cuda("cuCtxGetCurrent", &context);
      return context;
    };
    void* const original = current();
    void* context = nullptr;
    cuda("cuCtxCreate_v2", &context, 0, 0);
    CHECK(run_on_ramp(compile(scale_spec(5), primary)) == ramp(5, 2));
    CHECK(current() == context);
    cuda("cuCtxPopCurrent_v2", &context);
    {
      const Device device = Device::from_cuda(context);
      CHECK(run_on_ramp(compile(scale_spec(5), device)) == ramp(5, 2));
      CHECK_REFUSED(primary.wrap_stream(device.stream().native()), "another CUDA context");
    }
    CHECK(current() == original);
    cuda("cuCtxDestroy_v2", context);
    clear_cache();
  });
}

TEST_CASE_FIXTURE(FreshCache, "an op compiles and finds a workspace under capture, and the graph outlives it") {
  on_devices({"cuda"}, [](const Device& device) {
    const Stream stream = device.new_stream();
    const Buffer x = upload(device, ramp(100));
    const Buffer y(device, 280);
    cuda("cuCtxPushCurrent_v2", device.native());
    for (int round = 0; round < 2; ++round) {
      void* graph = nullptr;
      void* replay = nullptr;
      cuda("cuStreamBeginCapture_v2", stream.native(), 0);
      Op::define(kShare)(stream, {x.view(floats(100)), x.view(floats(70))}, {y.view(floats(70))});
      cuda("cuStreamEndCapture", stream.native(), &graph);
      cuda("cuGraphInstantiateWithFlags", &replay, graph, 0ULL);
      cuda("cuGraphDestroy", graph);
      for (const float step : {1.0F, 2.0F}) {
        stream.write(x, ramp(100, step).data(), x.size());
        cuda("cuGraphLaunch", replay, stream.native());
        CHECK(download(stream, y) == ramp(70, 5050 * step * step));
      }
      cuda("cuGraphExecDestroy", replay);
    }
    void* popped = nullptr;
    cuda("cuCtxPopCurrent_v2", &popped);
  });
}

}  // namespace
}  // namespace kiln::testing

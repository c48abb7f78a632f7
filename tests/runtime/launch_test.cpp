#include <cstdio>
#include <cstdlib>
#include <new>

#include "runtime/loaded_plan.h"
#include "tests/devices.h"

namespace {
thread_local int allocations = 0;
}  // namespace

// Counts allocations. OpenCL drivers make some of their own when they enqueue, so there only the checks are counted.
[[gnu::noinline]] void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(bytes);
}
[[gnu::noinline]] void* operator new(std::size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

namespace kiln::testing {
namespace {

constexpr const char* kSource = R"(
kernel void add(global char* x, long x_at, global char* y, long y_at, global char* w, long w_at) {
  int i = get_global_id(0);
  ((global int*)(y + y_at))[i] = ((global int*)(x + x_at))[i] + *(global int*)(w + w_at) + 1;
})";

constexpr const char* kPtx = R"(.version 6.0
.target sm_70
.address_size 64
.entry add(.param .u64 x, .param .u64 y, .param .u64 w) {
  .reg .u64 a, b, c; .reg .u32 i, v, z;
  ld.param.u64 a, [x]; ld.param.u64 b, [y]; ld.param.u64 c, [w];
  mov.u32 i, %ctaid.x; mad.wide.u32 a, i, 4, a; mad.wide.u32 b, i, 4, b;
  ld.u32 v, [a]; ld.u32 z, [c]; add.u32 v, v, z; add.u32 v, v, 1; st.u32 [b], v;
  ret;
})";

const TensorType kFour = TensorType::dense(DType::i32, {4});

/// y = x + 1 + the fifth word of the workspace.
Plan increment(const Device& device) {
  return {.target = device.driver().target(),
          .inputs = {{"x", kFour}},
          .outputs = {{"y", kFour}},
          .launches = {{"add", {.groups = 4}, {TensorArgument{0}, TensorArgument{1}, WorkspaceArgument{16}}}},
          .workspace_bytes = 32,
          .source = kSource,
          .code = kPtx};
}

Kernel load(const Plan& plan, const Device& device) { return runtime::load(std::make_shared<Plan>(plan), device); }

void check_increments(const Plan& plan, const Device& device) {
  const Buffer data = upload<int>(device, {1, 2, 3, 4, 0, 0, 0, 0});
  const Buffer workspace = upload(device, std::vector{100, 100, 100, 100, 0, 100, 100, 100});
  load(plan, device).launch(device.stream(), {data.view(kFour), {}}, {{data.at(16), DType::i32, {4}}}, workspace);
  CHECK(download<int>(device.stream(), data) == std::vector{1, 2, 3, 4, 2, 3, 4, 5});
}

TEST_CASE("a plan runs from its source, and without it once the driver has compiled it") {
  on_devices({"opencl", "cuda"}, [](const Device& device) {
    Plan plan = increment(device);
    check_increments(plan, device);
    plan.binary = load(plan, device).loaded().executable->binary();
    plan.source = "";
    check_increments(plan, device);
  });
}

TEST_CASE("a cooperative launch is cut to the work-groups that are resident") {
  on_devices({"cuda"}, [](const Device& device) {
    Plan plan = increment(device);
    Grid& grid = plan.launches[0].grid;
    grid.team = 2;
    check_increments(plan, device);
    grid.groups = grid.team = 1 << 20;
    CHECK_THROWS_WITH(load(plan, device), doctest::Contains("work-groups at once"));
  });
}

TEST_CASE("code that the driver rejects is reported with its log") {
  on_devices({"opencl", "cuda"}, [](const Device& device) {
    Plan plan = increment(device);
    plan.source = "kernel void add() { nonsense; }";
    plan.code.replace(plan.code.find("ret;"), 3, "nonsense");
    CHECK_THROWS_WITH(load(plan, device), doctest::Contains("nonsense"));
  });
}

TEST_CASE("a launch refuses what the kernel did not assume, and writes nothing") {
  on_devices({"opencl", "cuda"}, [](const Device& device) {
    const Kernel kernel = load(increment(device), device);
    const Stream stream = device.stream();
    const Buffer data = upload(device, std::vector<int>(16, 7));
    const TensorView x = data.view(kFour);
    const TensorView y(data.at(16), DType::i32, {4});
    const auto launch = [&](const TensorView& input, const TensorView& output, std::int64_t workspace = 32) {
      kernel.launch(stream, {input}, {output}, data.at(workspace));
    };
    CHECK_REFUSED(launch({data, DType::f32, {4}}, y), "x is f32[4], but the kernel was compiled for i32[4]");
    CHECK_REFUSED(launch({data, DType::i32, {3}}, y), "x is i32[3]");
    CHECK_REFUSED(launch({data, DType::i32, {4}, {0}}, y), "x is i32[4] strides [0]");
    CHECK_REFUSED(launch({data.at(4), DType::i32, {4}}, y), "x is i32[4] offset 1");
    CHECK_REFUSED(launch({data.at(1), DType::i32, {4}}, y), "x is not aligned");
    CHECK_REFUSED(launch({&device, DType::i32, {4}}, y), "x is in the host's memory");
    CHECK_REFUSED(launch({MemoryView{.kind = device.info().kind}, DType::i32, {4}}, y), "x is null");
    CHECK_REFUSED(launch({}, y), "takes 1 (x) inputs, but was given 0");
    CHECK_REFUSED(launch(x, {data.at(64), DType::i32, {4}}), "y needs bytes 64 to 80");
    CHECK_REFUSED(launch(x, x), "y overlaps x");
    CHECK_REFUSED(launch(x, y, 48), "the workspace needs bytes 48 to 80");
    CHECK_REFUSED(launch(x, y, 16), "the workspace overlaps y");
    CHECK_REFUSED(kernel.launch(stream, {x}, {y}), "needs a workspace of 32 bytes");
    CHECK_REFUSED(kernel.launch(Device::open("cpu").stream(), {x}, {y}), "another device");
    CHECK(download<int>(stream, data) == std::vector<int>(16, 7));
  });
}

TEST_CASE("a launch allocates nothing") {
  if (allocations == 0) return static_cast<void>(std::puts("[skipped] counting allocations: a sanitizer makes them"));
  on_devices({"opencl", "cuda"}, [](const Device& device) {
    Plan plan = increment(device);
    if (device.info().kind == DeviceKind::opencl) plan.launches.clear();
    const Kernel kernel = load(plan, device);
    const Stream stream = device.stream();
    const Buffer data(device, 64);
    const int before = allocations;
    kernel.launch(stream, {data.view(kFour)}, {{data.at(16), DType::i32, {4}}}, data.at(32));
    CHECK(allocations == before);
    stream.synchronize();
  });
}

}  // namespace
}  // namespace kiln::testing

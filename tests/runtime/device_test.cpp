#include <dlpack/dlpack.h>

#include "runtime/driver.h"
#include "tests/devices.h"

namespace kiln::testing {
namespace {

TEST_CASE("every listed device opens, and the host is always there") {
  const std::vector<DeviceInfo> devices = Device::list();
  CHECK(devices.back().id == "cpu");
  for (const DeviceInfo& info : devices) CHECK(Device::open(info.id).info().name == info.name);
  CHECK(Device::open("cpu") == Device::open("cpu:0"));
}

TEST_CASE("a device that is not there is the user's fault") {
  for (const char* id : {"gpu", "", "cuda:", "cuda:-1", "cpu:0x"}) CHECK_REFUSED(Device::open(id), "is not a device");
  CHECK_REFUSED(Device::open("cuda:99"), "there is no device cuda:99");
  CHECK_REFUSED(Device::open("cpu:1"), "there is no device cpu:1");
}

TEST_CASE("a CPU has work-groups of one thread") {
  on_devices({"cpu", "opencl", "cuda"},
             [](const Device& device) { CHECK(device.driver().target().is_simt() == device.info().is_gpu); });
  on_devices({"emulated"}, [](const Device& device) { CHECK(device.driver().target().subgroup_size == 32); });
}

TEST_CASE("memory is written, copied and read at offsets, within its bounds") {
  on_every_device([](const Device& device) {
    const Stream stream = device.new_stream();
    const Buffer from = upload<int>(device, {1, 2, 3, 4});
    const Buffer to = upload<int>(device, {0, 0, 0, 0});
    stream.copy(to.at(4), from.at(8), 8);
    CHECK(download<int>(stream, to) == std::vector{0, 3, 4, 0});
    CHECK_REFUSED(stream.copy(to.at(12), from, 8), "the destination needs bytes 12 to 20 of a buffer that has 16");
    CHECK_REFUSED(stream.copy(to, from.at(-4), 8), "the source");
    CHECK_REFUSED(Buffer(device, std::int64_t{1} << 60), "cannot allocate");
    CHECK(stream.time([&] { stream.copy(to, from, 16); }, 3).size() == 3);
    CHECK(download<int>(stream, to) == std::vector{1, 2, 3, 4});
  });
}

TEST_CASE("scratch memory is never lent twice at once") {
  on_every_device([](const Device& device) {
    void* const stream = device.stream().native();
    device.driver().borrow(stream, 256);
    const runtime::Handle first = device.driver().borrow(stream, 256);
    CHECK(device.driver().borrow(stream, 256) != first);
  });
}

TEST_CASE("a negative stride that was divided as an unsigned number of bytes is read as negative") {
  std::array<float, 6> data{};
  std::int64_t size = 3;
  auto stride = static_cast<std::int64_t>(static_cast<std::uint64_t>(-8) / sizeof(float));
  const DLTensor tensor{&data[5], {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &size, &stride, 0};
  CHECK(TensorView(tensor).strides()[0] == -2);
}

TEST_CASE("a view comes from a DLTensor") {
  alignas(16) std::array<std::int16_t, 16> data{};
  std::array<std::int64_t, 3> shape = {2, 1, 3};
  std::array<std::int64_t, 3> strides = {1, 77, 2};
  DLTensor tensor{data.data(), {kDLCPU, 0}, 3, {kDLBfloat, 16, 1}, shape.data(), strides.data(), 6};
  CHECK(to_string(TensorView(tensor).type()) == "bf16[2, 1, 3] strides [1, 3, 2] offset 3");
  tensor.strides = nullptr;
  CHECK(to_string(TensorView(tensor).type()) == "bf16[2, 1, 3] offset 3");
  tensor.dtype = {kDLComplex, 64, 1};
  CHECK_REFUSED(TensorView{tensor}, "no type");
}

TEST_CASE("an impossible view is refused") {
  const float data = 0;
  CHECK_REFUSED(TensorView(&data, DType::f32, {2, -1}), "negative");
  CHECK_REFUSED(TensorView(&data, DType::f32, {2, 2}, {1}), "2 dimensions but 1 stride");
  CHECK_REFUSED(TensorView(&data, DType::f32, std::vector<std::int64_t>(17, 1)), "limit is 16");
  CHECK_REFUSED(TensorView(&data, DType::f32, {std::int64_t{1} << 40, std::int64_t{1} << 40}), "2^62");
  CHECK_REFUSED(TensorView(&data, DType::f32, {2}, {INT64_MIN}), "2^62");
}

}  // namespace
}  // namespace kiln::testing

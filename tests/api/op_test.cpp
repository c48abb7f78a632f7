#include "tests/api/programs.h"

namespace kiln::testing {
namespace {

TEST_CASE_FIXTURE(FreshCache, "an op specializes once for each layout, and takes optional inputs") {
  const Op deconv = Op::library("deconv", {{"stride", 2}});
  on_every_device([&](const Device& device) {
    const Stream stream = device.stream();
    const Buffer data = upload<float>(device, {1, 2, 3, 1000, 1, 10, 100});
    const TensorView x(data, DType::f32, {1, 1, 3});
    const TensorView w(data.at(16), DType::f32, {1, 1, 3});
    const TensorType type = deconv.infer_outputs({x, w}).front().type;
    const Buffer y(device, type.storage_bytes());
    const std::int64_t earlier = compiled();
    for (int call = 0; call < 3; ++call) deconv(stream, {x, w}, {y.view(type)});
    CHECK(download(stream, y) == std::vector<float>{1, 10, 102, 20, 203, 30, 300});
    deconv(stream, {x, w, {}, {data.at(12), DType::f32, {1, 1, 7}, {0, 0, 0}}}, {y.view(type)});
    CHECK(download(stream, y) == std::vector<float>{1001, 1010, 1102, 1020, 1203, 1030, 1300});
    CHECK(compiled() == earlier + 2);
  });
}

TEST_CASE_FIXTURE(FreshCache, "an output may overlap an input in any way") {
  const Op scale = Op::define(kScale, {{"by", 10}});
  const Op reverse = Op::define("def reverse(x: T[N]) -> (y: T[N]) { y[i] = x[N - 1 - i] }");
  on_devices({"cpu", "opencl", "cuda"}, [&](const Device& device) {
    const auto after = [&](const Op& op, std::int64_t from, std::int64_t to, std::int64_t step) {
      const Buffer data = upload(device, ramp(6));
      op(device.stream(), {{data.at(4 * from), DType::f32, {3}, {step}}}, {{data.at(4 * to), DType::f32, {3}, {step}}});
      return download(device.stream(), data);
    };
    CHECK(after(scale, 0, 0, 1) == std::vector<float>{10, 20, 30, 4, 5, 6});
    CHECK(after(scale, 0, 2, 1) == std::vector<float>{1, 2, 10, 20, 30, 6});
    CHECK(after(scale, 0, 1, 2) == std::vector<float>{1, 10, 3, 30, 5, 50});
    CHECK(after(reverse, 0, 0, 1) == std::vector<float>{3, 2, 1, 4, 5, 6});
  });
}

TEST_CASE_FIXTURE(FreshCache, "an op refuses a faulty call, and writes nothing") {
  const Op split = Op::define("def split(x: T[N]) -> (a: T[N], b: T[N]) { a[i] = x[i]  b[i] = -x[i] }");
  const Stream stream = Device::open("cpu").stream();
  std::vector<float> data = ramp(12);
  const auto at = [&](int start) { return TensorView(&data[start], DType::f32, {4}); };
  CHECK_REFUSED(split(stream, {at(0)}, {at(4), at(7)}), "the outputs a and b overlap");
  CHECK_REFUSED(split(stream, {at(0)}, {at(4)}), "each of its 2 outputs");
  CHECK_REFUSED(split(stream, {at(0), at(0)}, {at(4), at(8)}), "at most 1 input,");
  CHECK_REFUSED(split(stream, {}, {at(4), at(8)}), "x");
  CHECK_REFUSED(split(stream, {{nullptr, DType::f32, {4}}}, {at(4), at(8)}), "x is null");
  CHECK_REFUSED(split(stream, {at(0)}, {at(4), {&data[8], DType::f32, {3}}}), "b has the shape [3]");
  CHECK_REFUSED(split(stream, {at(0)}, {at(4), {&data[8], DType::f32, {4}, {0}}}), "two elements at one address");
  CHECK_REFUSED(split(stream, {at(0)}, {at(4), {&data[0], DType::f32, {4}, {0}}}), "two elements at one address");
  CHECK(data == ramp(12));
}

TEST_CASE_FIXTURE(FreshCache, "empty tensors need no memory") {
  on_every_device([](const Device& device) {
    const TensorView empty(MemoryView{}, DType::f32, {0, 3});
    CHECK_NOTHROW(Op::define(kScale)(device.stream(), {empty}, {empty}));
  });
}

TEST_CASE("channels-last inputs give channels-last outputs") {
  const TensorType x = TensorType::dense(DType::f32, {2, 3, 8, 8}, {0, 2, 3, 1});
  const Op pool = Op::library("max_pool", {{"filter", 2}});
  CHECK(pool.infer_outputs({{nullptr, x.dtype, x.shape, x.strides}}).front().type ==
        TensorType::dense(DType::f32, {2, 3, 4, 4}, {0, 2, 3, 1}));
}

TEST_CASE_FIXTURE(FreshCache, "threads share an op that needs a workspace, on their own streams or on one") {
  const Op share = Op::define(kShare);
  on_devices({"cpu", "opencl", "cuda"}, [&](const Device& device) {
    const Buffer z = upload(device, ramp(70));
    const auto work = [&](float value, const Stream& stream) {
      const Buffer x = upload(device, std::vector<float>(100, value));
      const Buffer y(device, z.size());
      bool right = true;
      for (int call = 0; call < 30; ++call) {
        share(stream, {x.view(floats(100)), z.view(floats(70))}, {y.view(floats(70))});
        right = right && download(stream, y) == ramp(70, 100 * value);
      }
      return right;
    };
    const std::int64_t earlier = compiled();
    std::vector<std::future<bool>> threads;
    for (int i = 0; i < 4; ++i)
      threads.push_back(std::async(std::launch::async, work, i, i < 2 ? device.stream() : device.new_stream()));
    for (auto& thread : threads) CHECK(thread.get());
    CHECK(compiled() == earlier + 1);
  });
}

}  // namespace
}  // namespace kiln::testing

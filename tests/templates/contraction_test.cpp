// The schedules of tensor cores against the reference interpreter. Shapes are tiny where the atoms are emulated.

#include <doctest/doctest.h>

#include <cmath>
#include <limits>
#include <random>
#include <set>

#include "kiln/kiln.hpp"
#include "tests/devices.h"

namespace kiln {
namespace {

using Shape = std::vector<std::int64_t>;

struct Operand {
  std::string name;
  Shape shape;
};

/// The last operand is the output, and needs no shape.
Spec layer(const std::string& op, DType type, const std::vector<Operand>& operands, Params params,
           bool channels_last = false) {
  Spec spec{.op = op, .params = std::move(params), .schedule = {.template_name = "contraction"}};
  std::vector<int> order = {0};
  for (int dimension = 2; dimension < std::ssize(operands.front().shape); ++dimension) order.push_back(dimension);
  order.push_back(1);
  for (const Operand& operand : operands) {
    TensorSpec& tensor = spec.tensors[operand.name];
    if (&operand != &operands.back()) tensor = {.dtype = type, .shape = operand.shape};
    if (channels_last) tensor.order = order;
  }
  return spec;
}

Spec with(Spec spec, Knobs knobs) {
  spec.schedule.knobs = std::move(knobs);
  return spec;
}

void check_on(const Spec& spec, const Device& device) {
  INFO(spec.json());
  for (const Accuracy& accuracy : check(spec, device)) CHECK_MESSAGE(accuracy.passed(), "off by ", accuracy.error);
}

void check_everywhere(const Spec& spec) {
  testing::on_devices({"emulated", "cuda"}, [&](const Device& device) { check_on(spec, device); });
}

TEST_CASE("a deconvolution skips the taps that a stride phase lacks") {
  const Spec spec = layer("deconv", DType::f16, {{"x", {1, 16, 4, 8}}, {"w", {16, 8, 1, 3}}, {"y"}},
                          {{"stride", "[1, 2]"}, {"pad", "[0, 1]"}, {"out_pad", "[0, 1]"}});
  check_everywhere(with(spec, {{"fold", 0}, {"pack", 1}, {"tile_b0", 2}, {"splits", 1}}));
}

TEST_CASE("a channels-last filter gradient transposes both operands, and splits its sum") {
  const Spec spec = layer("conv_weight_grad", DType::bf16, {{"x", {4, 16, 3, 5}}, {"dy", {4, 8, 3, 5}}, {"dw"}},
                          {{"filter", "[1, 3]"}, {"pad", "[0, 1]"}}, true);
  check_everywhere(with(spec, {{"warpgroups", 0}, {"splits", 2}, {"tile_k0", 1}}));
}

TEST_CASE("thin products are widened by merging groups and by spreading taps") {
  const Spec grouped = layer("conv", DType::f16, {{"x", {1, 16, 19}}, {"w", {16, 8, 2}}, {"y"}}, {{"groups", 2}});
  check_everywhere(with(grouped, {{"merge", 2}, {"splits", 1}, {"tile_k1", 1}}));
  const Spec thin =
      layer("deconv", DType::f16, {{"x", {1, 16, 75}}, {"w", {16, 1, 8}}, {"y"}}, {{"stride", 3}, {"pad", 1}});
  check_everywhere(with(thin, {{"spread", 1}, {"tile_m0", 32}}));
}

TEST_CASE("stride phases with unequal taps skip those that they lack, and a packed filter is padded") {
  const Spec spec = layer("deconv", DType::f16, {{"x", {1, 16, 17}}, {"w", {16, 65, 3}}, {"y"}}, {{"stride", 2}});
  check_everywhere(with(spec, {{"fold", 0}, {"swap", 0}, {"pack", 1}, {"tile_b0", 2}, {"tile_n0", 13}, {"splits", 1}}));
}

TEST_CASE("lines that start at odd addresses are copied with whatever lies around them, which meets no term") {
  const Spec along_depth = layer("matmul", DType::f16, {{"a", {2, 20, 19}}, {"b", {2, 19, 8}}, {"y"}}, {});
  const Spec along_rows = layer("conv", DType::bf16, {{"x", {1, 8, 5, 13}}, {"w", {8, 8, 1, 2}}, {"y"}}, {});
  for (const Spec& spec : {with(along_depth, {{"swap", 0}, {"tile_b0", 1}}), with(along_rows, {{"tile_m0", 2}})}) {
    CHECK(emit(with(spec, {{"pack", 1}}), {"ptx", "sm_90a"}, Stage::ptx).contains("cp.async.ca"));
    check_everywhere(spec);
  }
}

TEST_CASE("a window slides over an image that is upsampled or mirrored as it is read") {
  for (const std::string place : {"h // 2", "reflect(h - 1, W)"}) {
    Spec spec = layer("", DType::f16, {{"x", {16, 24}}, {"w", {8, 16, 3}}, {"y"}}, {});
    spec.source =
        "def f(x: T[C, W], w: T[K, C, 3]) -> (y: T[K, 24]) { y[k, o] = sum(c, r, h < 24 where h == o + r - 1: x[c, " +
        place + "] * w[k, c, r]) }";
    check_everywhere(with(spec, {{"tile_k1", 3}}));
  }
}

TEST_CASE("further factors join an operand, and bytes are multiplied as 16-bit numbers") {
  Spec spec = layer("", DType::f16, {{"x", {17, 32}}, {"w", {8, 32}}, {"y"}}, {});
  spec.source = "def f(x: T[M, K], w: T[N, K]) -> (y: T[M, N]) { y[m, n] = sum(k: x[m, k] * w[n, k] * x[0, k] / 3) }";
  check_everywhere(spec);
  spec.source = "def f(x: T[M, K], w: i8[N, K]) -> (y: T[M, N]) { y[m, n] = sum(k: 0.5 * x[m, k] * w[n, k]) }";
  spec.tensors["w"].dtype = DType::i8;
  CHECK(emit(spec, {"ptx", "sm_90a"}, Stage::ptx).contains("f32.f16.f16"));
  check_everywhere(spec);
}

TEST_CASE("a work-group may keep its panels from job to job, and finish its tiles through a tray") {
  const Spec spec = layer("conv", DType::f16, {{"x", {1, 16, 70}}, {"w", {8, 16, 2}}, {"y"}}, {});
  check_everywhere(with(spec, {{"keep", 1}, {"pack", 0}, {"tray", 1}, {"tile_m0", 16}}));
}

/// Layers with more jobs than a GPU has processors, ragged tiles, and work for the epilogue.
std::vector<Spec> layers_with_many_jobs() {
  const Params upsampling = {{"stride", 2}, {"pad", 1}, {"out_pad", 1}, {"act", "relu"}};
  const Params gradient = {{"filter", "[1, 3]"}, {"pad", "[0, 1]"}};
  return {layer("deconv", DType::f16, {{"x", {9, 48, 77, 88}}, {"w", {48, 8, 3, 3}}, {"y"}}, upsampling),
          layer("conv", DType::f32, {{"x", {9, 16, 131, 76}}, {"w", {9, 16, 1, 2}}, {"y"}}, {{"pad", 1}}),
          layer("conv", DType::bf16, {{"x", {5, 128, 141, 139}}, {"w", {72, 128, 1, 3}}, {"y"}}, {}, true),
          layer("conv_weight_grad", DType::f16, {{"x", {45, 64, 29, 16}}, {"dy", {45, 64, 29, 16}}, {"dw"}}, gradient,
                true)};
}

/// The bytes of the output, for inputs of small whole numbers, whose sums are the same in any order.
std::vector<std::byte> result_of(const Spec& spec, const Device& device) {
  const Kernel kernel = compile(spec, device);
  std::mt19937 random(1);
  std::vector<HostTensor> inputs;
  std::vector<TensorView> views;
  for (const TensorInfo& input : kernel.inputs()) {
    std::vector<double> values(input.type.storage_bytes() / size_of(input.type.dtype));
    for (double& value : values) value = static_cast<int>(random() % 5) - 2;
    const Shape all = {std::ssize(values)};
    HostTensor& tensor = inputs.emplace_back(input.type);
    copy_elements({tensor.storage().data(), input.type.dtype, all}, {values.data(), DType::f64, all});
    views.push_back(tensor.view());
  }
  HostTensor output(kernel.outputs().front().type);
  run_from_host(kernel, views, {output.view()});
  return {output.storage().begin(), output.storage().end()};
}

bool has_schedule(const Spec& spec, const Device& device) {
  try {
    return !candidate_schedules(spec, device).empty();
  } catch (const UserError&) {
    return false;
  }
}

TEST_CASE("each way to share out a work-group's tasks gives the results of plain loops") {
  const std::vector<Knobs> ways = {{{"relay", 1}, {"box_left", 0}, {"teams", 1}, {"tray", 0}},
                                   {{"teams", 2}, {"keep", 1}},
                                   {{"tray", 1}, {"box_left", 1}},
                                   {{"tray", 2}, {"keep", 0}},
                                   {{"box_left", 1}, {"box_right", 1}}};
  testing::on_devices({"cuda"}, [&](const Device& device) {
    if (device.info().architecture != "sm_90a") {
      MESSAGE("skipped: only sm_90a has relays");
      return;
    }
    std::set<Knobs> tried;
    for (const Spec& spec : layers_with_many_jobs()) {
      Spec by_loops = spec;
      by_loops.schedule = {.template_name = "map"};
      const std::vector<std::byte> expected = result_of(by_loops, device);
      for (const Knobs& knobs : ways) {
        if (!has_schedule(with(spec, knobs), device)) continue;
        tried.insert(knobs);
        CHECK_MESSAGE((result_of(with(spec, knobs), device) == expected), with(spec, knobs).json());
      }
    }
    CHECK(tried.size() == ways.size());
  });
}

TEST_CASE("sums that go straight to the output are not read before their last round has finished") {
  const Spec spec =
      with(layer("matmul", DType::bf16, {{"a", {16, 1024}}, {"b", {1024, 256}}, {"y"}}, {}), {{"relay", 1},
                                                                                              {"teams", 1},
                                                                                              {"tray", 0},
                                                                                              {"splits", 1},
                                                                                              {"swap", 0},
                                                                                              {"threads", 128},
                                                                                              {"tile_n0", 128},
                                                                                              {"tile_k0", 128},
                                                                                              {"stages", 4}});
  CHECK(emit(spec, {"ptx", "sm_90a"}, Stage::ptx).contains("@p exit"));
  testing::on_devices({"cuda"}, [&](const Device& device) {
    if (device.info().architecture != "sm_90a") {
      MESSAGE("skipped: only sm_90a has relays");
      return;
    }
    CHECK(check(spec, device).front().passed());
  });
}

TEST_CASE("the copy engine brings only operands that are boxes of aligned memory") {
  Spec spec = with(layer("matmul", DType::f16, {{"a", {256, 128}}, {"b", {128, 64}}, {"y"}}, {}),
                   {{"box_left", 1}, {"swap", 0}});
  CHECK(emit(spec, {"ptx", "sm_90a"}, Stage::ptx).contains("cp.async.bulk.tensor"));
  CHECK_THROWS_AS(emit(spec, {"ptx", "sm_80"}, Stage::kernel), UserError);
  spec.tensors["a"].offset = 1;
  CHECK_THROWS_AS(emit(spec, {"ptx", "sm_90a"}, Stage::kernel), UserError);
}

TEST_CASE("f64 runs on tensor cores") {
  check_everywhere(with(layer("conv", DType::f64, {{"x", {2, 8, 37}}, {"w", {9, 8, 2}}, {"y"}}, {{"stride", 3}}),
                        {{"splits", 1}, {"tile_k0", 2}}));
}

TEST_CASE("f32 keeps its accuracy, and an infinity stays one and reaches only its own results") {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const Spec spec = with(layer("matmul", DType::f32, {{"a", {20, 16}}, {"b", {16, 8}}, {"y"}}, {}), {{"splits", 1}});
  check_everywhere(spec);
  testing::on_devices({"emulated", "cuda"}, [&](const Device& device) {
    std::vector<float> a(20 * 16, 1);
    const std::vector<float> b(16 * 8, -2);
    std::vector<float> y(20 * 8);
    a[3 * 16 + 5] = kInfinity;
    run_from_host(compile(spec, device), {{a.data(), DType::f32, {20, 16}}, {b.data(), DType::f32, {16, 8}}},
                  {{y.data(), DType::f32, {20, 8}}});
    for (int i = 0; i < 20 * 8; ++i) CHECK(y[i] == (i / 8 == 3 ? -kInfinity : -32));
  });
}

TEST_CASE("a NaN does not spread through a tap that a phase lacks, when work-groups share out the taps") {
  const Shape image = {7, 2, 8, 8};
  const Shape filter = {17, 5, 8, 7};
  Spec spec =
      with(layer("", DType::f32, {{"x", image}, {"w", filter}, {"y"}}, {}), {{"swap", 1}, {"fold", 1}, {"splits", 3}});
  spec.source = R"(def f(x: T[H, G, I, C], w: T[K, R, C, H]) -> (y: T[G, 13, K]) {
    y[g, o, k] = sum(c, i, r, h where o == 2 * i + r - 3: x[h, g, i, c] * w[k, r, c, h])
  })";
  testing::on_devices({"emulated", "cuda"}, [&](const Device& device) {
    std::vector<float> x(7 * 2 * 8 * 8, 1);
    const std::vector<float> w(17 * 5 * 8 * 7, 1);
    std::vector<float> y(2 * 13 * 17);
    x[0] = std::numeric_limits<float>::quiet_NaN();
    run_from_host(compile(spec, device), {{x.data(), DType::f32, image}, {w.data(), DType::f32, filter}},
                  {{y.data(), DType::f32, {2, 13, 17}}});
    for (int i = 0; i < 2 * 13 * 17; ++i) CHECK(std::isnan(y[i]) == (i < 2 * 17));
  });
}

TEST_CASE("a user's product may compute its operands, and mask them by rows") {
  Spec spec = layer("", DType::f32, {{"p", {19, 17}}, {"v", {17, 9}}, {"y"}}, {});
  spec.source = R"(def f(p: T[M, K], v: T[K, N]) -> (y: T[M, N]) {
    y[i, d] = 1 + sum(j where j <= i: exp(p[i, j]) * abs(v[j, d]))
  })";
  spec.tensors["p"].offset = 1;
  check_everywhere(with(spec, {{"splits", 1}, {"tile_k0", 8}}));
}

TEST_CASE("a depthwise filter gradient keeps the diagonals of its products") {
  const auto check_diagonal = [](DType type, const Shape& x, const Shape& dy, Params params, Knobs knobs) {
    params["groups"] = x[1];
    Spec spec = layer("conv_weight_grad", type, {{"x", x}, {"dy", dy}, {"dw"}}, std::move(params), true);
    spec.schedule = {"diagonal", std::move(knobs)};
    check_everywhere(spec);
  };
  check_diagonal(DType::bf16, {2, 24, 5, 19}, {2, 24, 3, 19},
                 {{"filter", "[3, 7]"}, {"stride", "[2, 1]"}, {"pad", "[1, 3]"}},
                 {{"threads", 64}, {"tile", 8}, {"patch", 2}, {"stages", 2}, {"parts", 3}});
  check_diagonal(DType::f16, {3, 8, 50}, {3, 8, 10}, {{"filter", "[16]"}, {"dilation", 2}, {"stride", 2}},
                 {{"tile", 16}, {"patch", 1}, {"stages", 1}, {"parts", 1}});
}

constexpr int kTrials = 16;

/// A convolution, a deconvolution or a filter gradient of any rank, type, layout and geometry.
Spec random_layer(std::mt19937& random) {
  const auto pick = [&](std::initializer_list<int> options) -> std::int64_t {
    return options.begin()[random() % options.size()];
  };
  const std::int64_t rank = pick({1, 2, 2, 3});
  const std::int64_t groups = pick({1, 1, 2, 4});
  const std::int64_t inputs = pick({16, 21, 24});
  const std::int64_t outputs = pick({8, 11, 32});
  const std::int64_t filter = pick({1, 2, 3, rank < 3 ? 4 : 1});
  const std::int64_t stride = pick({1, 2, 3, rank < 3 ? 4 : 1});
  const std::int64_t dilation = pick({1, 1, 2});
  const std::int64_t pad = pick({0, 1}) * (filter / 2);
  Shape image = {pick({16, 17}) / (rank == 3 ? 2 : 1), groups * inputs};
  Shape gradient = {image[0], groups * outputs};
  for (int dimension = 0; dimension < rank; ++dimension) {
    image.push_back(rank == 1 ? pick({24, 37}) : rank == 2 ? pick({7, 8}) : 5 + (dimension == 0 ? stride : 0));
    gradient.push_back((image.back() + 2 * pad - (filter - 1) * dilation - 1) / stride + 1);
  }
  const auto weights = [&](std::int64_t first, std::int64_t second) {
    Shape shape = {first, second};
    shape.resize(2 + rank, filter);
    return shape;
  };
  Params params = {{"stride", stride}, {"pad", pad}, {"dilation", dilation}, {"groups", groups}};
  const auto type = static_cast<DType>(pick({0, 1, 2, 3}));
  const bool last = pick({0, 1}) != 0;
  switch (pick({0, 1, 2})) {
    case 0:
      return layer("conv", type, {{"x", image}, {"w", weights(gradient[1], inputs)}, {"y"}}, params, last);
    case 1:
      image[0] = rank == 1 ? 2 : 1;
      return layer("deconv", type, {{"x", image}, {"w", weights(image[1], outputs)}, {"y"}}, params, last);
    default:
      params["filter"] = Shape(rank, filter);
      return layer("conv_weight_grad", type, {{"x", image}, {"dy", gradient}, {"dw"}}, params, last);
  }
}

TEST_CASE("every geometry reaches the tensor cores") {
  std::mt19937 random(1);
  for (int trial = 0; trial < kTrials; ++trial) {
    const Spec spec = random_layer(random);
    INFO(spec.json());
    CHECK(emit(spec, {"ptx", "sm_90a"}, Stage::kernel).contains("multiply"));
  }
}

TEST_CASE("random geometries are right under schedules from all over the list") {
  testing::on_devices({"cuda"}, [&](const Device& device) {
    std::mt19937 random(1);
    for (int trial = 0; trial < kTrials; ++trial) {
      Spec spec = random_layer(random);
      const std::vector<Schedule> schedules = candidate_schedules(spec, device).front();
      spec.group_schedules = {schedules[std::size_t{7} * trial % schedules.size()]};
      check_on(spec, device);
    }
  });
}

TEST_CASE("older tensor cores get their own atoms") {
  const Spec spec = layer("conv", DType::f16, {{"x", {8, 32, 16, 16}}, {"w", {32, 32, 3, 3}}, {"y"}}, {}, true);
  CHECK(emit(spec, {"ptx", "sm_80"}, Stage::ptx).contains("mma.sync.aligned.m16n8k16"));
  CHECK(emit(spec, {"ptx", "sm_90a"}, Stage::ptx).contains("wgmma.mma_async"));
}

}  // namespace
}  // namespace kiln

// Conditions that an application, a machine or a careless name can put kiln in.

#include <fmt/core.h>

#include <csignal>
#include <locale>

#include "tests/api/programs.h"

namespace kiln::testing {
namespace {

const TargetName kPtx{"ptx"};

Spec with_x(std::string source, const char* type) {
  return {.source = std::move(source), .tensors = {{"x", TensorSpec::parse(type)}}};
}

TEST_CASE("compiling and running on the host install no signal handler") {
  const auto handlers = [] {
    std::vector<void (*)(int)> all;
    for (int number = 1; number < SIGRTMIN; ++number) {
      struct sigaction action{};
      sigaction(number, nullptr, &action);
      all.push_back(action.sa_handler);
    }
    return all;
  };
  const auto before = handlers();
  CHECK(run_on_ramp(compile(scale_spec(3), Device::open("cpu"), {.cache = false})) == ramp(3, 2));
  CHECK(emit(scale_spec(3), kPtx, Stage::ptx).contains(".entry"));
  CHECK(handlers() == before);
}

TEST_CASE("a locale with a decimal comma and grouped digits gives the same kernel") {
  struct Continental : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return '.'; }
    std::string do_grouping() const override { return "\3"; }
  };
  const auto text = [] {
    const Spec spec = Spec::parse(R"({"op": "mvn", "params": {"eps": 1234.5, "act": "v => v * 0.25"},
                                      "tensors": {"x": {"dtype": "f32", "shape": [2, 3, 12345]}}})");
    return spec.json() + emit(spec, kPtx, Stage::opencl);
  };
  const std::string usual = text();
  const std::locale original = std::locale::global(std::locale(std::locale(), new Continental));
  const std::string continental = text();
  std::locale::global(original);
  CHECK(continental == usual);
}

TEST_CASE("a device that lacks the memory refuses, and goes on working") {
  on_every_device([](const Device& device) {
    CHECK_REFUSED(Buffer(device, std::int64_t{1} << 50), "cannot allocate");
    CHECK_REFUSED(check(scale_spec(std::int64_t{1} << 39), device), "cannot allocate");
    CHECK_REFUSED(tune({scale_spec(std::int64_t{1} << 39)}, device, {}), "cannot allocate");
    CHECK(run_on_ramp(compile(scale_spec(3), device, {.cache = false})) == ramp(3, 2));
  });
}

TEST_CASE("a view that is offset, reversed or broadcast still gets vector code") {
  for (const TensorSpec& view : {TensorSpec{.offset = 1}, {.strides = {{64, -1}}}, {.strides = {{0, 1}}}}) {
    Spec spec = scale_spec(0);
    spec.tensors["x"] = {.dtype = DType::f32, .shape = {{4096, 64}}, .strides = view.strides, .offset = view.offset};
    CHECK(emit(spec, kPtx, Stage::ptx).contains("st.global.v4.f32"));
  }
}

TEST_CASE("PTX joins conditions as predicates, since NVIDIA's assembler can misread them as integers") {
  const Spec spec = with_x(R"(def signs(x: T[N, 2]) -> (either: i32[N], product: i32[N]) {
    either[i] = i32(x[i, 0] > 0) | i32(x[i, 1] > 1)
    product[i] = (i32(x[i, 0] > 0) + i32(i)) * (i32(x[i, 1] > 1) + i32(i))
  })",
                           "f32[1024, 2]");
  const std::string ptx = emit(spec, kPtx, Stage::ptx);
  CHECK(ptx.contains("or.pred"));
}

TEST_CASE("PTX negates no integer, since NVIDIA's assembler can drop that before a min or max") {
  const Spec spec =
      with_x("def least(x: T[N, 3]) -> (y: T[N]) { y[i] = min(-x[i, 0], -x[i, 1], -x[i, 2]) }", "i32[1000, 3]");
  const std::string ptx = emit(spec, kPtx, Stage::ptx);
  CHECK(ptx.contains("min.s32"));
  CHECK(!ptx.contains("neg.s"));
}

TEST_CASE("PTX keeps the sign of a choice between -1 and 0 that becomes a real") {
  const Spec spec = with_x("def f(x: T[N]) -> (y: T[N]) { y[i] = if i64(x[i]) + 15 == i then 0 else -1 }", "f32[3]");
  CHECK(emit(spec, kPtx, Stage::ptx).contains("0fBF800000"));
}

TEST_CASE("a tensor may have more than 2^31 elements") {
  constexpr std::int64_t kRows = 65539;
  constexpr std::int64_t kColumns = 32771;
  const Spec fill{.source = fmt::format("def fill() -> (y: u8[{}, {}]) {{ y[i, j] = i % 251 }}", kRows, kColumns)};
  const Spec add = with_x("def add(x: T[M, N]) -> (y: i64[M]) { y[i] = sum(j: x[i, j]) }", "u8[65539, 32771]");
  std::vector<std::int64_t> expected(kRows);
  for (std::int64_t row = 0; row < kRows; ++row) expected[row] = row % 251 * kColumns;
  on_devices({"cpu", "cuda"}, [&](const Device& device) {
    const Kernel adder = compile(add, device, {.cache = false});
    const Buffer table(device, kRows * kColumns);
    const Buffer sums(device, kRows * size_of(DType::i64));
    const Buffer workspace(device, adder.workspace_bytes());
    const TensorView view = table.view(adder.inputs()[0].type);
    compile(fill, device, {.cache = false}).launch(device.stream(), {}, {view});
    adder.launch(device.stream(), {view}, {sums.view(adder.outputs()[0].type)}, workspace);
    CHECK(download<std::int64_t>(device.stream(), sums) == expected);
    // Had both kernels wrapped their addresses alike, the sums could still be right.
    std::uint8_t last = 0;
    device.stream().read(&last, table.at(table.size() - 1), 1);
    CHECK(last == (kRows - 1) % 251);
  });
}

TEST_CASE("names and comments of the user's stay text") {
  Spec spec = with_x(R"(def kernel(x: T[half]; float = 2) -> (global: T[half]) {
    main[int] = x[int] * float
    global[local] = main[local] })",
                     "f32[5]");
  spec.file_name = "*/ ../\n#error \\";
  spec.params["float"] = "(3 # */ \\\r#error ?\?/\n)";
  on_every_device(
      [&](const Device& device) { CHECK(run_on_ramp(compile(spec, device, {.cache = false})) == ramp(5, 3)); });
  for (const EmittedFile& file : emit_all(spec, kPtx)) CHECK(file.name.find_first_of("/\n*") == std::string::npos);
}

TEST_CASE("a tensor may have the name of a function that a GPU's driver supplies") {
  const Spec spec = with_x("def f(x: T[N]) -> (exp2: T[N]) { exp2[i] = gelu(x[i]) + exp(x[i]) }", "f32[5]");
  CHECK(emit(spec, {"opencl"}, Stage::opencl).contains("restrict exp2_,"));
}

TEST_CASE("the generated code opens with the program, unless that is long") {
  const auto opening = [](int terms) {
    std::string sum = "x[i]";
    for (int term = 1; term < terms; ++term) sum += fmt::format(" + {} * x[i]", term + 1);
    const std::string text =
        emit(with_x(fmt::format("def f(x: T[N]) -> (y: T[N]) {{ y[i] = {} }}", sum), "f32[5]"), kPtx, Stage::opencl);
    return text.substr(0, text.find("\n\n"));
  };
  CHECK(opening(1).ends_with("//   y[i < 5] = x[i]\n// }"));
  CHECK(opening(100).ends_with("//   y: f32[5]"));
}

TEST_CASE("code grows no faster than the program, and not with a filter") {
  const auto chain = [](int length) {
    std::string body = "t0[i] = x[i]\n";
    for (int n = 1; n <= length; ++n) {
      body += fmt::format("t{0}[i] = if i > {0} then t{1}[i] * t{1}[i] else t{1}[i] + 1\n", n, n - 1);
    }
    const std::string source = fmt::format("def f(x: T[N]) -> (y: T[N]) {{ {} y[i] = t{}[i] }}", body, length);
    return emit(with_x(source, "f32[4096]"), kPtx, Stage::opencl).size();
  };
  CHECK(chain(400) < 12 * chain(40));
  const auto blur = [](std::int64_t width) {
    Spec spec{.op = "conv", .tensors = {{"x", TensorSpec::parse("f32[1, 1, 512, 512]")}}};
    spec.tensors["w"] = TensorSpec::of(TensorType::dense(DType::f32, {1, 1, width, width}));
    return emit(spec, kPtx, Stage::opencl).size();
  };
  CHECK(blur(101) < 2 * blur(11));
}

TEST_CASE("a spec as people write it means the same as a tidy one, or is told why not") {
  const auto code = [](const std::string& dtype, const std::string& size, const std::string& filter) {
    return emit(Spec::parse(fmt::format("\xef\xbb\xbf{{\r\n\t\"op\": \"max_pool\", // a comment\r\n"
                                        "\t\"params\": {{\"filter\": {}}},\r\n"
                                        "\t\"tensors\": {{\"x\": {{\"dtype\": \"{}\", \"shape\": [1, 1, {}]}}}}\r\n}}",
                                        filter, dtype, size)),
                kPtx, Stage::groups);
  };
  const Spec tidy{.op = "max_pool", .params = {{"filter", 2}}, .tensors = {{"x", TensorSpec::parse("f32[1, 1, 8]")}}};
  CHECK(code("f32", "8", "2") == emit(tidy, kPtx, Stage::groups));
  CHECK_REFUSED(code("float32", "8", "2"), "'float32' is not a type; the types are f16, bf16, f32");
  CHECK_REFUSED(code("F32", "8", "2"), "'F32' is not a type");
  CHECK(code("f32", "8.0", "2") == emit(tidy, kPtx, Stage::groups));
  CHECK_REFUSED(code("f32", "8.5", "2"), "shape[2] must be an integer");
  CHECK_REFUSED(code("f32", "8", "2.0"), "filter = 2.0");
}

}  // namespace
}  // namespace kiln::testing

#include "kiln/spec.hpp"

#include "tests/devices.h"
#include "tests/scratch_directory.h"

namespace kiln::testing {
namespace {

constexpr const char* kFull = R"json({
  "version": 1, "op": "deconv", // a comment
  "params": {"stride": [2, 2], "pad": 1, "eps": 1.0, "flag": true, "act": "v => leaky_relu(v, 0.1)"},
  "tensors": {"x": {"dtype": "f16", "shape": [32, 512], "order": [1, 0]}, /* another */
              "w": {"dtype": "bool", "shape": [], "strides": [], "offset": 3}, "y": {"same_as": "x"}},
  "dynamic": ["N"], "grad": ["x"], "precision": "tf32",
  "schedule": {"template": "map", "vector_width": 8},
  "tune": {"space": {"threads": [128, 256]}, "budget_seconds": 20}
})json";

TEST_CASE("a spec is read from JSON with comments and a byte-order mark") {
  const Spec expected{.op = "deconv",
                      .params = {{"stride", std::vector{2, 2}},
                                 {"pad", 1},
                                 {"eps", 1.0},
                                 {"flag", true},
                                 {"act", "v => leaky_relu(v, 0.1)"}},
                      .tensors = {{"x", {.dtype = DType::f16, .shape = {{32, 512}}, .order = {{1, 0}}}},
                                  {"w",
                                   {.dtype = DType::boolean,
                                    .shape = std::vector<std::int64_t>(),
                                    .strides = std::vector<std::int64_t>(),
                                    .offset = 3}},
                                  {"y", {.same_as = "x"}}},
                      .dynamic = {"N"},
                      .grad = {"x"},
                      .precision = Precision::tf32,
                      .schedule = {"map", {{"vector_width", 8}}},
                      .tune = {{{"threads", {128, 256}}}, 20}};
  CHECK(Spec::parse(std::string("\xef\xbb\xbf") + kFull) == expected);
  CHECK(Spec::parse(expected.json()) == expected);
}

TEST_CASE("canonical JSON does not depend on how the spec was written") {
  CHECK(Spec::parse(R"({"params": {"b": "2", "a": 0.50}, "op": "f", "schedule": {}})").json() ==
        R"({"op":"f","params":{"a":0.5,"b":2},"precision":"exact","version":1})");
}

TEST_CASE("a real parameter stays a real, and exact") {
  CHECK(Param(2.0).source() == "2.0");
  CHECK(Param(1e-9).source() == "1e-09");
  CHECK(Param(0.1 + 0.2).source() == "0.30000000000000004");
  CHECK(Param(INT64_MAX).source() == "9223372036854775807");
}

TEST_CASE("a knob set later overrides a list of schedules") {
  Spec spec = Spec::parse(R"({"op": "f", "schedule": [{"threads": 64, "rows": 2}, {}]})");
  spec.set_knob("threads", "32");
  CHECK(Spec::parse(spec.json()).group_schedules ==
        std::vector<Schedule>{{"", {{"threads", 32}, {"rows", 2}}}, {"", {{"threads", 32}}}});
  CHECK_REFUSED(spec.set_knob("threads", "3x"), "takes an integer");
}

TEST_CASE("a faulty spec is refused with the place and the cause") {
  const std::pair<std::string, const char*> cases[] = {
      {R"({"op": "f", "tensor": {}})", "did you mean tensors?"},
      {R"({"op": "f", "tensors": {"x": {"shap": []}}})", "spec.tensors.x has no key \"shap\"; did you mean shape?"},
      {R"({"op": "f", "op": "g"})", "\"op\" is repeated"},
      {R"({"op": "f", "tensors": {"x": {"shape": [2.5]}}})", "spec.tensors.x.shape[0] must be an integer"},
      {R"({"op": "f", "tensors": {"x": {"shape": [9223372036854775808]}}})", "at most 64 bits"},
      {R"({"op": "f", "tensors": {"x": {"order": [4294967296]}}})", "a list of dimensions"},
      {R"({"op": "f", "tensors": {"x": {"dtype": "float"}}})", "'float' is not a type"},
      {R"({"op": "f", "params": {"a": null}})", "spec.params.a must be a number"},
      {R"({"op": "f", "precision": "fast"})", "spec.precision must be"},
      {R"({"op": "f", "tune": {"budget_seconds": 0}})", "must be positive"},
      {R"({"version": 2, "new": 1})", "reads version 1"},
      {R"({"file": "a", "source": "b"})", "both a file and a source"},
      {"{}", "needs an op"},
      {"[]", "must be an object"},
      {"{\n\"op\": }", "line 2"},
      {"\xff\xfe{", "UTF-16"},
      {std::string(100000, '['), "nested deeper"},
  };
  for (const auto& fault : cases) CHECK_REFUSED(Spec::parse(fault.first), fault.second);
}

TEST_CASE("a tensor's type is read from text") {
  CHECK(TensorSpec::parse("f32[8, 3,64]") == TensorSpec{.dtype = DType::f32, .shape = {{8, 3, 64}}});
  CHECK(TensorSpec::parse("u8[]").shape->empty());
  CHECK_FALSE(TensorSpec::parse("bf16").shape);
  for (const char* text : {"f32[", "f32[8", "f32[8]]", "f32[a]", "f32[8]x", "f32[,]"}) {
    CHECK_REFUSED(TensorSpec::parse(text), "is not a tensor's type");
  }
}

TEST_CASE("a spec's file is found beside it, and a file may hold a list") {
  const ScratchDirectory folder;
  const std::string source = folder.write("a.kiln", "# text");
  CHECK(Spec::load(folder.write("one.json", R"({"file": "a.kiln"})")) == Spec::load(source));
  const std::string list = folder.write("two.json", R"([{"op": "f"}, {"op": "g"}])");
  CHECK(Spec::load_list(list).back().op == "g");
  CHECK_REFUSED(Spec::load(list), "holds 2 specs");
  CHECK_REFUSED(Spec::load(folder.write("bad.json", R"({"file": "b.kiln"})")), "b.kiln: No such file");
  CHECK_REFUSED(Spec::load(folder.path()), "Is a directory");
}

}  // namespace
}  // namespace kiln::testing

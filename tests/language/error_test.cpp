#include "tests/language/interpret.h"

namespace kiln::language::testing {
namespace {

using enum DType;

const Inputs kInputs = {{"x", {{8}}}, {"m", {{2, 3}}}, {"ids", {{8}, {}, i32}}};

std::string refusal_of(const std::string& body, const std::string& before = "") {
  return refusal(request(before + "def f(x: T[N], m: T[A, B], ids: I[N]) -> (y: T[N]) {\n" + body + "\n}", kInputs));
}

std::string repeat(const std::string& text, int times) {
  std::string result;
  while (times-- > 0) result += text;
  return result;
}

TEST_CASE("an error gives the place, underlines it, and says what would fix it") {
  CHECK(refusal_of("  y[i] = sum(r < 3: x[i + r - 1])") ==
        "test.kiln:2:21: error: x is read outside its bounds\n"
        "  y[i] = sum(r < 3: x[i + r - 1])\n"
        "                    ^~~~~~~~~~~~\n"
        "  i + r - 1 runs from -1 to 8, but dimension 0 of x has size 8\n"
        "  to skip what is outside, use `where` or `if` with the condition 0 <= i + r - 1 < 8\n"
        "  to repeat the edge: clamp(i + r - 1, 0, 7)");
}

TEST_CASE("a faulty program is refused with its cause") {
  const std::pair<const char*, const char*> cases[] = {
      {"y[i] = x[i] +", "expected an expression, but found `}`"},
      {"y[i] = x[i] > 0 && x[i] < 1", "write `and`"},
      {"y[i] += x[i]", "write a reduction"},
      {"y[i] = 1.5f", "`1.5f` is not a number"},
      {"y[i] = 99999999999999999999", "does not fit in 64 bits"},
      {"y[i] = \xE2\x88\x92x[i]", "unexpected byte 0xE2"},
      {"y[2 * i] = x[i]", "expected the name of a new index"},
      {"y[i] = total(j: x[j])", "total is not a reduction"},
      {"y[i] = sigmiod(x[i])", "unknown name sigmiod; did you mean sigmoid?"},
      {"y[i] = sum(m[0, j])", "unknown index j\n"},
      {"y[i] = x[i] if i > 0 else 0", "a choice is written `if condition then a else b`"},
      {"y[i] = m[0, :]", "there are no slices"},
      {"y[i] = x[i] ^ 2", "a power is written `**`"},
      {"y[i] = x", "x is a tensor"},
      {"y[i] = x(i)", "subscripts go in square brackets"},
      {"y[i] = m[i]", "m has the shape [2, 3], so it takes 2 subscripts, not 1"},
      {"y[i] = x[i / 2]", "a subscript must be an integer"},
      {"y[i] = x[i] & 1", "works on integers"},
      {"y[i] = if x[i] then 1 else 0", "compare it: x[i] != 0"},
      {"y[i] = y[i]", "y is read before it is defined"},
      {"y[i] = 1  y[i] = 2", "y is defined twice"},
      {"z[i] = x[i]", "no statement defines the output y"},
      {"y = x", "must call a def"},
      {"y[i, j] = 0", "y must have 1 dimension,"},
      {"y[i < 3] = 0", "dimension 0 of y must have size 8"},
      {"y[i] = sum(j: j)", "nothing fixes the extent of j"},
      {"y[i] = sum(j...: 1)", "nothing fixes the length of the pack j"},
      {"y[i] = sum(j: m[j, j])", "of size 2, and dimension 1 of m, of size 3"},
      {"y[i] = sum(j < i: x[j])", "must be known when the program is compiled"},
      {"y[i] = argmax(a, b: m[a, b])", "argmax takes exactly one index"},
      {"y[i] = sum(j < 2 - N: 1)", "a size cannot be negative, but 2 - N is -6\n"},
      {"let a = b  let b = a  y[i] = 0", "defined in terms of itself"},
      {"let a = N // (A - 2)  y[i] = 0", "division by zero"},
      {"let a = N << 61  y[i] = 0", "overflows 64 bits"},
      {"let a = x[0]  y[i] = 0", "only sizes and parameters can be used here"},
      {"let a = [1, 2] + [1, 2, 3]  y[i] = 0", "[1, 2] has 2 elements and [1, 2, 3] has 3"},
      {"require N % B == 0  y[i] = 0", "here N = 8, B = 3"},
      {"y = f(x, m, ids)", "f calls itself"},
      {"y = activation(x; akt = relu)", "did you mean act?"},
      {"y[i] = linear(x[i], 2)", "linear needs a value for its parameter b"},
      {"y[i] = diff(x[i])", "diff takes a function"},
  };
  for (const auto& [body, cause] : cases) check_contains(refusal_of(body), cause);
  check_contains(refusal_of("y[i] = a(3)", "fn a(n) = if n == 0 then 0 else b(n - 1) fn b(n) = a(n)"),
                 "a calls itself");
}

TEST_CASE("another library's name for a type is not taken for a type variable") {
  const auto with = [](const std::string& input, const std::string& output) {
    return refusal(request("def f(x: " + input + "[N]) -> (y: " + output + "[N]) { y[i] = x[i] }", {{"x", {{8}}}}));
  };
  for (const std::string name : {"float32", "F32", "uint8", "half", "BFloat16", "fp16", "i4", "Bool"}) {
    check_contains(with(name, "f32"), name + " is not a type; the types are f16");
    check_contains(with("f32", name), name + " is not a type");
  }
  CHECK(with("I1", "Real") == "it was accepted");
}

TEST_CASE("an access that could leave its tensor is refused") {
  for (const char* value : {
           "x[ids[i]]",
           "x[abs(ids[i]) % 9]",
           "x[min(abs(ids[i]), 7)]",                                   // The lowest integer is its own absolute value.
           "if ids[i] >= 0 and ids[i] + 1 < N then x[ids[i]] else 0",  // The sum wraps.
           "if ids[i] < N then x[ids[i]] else 0",
           "if 0 <= ids[i] < N then 0 else x[ids[i]]",
           "if i > 0 or ids[i] > 0 then x[i - 1] else 0",
           "x[i - 1] > 0 and i > 0",
           "if x[i] < 1 or x[i] > 7 then 0 else x[i64(x[i]) - 1]",  // NaN gets here, and is cast to 0.
           "x[i64(ceil(i * 1.1))]",
           "x[argmax(j where x[j] > 0: x[j])]",
           "[1, 2, 3][i]",
       }) {
    check_contains(refusal_of(std::string("y[i] = ") + value), "is read outside its bounds");
  }
  check_contains(refusal_of("safe[i] = clamp(ids[i], 0, 7)  y[i] = x[safe[i]]"), "is read outside its bounds");
  check_contains(refusal(request("def f(x: T[N]) -> (y: T[1]) { y[i] = x[clamp(i, 0, N - 1)] }", {{"x", {{0}}}})),
                 "there is nothing to read");
}

TEST_CASE("an error inside the library gives the actual sizes and the user's call") {
  const std::string message =
      refusal(request("def f(x: T[S...], w: T[R...]) -> (y: T[O...]) {\ny = deconv(x, w; groups = 4) }",
                      {{"x", {{1, 6, 5}}}, {"w", {{6, 1, 3}}}}));
  check_contains(message, "error: groups must divide the input channels");
  check_contains(message, "here C = 6, groups = 4");
  check_contains(message, "test.kiln:2:5: note: in this call");
}

TEST_CASE("a request that does not fit its def is refused") {
  const Inputs inputs = {{"x", {{1, 6, 5}}}, {"w", {{6, 1, 3}}}};
  const auto with = [&](const std::string& name, const Input& input) {
    Inputs changed = inputs;
    changed[name] = input;
    return refusal(request("deconv", changed));
  };
  check_contains(refusal(request("dconv", inputs)), "unknown operation dconv; did you mean");
  check_contains(refusal(request("relu", inputs)), "use activation with act = relu");
  check_contains(refusal(request("deconv", {{"x", {{1, 6, 5}}}})), "deconv needs its input w");
  check_contains(with("bais", {{1}}), "did you mean bias?");
  check_contains(with("bias", {{2}}), "dimension 0 of bias must have size 1, but its shape is [2]");
  check_contains(with("w", {{5, 1, 3}}), "dimension 0 of w must have size 6");
  check_contains(with("w", {{6}}), "w must have at least 2 dimensions");
  check_contains(with("w", {{6, 1, 3}, {}, f16}), "w is f16, but it must be f32, like x");
  check_contains(with("y", {{1, 1, 8}}), "gives it [1, 1, 7]");
  check_contains(refusal(request("deconv", inputs, {{"strides", "2"}})), "did you mean stride?");
  check_contains(refusal(request("deconv", inputs, {{"groups", "0"}})), "must be positive");
  check_contains(refusal(request("deconv", inputs, {{"stride", "[2, 2]"}})), "stride has 2");
  check_contains(refusal(request("deconv", inputs, {{"stride", "1.5"}})), "stride = 1.5");
  check_contains(refusal(request("deconv", inputs, {{"pad", "9"}})), "a size cannot be negative");
  check_contains(refusal(request("deconv", inputs, {{"act", "v =>"}})), "<parameter act>:1:3");
}

TEST_CASE("layouts are checked") {
  const auto with = [](const TensorSpec& output) {
    Request changed = request("activation", {{"x", {{2, 3}}}});
    changed.tensors["y"] = output;
    return refusal(changed);
  };
  using Strides = std::vector<int64_t>;
  CHECK(with({.strides = Strides{-3, 2}}) == "it was accepted");
  CHECK(with({.same_as = "x"}) == "it was accepted");
  check_contains(with({.strides = Strides{2, 1}}), "has two elements at one address");
  check_contains(with({.strides = Strides{0, 1}}), "has two elements at one address");
  check_contains(with({.strides = Strides{1}}), "2 dimensions, but 1 stride");
  check_contains(with({.strides = Strides{int64_t{1} << 61, 1}}), "limit of 2^62 bytes");
  check_contains(with({.order = std::vector{1, 1}}), "must list each of [0, 1] once");
  check_contains(with({.order = std::vector{1, 0}, .same_as = "x"}), "cannot overwrite x");
  check_contains(with({.same_as = "z"}), "not a given input");
}

TEST_CASE("past a limit the refusal names it") {
  check_contains(refusal(request("activation", {{"x", {std::vector<int64_t>(17, 1)}}})), "limit is rank 16");
  check_contains(refusal(request("activation", {{"x", {{1 << 30, 1 << 30, 2}}}})), "limit of 2^62 bytes");
  check_contains(refusal_of("y[i] = 0" + std::string(1 << 20, ' ')), "limit is 1 MiB");
  CHECK(refusal_of("y[i] = " + repeat("(1 + ", 255) + "x[i]" + repeat(")", 255)) == "it was accepted");
  for (const char* opening : {"(", "-", "not ", "x[", "exp(", "2 ** ", "if true then 1 else ", "v => ", "sum(j < "}) {
    check_contains(refusal_of("y[i] = " + repeat(opening, 2000) + "1"),
                   opening[0] == 's' ? "error" : "limited to 256 levels");
  }
  check_contains(refusal_of("y[i] = x[i]" + repeat(" + x[i]", 3000)), "more than 2048 operations");
  check_contains(refusal_of("y[i] = " + repeat("diff(", 40) + "tanh" + repeat(")", 40) + "(x[i])"), "1,000,000");
  check_contains(refusal_of("y[i] = [" + repeat("1, ", 4096) + "2][clamp(i32(x[i]), 0, 4096)]"), "at most 4096");

  std::string doubling = "fn f0(x) = x ";
  std::string chain = doubling;
  for (int n = 1; n <= 300; ++n) {
    const std::string head = "fn f" + std::to_string(n) + "(x) = ";
    const std::string call = "f" + std::to_string(n - 1) + "(x) ";
    doubling += head + "max(" + call + ", " + call + ") ";
    chain += head + call;
  }
  check_contains(refusal_of("y[i] = f300(1)", chain), "limited to 256 levels");
  check_contains(refusal_of("y[i] = f60(1)", doubling), "limit of 1,000,000 expression nodes");
}

}  // namespace
}  // namespace kiln::language::testing

#include <fmt/format.h>
#if __has_feature(address_sanitizer)
#include <sanitizer/lsan_interface.h>
#endif

#include <thread>

#include "codegen/compile.h"
#include "codegen/opencl_c.h"
#include "codegen/prelude.h"
#include "plan/known_targets.h"
#include "runtime/host_code.h"
#include "tests/codegen/harness.h"

namespace kiln::testing {
namespace {

using ir::Index;
using ir::Operator;
using kir::Builder;
using kir::Value;
using kir::Values;

Array filled(DType type, int64_t count, const std::function<int64_t(int64_t)>& element) {
  Array array{type};
  for (int64_t place = 0; place < count; ++place) {
    const ir::Scalar number = element(place);
    array.values.push_back(ir::compute(Operator::cast, type, DType::i64, {&number, 1}));
  }
  return array;
}

Array zeros(DType type, int64_t count) {
  return filled(type, count, [](int64_t) { return 0; });
}

int count_of(const std::string& text, std::string_view part) {
  int count = 0;
  for (std::size_t place = text.find(part); place != std::string::npos; place = text.find(part, place + 1)) ++count;
  return count;
}

std::string ptx_of(const kir::Kernel& kernel) {
  const Target target = ptx_target("sm_90a");
  return codegen::compile(source_of(kernel, target), target);
}

/// y = body(x), on 128 threads that each take `lanes` aligned elements.
kir::Kernel map_kernel(DType type, int lanes, const std::function<Value(Builder&, Value)>& body) {
  Builder builder({.groups = 4, .threads = 128});
  const Index position = (builder.group_id() * 128 + builder.thread_id()) * lanes;
  const Value x = builder.load(builder.address(add_parameter(builder, "x", type, false), position + 64, lanes), lanes);
  builder.store(builder.address(add_parameter(builder, "y", type, true), position, lanes), body(builder, x));
  return std::move(builder).finish();
}

/// Each group copies 16 elements of each type, `lanes` at a time, to slots that are loaded or stored under a mask of
/// each lane or of each vector.
kir::Kernel masked_copies(std::span<const DType> types, int lanes, int alignment) {
  Builder builder({.groups = 256 / lanes});
  const Index first = builder.group_id() * lanes;
  const Value mask = builder.load(builder.address(add_parameter(builder, "mask", DType::boolean, false), first), lanes);
  for (const DType type : types) {
    const kir::Address from = builder.address(add_parameter(builder, "x", type, false), first + alignment, alignment);
    const kir::BufferId y = add_parameter(builder, "y", type, true);
    Index to = first + alignment;
    for (const Value one : {mask, builder.lane(mask, 0)}) {
      builder.store(builder.address(y, to, alignment), builder.emit(kir::Load{from, one}, kir::Type{type, lanes}));
      builder.store(builder.address(y, to + 256, alignment), builder.load(from, lanes), one);
      to = to + 512;
    }
  }
  return std::move(builder).finish();
}

TEST_CASE("masked accesses give 0 and leave memory alone where the mask is false") {
  const DType types[] = {DType::boolean, DType::i8, DType::f16, DType::f32, DType::f64};
  const auto is_set = [](int64_t place) { return place < 32 || (place >= 64 && place % 5 < 3); };
  for (const auto& shape : {std::pair{1, 1}, {4, 4}, {8, 2}}) {
    const int lanes = shape.first;
    const int alignment = shape.second;
    const auto x = [](int64_t place) { return place % 100 + 1; };
    const auto y = [&](int64_t place) -> int64_t {
      const int64_t slot = (place + 256 - alignment) / 256 - 1;
      const int64_t lane = (place + 256 - alignment) % 256;
      if (slot < 0) return -1;
      return is_set(slot < 2 ? lane : lane - lane % lanes) ? x(lane + alignment) : -(slot % 2);
    };
    std::vector arrays = {filled(DType::boolean, 256, is_set)};
    for (const DType type : types)
      arrays.insert(arrays.end(),
                    {filled(type, 256 + alignment, x), filled(type, 1024 + alignment, [](int64_t) { return -1; })});
    const kir::Kernel kernel = masked_copies(types, lanes, alignment);
    on_every_device([&](const Device& device) {
      const std::vector<Array> results = run(device, kernel, arrays);
      for (std::size_t place = 2; place < results.size(); place += 2)
        CHECK(results[place].values == filled(results[place].type, 1024 + alignment, y).values);
    });
    check_ptx([&](const Target&) { return kir::Kernel(kernel); });
  }
}

TEST_CASE("carried values change all at once, and branches merge theirs") {
  Builder builder({.groups = 8});
  const kir::BufferId y = add_parameter(builder, "y", DType::i64, true);
  const auto number = [&](int64_t value) { return builder.constant(DType::i64, value); };
  const Values fibonacci = builder.repeat(
      "step", 11, {number(0), number(1)},
      [&](const Index&, const Values& last) { return Values{last[1], builder.apply(Operator::add, last)}; }, 4);
  const Value is_odd = builder.cast(DType::boolean, builder.index(builder.group_id() % 2));
  const Values chosen = builder.branch(
      is_odd, [&] { return Values{fibonacci[0]}; },
      [&] { return Values{builder.apply(Operator::negate, {fibonacci[1]})}; });
  builder.store(builder.address(y, builder.group_id()), chosen[0]);
  const kir::Kernel kernel = std::move(builder).finish();
  on_every_device([&](const Device& device) {
    CHECK(run(device, kernel, {zeros(DType::i64, 8)})[0].values ==
          filled(DType::i64, 8, [](int64_t group) { return group % 2 == 1 ? 89 : -144; }).values);
  });
}

TEST_CASE("lanes are picked in any order from vectors and scalars") {
  const int order[] = {3, 2, 1, 8, 8, 0, 7, 7};
  for (const DType type : {DType::boolean, DType::bf16, DType::f64}) {
    Builder builder({});
    const kir::BufferId x = add_parameter(builder, "x", type, false);
    const Values sources = {builder.load({x}, 4), builder.load({x, {}, 4}, 4), builder.load({x, {}, 8})};
    std::vector<kir::Lane> lanes;
    for (const int place : order) lanes.push_back({sources[place / 4], place % 4});
    builder.store({add_parameter(builder, "y", type, true)}, builder.pick(lanes));
    const kir::Kernel kernel = std::move(builder).finish();
    on_devices({"cpu", "opencl", "cuda"}, [&](const Device& device) {
      CHECK(run(device, kernel, {filled(type, 9, [](int64_t place) { return place % 3; }), zeros(type, 8)})[1].values ==
            filled(type, 8, [&](int64_t place) { return order[place] % 3; }).values);
    });
  }
}

/// y[thread] = x[63 - (thread ^ 5)], through the end of a local buffer and a shuffle.
kir::Kernel exchange_kernel(DType type, int64_t local_elements) {
  Builder builder({.threads = 64});
  const kir::BufferId x = add_parameter(builder, "x", type, false);
  const kir::BufferId y = add_parameter(builder, "y", type, true);
  const auto tile = builder.add_buffer({"tile", type, kir::Space::local, local_elements});
  const Index thread = builder.thread_id();
  builder.store(builder.address(tile, thread + (local_elements - 64)), builder.load(builder.address(x, thread)));
  builder.barrier();
  const Value reversed = builder.load(builder.address(tile, Index(local_elements - 1) - thread));
  builder.store(builder.address(y, thread), builder.shuffle_xor(reversed, 5));
  return std::move(builder).finish();
}

TEST_CASE("threads exchange values through local memory and shuffles") {
  for (const DType type : {DType::f16, DType::f32, DType::i64}) {
    const auto check = [&](const Device& device) {
      const kir::Kernel kernel = exchange_kernel(type, target_of(device).local_bytes / 10);
      CHECK(run(device, kernel, {filled(type, 64, std::identity()), zeros(type, 64)})[1].values ==
            filled(type, 64, [](int64_t thread) { return 63 - (thread ^ 5); }).values);
    };
    on_devices({"emulated", "cuda"}, check);
    check_ptx([&](const Target& target) { return exchange_kernel(type, target.local_bytes / 10); });
  }
}

// PoCL shares a local array among all work-groups if a function that is not inlined refers to it.
TEST_CASE("work-groups keep their own local memory under an OpenCL driver's optimizer") {
  constexpr int64_t kGroups = 16384;
  on_devices({"opencl"}, [&](const Device& device) {
    std::string too_long_to_inline = "uint $self(uint value, __local volatile uint* slot) {\n";
    for (int step = 0; step < 200; ++step) too_long_to_inline += "*slot = value; value = *slot + 1;\n";
    codegen::Prelude prelude(target_of(device));
    const std::string helper = prelude.define("count", {DType::u32}, too_long_to_inline + "return value; }");
    const std::string source = fmt::format(R"({0}
      __kernel void test(__global uint* y, long offset) {{
        __local uint slot[1];
        y[get_group_id(0)] = {1}({1}(get_group_id(0), slot), slot) - 400;
      }})",
                                           prelude.text(), helper);
    CHECK(run(device, source, {"test", {.groups = kGroups}}, {zeros(DType::u32, kGroups)})[0].values ==
          filled(DType::u32, kGroups, std::identity()).values);
  });
}

TEST_CASE("local memory past 48 KiB is dynamic on PTX") {
  const Target target = ptx_target("sm_90a");
  CHECK(codegen::launch_grid(exchange_kernel(DType::f32, 12288), target).dynamic_local_bytes == 0);
  const kir::Kernel large = exchange_kernel(DType::f32, 16384);
  CHECK(codegen::launch_grid(large, target).dynamic_local_bytes == 65536);
  CHECK(count_of(ptx_of(large), ".extern .shared") == 1);
  CHECK(count_of(ptx_of(large), "ld.shared") == 1);
}

TEST_CASE("work-groups of a team wait for each other's writes") {
  Builder builder({.groups = 8, .team = 8});
  const kir::BufferId counter = add_parameter(builder, "counter", DType::u32, true);
  const kir::BufferId slots = add_parameter(builder, "slots", DType::u32, true);
  const kir::BufferId y = add_parameter(builder, "y", DType::u32, true);
  builder.kernel().buffers[counter].coherent = builder.kernel().buffers[slots].coherent = true;
  const Index group = builder.group_id();
  builder.store(builder.address(slots, group), builder.index(group + 10));
  builder.barrier();
  builder.emit(kir::Call{kir::Builtin::arrive, {}, {counter}});
  builder.emit(kir::Call{kir::Builtin::await, {builder.constant(DType::u32, 8)}, {counter}});
  builder.store(builder.address(y, group), builder.load(builder.address(slots, Index(7) - group)));
  const kir::Kernel kernel = std::move(builder).finish();
  CHECK(count_of(ptx_of(kernel), "ld.global.cg") == 1);
  check_ptx([&](const Target&) { return kir::Kernel(kernel); });
  on_devices({"cuda"}, [&](const Device& device) {
    CHECK(run(device, kernel, {zeros(DType::u32, 1), zeros(DType::u32, 8), zeros(DType::u32, 8)})[2].values ==
          filled(DType::u32, 8, [](int64_t place) { return 17 - place; }).values);
  });
}

TEST_CASE("any name and any comment is harmless") {
  Builder builder({});
  const std::vector<std::string> names = {"float", "kernel",  "main",   "float4", "fma", "exp_f32",
                                          "NAN",   "M_PI",    "x",      "x",      "x_1", "é",
                                          "2d",    "__asm__", "as_int", "group",  "",    "step"};
  Value total = builder.constant(DType::f32, 0.0);
  for (const std::string& name : names) {
    const Value element = builder.load({add_parameter(builder, name, DType::f32, false)});
    builder.comment("*/ " + name + "\n#error\r#error \\");
    total = builder.named(name, builder.apply(Operator::add, {total, builder.apply(Operator::exp, {element})}));
    builder.comment("?\?/ ");
  }
  builder.store({add_parameter(builder, "arguments", DType::f32, true)}, total);
  builder.kernel().comment = "a\\\nb\\";
  const kir::Kernel kernel = std::move(builder).finish();
  on_devices({"cpu", "opencl", "cuda"}, [&](const Device& device) {
    CHECK(run(device, kernel, std::vector(names.size() + 1, zeros(DType::f32, 1))).back().values == Scalars{18.0});
  });
}

kir::Kernel arithmetic_kernel() {
  return map_kernel(DType::f32, 4, [](Builder& builder, Value x) {
    const auto with = [&](Operator op, Value value, double number) {
      return builder.apply(op, {value, builder.constant(DType::f32, number)});
    };
    const Value shifted = builder.named("shifted", with(Operator::add, with(Operator::multiply, x, 0.1), 2));
    return builder.apply(Operator::multiply, {with(Operator::subtract, shifted, 1e-9), x});
  });
}

TEST_CASE("generated code reads like written code") {
  CHECK(source_of(arithmetic_kernel(), ptx_target("sm_80")) ==
        R"(__kernel __attribute__((reqd_work_group_size(128, 1, 1)))
void test(__global const float* restrict x, __global float* restrict y) {
  const uint thread = get_local_id(0);
  const uint group = get_group_id(0);
  const uint x_at = thread * 4u + group * 512u;
  const float4 x_1 = *(__global const float4*)(x + x_at + 64);
  const float4 shifted = x_1 * 0.1f + 2.0f;
  *(__global float4*)(y + x_at) = (shifted - 1e-09f) * x_1;
}
)");
}

TEST_CASE("PTX has wide accesses, fused multiply-adds and launch bounds") {
  kir::Kernel kernel = arithmetic_kernel();
  kernel.resident_groups = 3;
  const std::string ptx = ptx_of(kernel);
  CHECK(count_of(ptx, "ld.global.nc.v4") == 1);
  CHECK(count_of(ptx, "+256]") == 1);
  CHECK(count_of(ptx, "st.global.v4") == 1);
  CHECK(count_of(ptx, "fma.rn.f32") == 4);
  CHECK(count_of(ptx, ".maxntid 128") == 1);
  CHECK(count_of(ptx, ".minnctapersm 3") == 1);
}

TEST_CASE("16 bytes of narrow elements move at once on PTX, and masks are predicates") {
  for (const DType type : {DType::f16, DType::bf16, DType::u8}) {
    const std::string ptx = ptx_of(map_kernel(type, 16 / size_of(type), [&](Builder& builder, Value narrow) {
      const Value x = builder.cast(DType::f32, narrow);
      const auto below = [&](double bound) {
        return builder.apply(Operator::less, {x, builder.constant(DType::f32, bound)});
      };
      const Value inside = builder.apply(Operator::bit_and, {below(9), builder.apply(Operator::bit_not, {below(1)})});
      return builder.cast(type, builder.select(inside, builder.apply(Operator::multiply, {x, x}), x));
    }));
    INFO(ptx);
    CHECK(count_of(ptx, "ld.global") == 1);
    CHECK(count_of(ptx, "st.global") == 1);
    if (!is_real(type)) continue;
    CHECK(count_of(ptx, "16x2.f32") == 4);
    CHECK(count_of(ptx, "selp") == count_of(ptx, "selp.f32"));
  }
}

TEST_CASE("code for the oldest x86-64 runs through the C library's stand-ins") {
  Target target = cpu_target(runtime::host_architecture());
  if (target.architecture.starts_with("x86-64")) target = {.architecture = "x86-64"};
  Builder builder({});
  const Value x = builder.cast(DType::f32, builder.load({add_parameter(builder, "x", DType::f16, false)}));
  builder.store({add_parameter(builder, "y", DType::f32, true)},
                builder.apply(Operator::floor, {builder.apply(Operator::exp, {x})}));
  const runtime::HostCode code(codegen::compile(source_of(std::move(builder).finish(), target), target));
  std::uint16_t three = 0x4200;
  float result = 0;
  void* const arguments[] = {&three, &result};
  code.entry("test")(arguments, 0, 1);
  CHECK(result == 20);
}

TEST_CASE("code that LLVM cannot compile is an error, after which it compiles other code") {
  const auto compile = [](const std::string& statement) {
    return codegen::compile("__kernel void test(__global int* p) { " + statement + " }", ptx_target("sm_80"));
  };
#if __has_feature(address_sanitizer)
  const __lsan::ScopedDisabler unwatched;  // LLVM has no code to free its message when an exception passes.
#endif
  const std::string good = compile("*p = 1;");
  CHECK_THROWS_WITH_AS(compile("*p = __builtin_sinf(*p);"), doctest::Contains("LLVM: Cannot select"), Error);
  CHECK_THROWS_WITH_AS(compile(R"(__asm__ volatile("" :: "n"(*p));)"), doctest::Contains("LLVM: "), Error);
  CHECK(compile("*p = 1;") == good);
}

TEST_CASE("threads compile at once and get the same code") {
  const kir::Kernel kernel = arithmetic_kernel();
  std::vector<std::string> codes(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(codes.size());
    for (std::string& code : codes) threads.emplace_back([&] { code = ptx_of(kernel); });
  }
  for (const std::string& code : codes) CHECK(code == ptx_of(kernel));
}

}  // namespace
}  // namespace kiln::testing

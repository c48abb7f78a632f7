#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>

#include "tests/api/programs.h"

namespace kiln::testing {
namespace {

namespace fs = std::filesystem;

/// Makes the memory cache forget, and not the one on disk.
void forget() {
  const ScratchDirectory other;
  const ScopedVariable variable("KILN_CACHE_DIR", other.path());
  clear_cache();
}

TEST_CASE("a kernel comes from memory, then from disk, and is rebuilt if its entry is damaged") {
  on_devices({"cpu", "opencl", "cuda"}, [](const Device& device) {
    const FreshCache cache;
    CHECK(run_on_ramp(compile(scale_spec(5), device)) == ramp(5, 2));
    CHECK(run_on_ramp(compile(scale_spec(5), device)) == ramp(5, 2));
    CHECK(std::pair(cache.compiled(), cache.from_disk()) == std::pair(1L, 0L));
    forget();
    CHECK(run_on_ramp(compile(scale_spec(5), device)) == ramp(5, 2));
    CHECK(std::pair(cache.compiled(), cache.from_disk()) == std::pair(1L, 1L));
    forget();
    fs::resize_file(fs::directory_iterator(cache.folder.path())->path(), 100);
    CHECK(run_on_ramp(compile(scale_spec(5), device)) == ramp(5, 2));
    CHECK(cache.compiled() == 2);
    CHECK(cache_info().entries == 1);
  });
}

TEST_CASE("threads that ask for one kernel compile it once, and other specs get their own") {
  const FreshCache cache;
  const Device device = Device::open("cpu");
  std::vector<std::future<Kernel>> futures(6);
  for (auto& future : futures) future = compile_async(scale_spec(9), device);
  const std::vector<Kernel> kernels = compile_all({scale_spec(9, 3), scale_spec(9), scale_spec(8)}, device);
  for (auto& future : futures) CHECK(run_on_ramp(future.get()) == ramp(9, 2));
  CHECK(run_on_ramp(kernels[0]) == ramp(9, 3));
  CHECK(run_on_ramp(kernels[2]) == ramp(8, 2));
  CHECK(cache.compiled() == 3);
  CHECK_REFUSED(compile_all({scale_spec(9), {.op = "nothing"}}, device), "nothing");
}

TEST_CASE("a forked process compiles and runs on the host, and is refused OpenCL") {
  const FreshCache cache;
  const Device host = Device::open("cpu");
  const std::optional<Device> opencl = device_or_skip("opencl");
  CHECK(run_on_ramp(compile(scale_spec(1 << 20), host)) == ramp(1 << 20, 2));
  const auto refuses_opencl = [&] {
    try {
      opencl->stream().synchronize();
      return false;
    } catch (const UserError&) {
      return true;
    }
  };
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(run_on_ramp(compile(scale_spec(1 << 20, 4), host)) == ramp(1 << 20, 4) && (!opencl || refuses_opencl()) ? 0
                                                                                                                  : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
}

TEST_CASE("a bundle runs on its kind of device, and on no other") {
  const std::pair<const char*, TargetName> targets[] = {
      {"cpu", {"host"}}, {"opencl", {"opencl"}}, {"cuda", {"ptx", "sm_75"}}};
  const std::string for_ptx = export_bundle(scale_spec(7), TargetName{"ptx"});
  for (const auto& target : targets) {
    on_devices({target.first}, [&](const Device& device) {
      CHECK(run_on_ramp(Kernel::from_bundle(export_bundle(scale_spec(7), target.second), device)) == ramp(7, 2));
    });
  }
  CHECK_REFUSED(Kernel::from_bundle(for_ptx, Device::open("cpu")), "is for CUDA sm_90a, and cannot run on cpu");
}

TEST_CASE("a dump holds the code, and a spec that replays it") {
  const FreshCache cache;
  const ScratchDirectory dumps;
  const Device device = Device::open("cpu");
  const Kernel kernel = compile(scale_spec(5), device);
  const ScopedVariable variable("KILN_DUMP_DIR", dumps.path());
  compile(scale_spec(5), device);
  const fs::path folder = fs::directory_iterator(dumps.path())->path();
  CHECK(fs::file_size(folder / "scale.cl") == kernel.source().size());
  CHECK(compile(Spec::load(folder / "spec.json"), device, {.cache = false}).source() == kernel.source());
}

TEST_CASE("every stage is emitted with no device") {
  std::vector<std::string> names;
  for (const EmittedFile& file : emit_all(scale_spec(64), {"ptx"})) {
    CHECK_FALSE(file.text.empty());
    names.push_back(file.name);
  }
  CHECK(std::ranges::is_permutation(names, std::vector{"spec.json", "launch.json", "scale.tensor", "scale.groups",
                                                       "scale.kernel", "scale.cl", "scale.ll", "scale.ptx"}));
  CHECK_REFUSED(emit(scale_spec(64), {"opencl"}, Stage::ptx), "only the target ptx");
  CHECK_REFUSED(emit(scale_spec(64), {"ptx", "sm_12"}, Stage::ptx), "sm_90a");
}

TEST_CASE("a schedule reaches every group, or each its own") {
  const FreshCache cache;
  const Device device = Device::open("cpu");
  Spec spec{.source = kShare, .tensors = {{"x", TensorSpec::of(floats(100))}, {"z", TensorSpec::of(floats(70))}}};
  const auto widths = [&] {
    std::vector<std::int64_t> values;
    for (const auto& group : candidate_schedules(spec, device))
      values.push_back(group.front().knobs.at("vector_width"));
    return values;
  };
  spec.set_knob("vector_width", "2");
  CHECK(widths() == std::vector{2L, 2L});
  spec.group_schedules = {{}, {.knobs = {{"vector_width", 8}}}};
  CHECK(widths() == std::vector{2L, 8L});

  spec.set_knob("template", "reduce");
  const Explanation explanation = explain(spec, device);
  CHECK(explanation.groups[0].schedule.template_name == "reduce");
  CHECK(explanation.groups[1].schedule.template_name == "map");
  CHECK(explanation.groups[1].schedule_origin == "spec");
  CHECK(explanation.bytes == 4 * (100 + 70 + 70));
  CHECK(explanation.flops == 100 + 70);

  spec.set_knob("vector_widht", "4");
  CHECK_REFUSED(widths(), "did you mean vector_width?");
  spec.set_knob("template", "stencil");
  CHECK_REFUSED(widths(), "stencil");
  spec.group_schedules.pop_back();
  CHECK_REFUSED(widths(), "has 2 groups");
}

TEST_CASE("the reference reads inputs in any layout") {
  const std::vector<float> x = ramp(6);
  CHECK(reference(scale_spec(3), {{&x[5], DType::f32, {3}, {-2}}}).front() == std::vector<double>{12, 8, 4});
  CHECK_REFUSED(reference(scale_spec(3), {{x.data(), DType::f32, {4}}}), "x is f32[4]");
}

TEST_CASE("the library shows none of LLVM") {
  void* const library = dlopen("libkiln.so", RTLD_NOW | RTLD_NOLOAD);
  REQUIRE(library != nullptr);
  CHECK(dlsym(library, "kiln_version") != nullptr);
  CHECK(dlsym(library, "LLVMInitializeNVPTXTarget") == nullptr);
}

}  // namespace
}  // namespace kiln::testing

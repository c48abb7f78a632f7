#include "runtime/c_api.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <new>

#include "kiln/measure.hpp"
#include "kiln/op.hpp"
#include "kiln/tune.hpp"
#include "support/names.h"

using namespace kiln;
using namespace kiln::c;

struct kiln_op : Op {};

namespace {

static_assert(KILN_STAGE_LAUNCH == static_cast<int>(Stage::launch));

Spec spec_of(const char* json) { return Spec::parse(non_null(json, "the spec")); }

std::vector<Spec> specs_of(const char* const* specs, std::size_t count) {
  std::vector<Spec> parsed;
  for (std::size_t i = 0; i < count; ++i) parsed.push_back(spec_of(non_null(specs, "the list of specs")[i]));
  return parsed;
}

TargetName target_of(const char* backend, const char* architecture) {
  return {non_null(backend, "the target"), architecture != nullptr ? architecture : ""};
}

/// A copy with a final zero, for `free`.
char* duplicate(const std::string& bytes) {
  void* const copy = std::malloc(bytes.size() + 1);
  if (copy == nullptr) throw std::bad_alloc();
  return static_cast<char*>(std::memcpy(copy, bytes.c_str(), bytes.size() + 1));
}

}  // namespace

const char* kiln_version() { return KILN_VERSION; }

kiln_status kiln_compile(const char* spec, const kiln_device* device, kiln_kernel** result) {
  return produce(result, [&] { return new kiln_kernel(compile(spec_of(spec), device_of(device))); });
}

kiln_status kiln_compile_all(const char* const* specs, size_t count, const kiln_device* device, kiln_kernel** results) {
  return guarded([&] {
    std::vector<std::unique_ptr<kiln_kernel>> kernels;
    for (const Kernel& kernel : compile_all(specs_of(specs, count), device_of(device)))
      kernels.push_back(std::make_unique<kiln_kernel>(kernel));
    for (std::size_t i = 0; i < count; ++i) {
      kiln_kernel*& place = non_null(results, "the list of results")[i];
      place = kernels[i].release();
    }
  });
}

kiln_status kiln_clear_cache() {
  return guarded([] { clear_cache(); });
}

kiln_status kiln_check(const char* spec, const kiln_device* device, int* passed) {
  return produce(passed,
                 [&] { return std::ranges::all_of(check(spec_of(spec), device_of(device)), &Accuracy::passed); });
}

kiln_status kiln_kernel_time(const kiln_kernel* kernel, double* seconds) {
  return produce(seconds, [&] { return time_call(*non_null(kernel, "the kernel")); });
}

kiln_status kiln_tune(const char* const* specs, size_t count, const kiln_device* device, const char* lock,
                      double budget_seconds, char** result) {
  return produce(result, [&] {
    TuneOptions options{.lock = non_null(lock, "the lock file")};
    if (budget_seconds != 0) options.budget_seconds = budget_seconds;
    return duplicate(tuning_results(tune(specs_of(specs, count), device_of(device), options)));
  });
}

kiln_status kiln_emit(const char* spec, const char* target, const char* architecture, kiln_stage stage, char** result) {
  return produce(result, [&] {
    return duplicate(
        emit(spec_of(spec), target_of(target, architecture), enumerator(stage, Stage::launch, "kiln_stage")));
  });
}

kiln_status kiln_export_bundle(const char* spec, const char* target, const char* architecture, void** result,
                               size_t* bytes) {
  return produce(result, [&] {
    const std::string bundle = export_bundle(spec_of(spec), target_of(target, architecture));
    *non_null(bytes, "the place for the size") = bundle.size();
    return duplicate(bundle);
  });
}

kiln_status kiln_op_create(const char* spec, kiln_op** result) {
  return produce(result, [&] { return new kiln_op{Op(spec_of(spec))}; });
}

kiln_status kiln_op_infer_outputs(const kiln_op* op, const kiln_tensor* inputs, size_t input_count,
                                  kiln_tensor_info* outputs, size_t output_count) {
  return guarded([&] {
    const Signature& def = non_null(op, "the op")->signature();
    if (output_count != def.outputs.size())
      refuse("{} has {}, not {}", def.name, counted(def.outputs.size(), "output"), output_count);
    const std::vector<TensorInfo> inferred = op->infer_outputs(Call(inputs, input_count, nullptr, 0).inputs);
    for (std::size_t i = 0; i < output_count; ++i) {
      non_null(outputs, "the list of outputs")[i] = info_of(def.outputs[i], inferred[i].type);
    }
  });
}

kiln_status kiln_op_call(const kiln_op* op, const kiln_stream* stream, const kiln_tensor* inputs, size_t input_count,
                         const kiln_tensor* outputs, size_t output_count) {
  return guarded([&] {
    const Call call(inputs, input_count, outputs, output_count);
    (*non_null(op, "the op"))(stream_of(stream), call.inputs, call.outputs);
  });
}

void kiln_op_release(kiln_op* op) { delete op; }

#include "runtime/c_api.h"

#include <cstdlib>
#include <cstring>
#include <new>

#include "kiln/op.hpp"

using namespace kiln;
using namespace kiln::c;

struct kiln_op : Op {};

namespace {

static_assert(KILN_STAGE_LAUNCH == static_cast<int>(Stage::launch));

Spec spec_of(const char* json) { return Spec::parse(non_null(json, "the spec")); }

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
    std::vector<Spec> parsed;
    for (std::size_t i = 0; i < count; ++i) parsed.push_back(spec_of(non_null(specs, "the list of specs")[i]));
    std::vector<std::unique_ptr<kiln_kernel>> kernels;
    for (const Kernel& kernel : compile_all(parsed, device_of(device)))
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
      refuse("{} has {} outputs, not {}", def.name, def.outputs.size(), output_count);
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

#pragma once

#include <vector>

#include "kiln/kiln.hpp"
#include "tests/devices.h"
#include "tests/scratch_directory.h"

/// Small programs with results that are plain to see.
namespace kiln::testing {

inline const char* const kScale = "def scale(x: T[S...]; by = 2) -> (y: T[S...]) { y[s...] = by * x[s...] }";

/// The sum is read all over a tensor that is not a row of it, so it passes through the workspace.
inline const char* const kShare = R"(
def share(x: T[N], z: T[M]) -> (y: T[M]) {
  total[] = sum(i: x[i])
  y[j] = z[j] * total[]
})";

inline TensorType floats(std::int64_t count) { return TensorType::dense(DType::f32, {count}); }

/// 1, 2, 3 and so on, times `step`.
inline std::vector<float> ramp(std::int64_t count, float step = 1) {
  std::vector<float> values(count);
  for (std::int64_t i = 0; i < count; ++i) values[i] = static_cast<float>(i + 1) * step;
  return values;
}

inline Spec scale_spec(std::int64_t count, int by = 2) {
  return {.source = kScale, .params = {{"by", by}}, .tensors = {{"x", TensorSpec::of(floats(count))}}};
}

/// What a kernel of one input and one output makes of a ramp.
inline std::vector<float> run_on_ramp(const Kernel& kernel) {
  const TensorType& type = kernel.inputs().front().type;
  const Buffer x = upload(kernel.device(), ramp(type.elements()));
  const Buffer y(kernel.device(), x.size());
  kernel.launch(kernel.device().stream(), {x.view(type)}, {y.view(type)});
  return download(kernel.device().stream(), y);
}

/// Empty caches for one test.
struct FreshCache {
  ScratchDirectory folder;
  ScopedVariable variable{"KILN_CACHE_DIR", folder.path()};
  CompileCounts before = compile_counts();

  FreshCache() { clear_cache(); }
  std::int64_t compiled() const { return compile_counts().compiled - before.compiled; }
  std::int64_t from_disk() const { return compile_counts().from_disk - before.from_disk; }
};

}  // namespace kiln::testing

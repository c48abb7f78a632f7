#pragma once

#include <string>
#include <vector>

#include "kiln/inspect.hpp"

namespace kiln {

/// How near one output is to the reference.
struct Accuracy {
  std::string output;
  /// For reals, the largest `|result - reference| / (|reference| + its root mean square)`. For integers, the share of
  /// elements that are off by one, as rounding can make them. Infinite if an integer is off by more, if a NaN or an
  /// infinity is out of place, or if the gaps of a strided output were written.
  double error = 0;
  double tolerance = 0;

  bool passed() const { return error <= tolerance; }
};

/// Runs the spec on random data, and compares each output with the reference interpreter's.
KILN_API std::vector<Accuracy> check(const Spec& spec, const Device& device);

/// The median seconds of one call on random data. Calls rotate through enough tensors that none is found in a cache.
KILN_API double time_call(const Kernel& kernel);

/// The least seconds that a call could take: the longer of its bytes at the device's copy rate and its flops at the
/// rate of a large matrix product of its type. It measures both rates.
KILN_API double floor_seconds(const Spec& spec, const Device& device);

}  // namespace kiln

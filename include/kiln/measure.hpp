#pragma once

#include <map>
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

/// The seconds of one call on random data, as the lower quartile of several passes. Calls rotate through enough tensors
/// that none is found in a cache.
KILN_API double time_call(const Kernel& kernel);

/// A device's measured peaks: its copy rate, and the rate of kiln's own large matrix product in each type.
class KILN_API Roofline {
 public:
  explicit Roofline(Device device) : device_(std::move(device)) {}

  /// The floor of a call: the longer of its bytes and its flops at those rates, which are measured when first needed.
  double seconds(const Spec& spec);

 private:
  Device device_;
  double bytes_per_second_ = 0;
  std::map<std::pair<DType, Precision>, double> flops_per_second_;
};

}  // namespace kiln

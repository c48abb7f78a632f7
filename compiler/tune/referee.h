#pragma once

#include <string>
#include <vector>

#include "compiler/tune/testbed.h"

namespace kiln::tuner {

/// Holds a checked result on the device, and compares other kernels' results with it there, every byte of them.
class Referee {
 public:
  /// Runs `trusted`, and has the interpreter confirm as many of its elements as it can in a moment.
  Referee(const Spec& spec, Testbed& testbed, const Kernel& trusted);

  /// How the trusted kernel differs from the interpreter; empty if it does not.
  const std::string& own_fault() const { return own_fault_; }
  /// How this kernel differs from the trusted one; empty if it does not.
  std::string fault_of(Testbed& testbed, const Kernel& kernel) const;

 private:
  struct Expected {
    std::size_t output;
    Buffer storage;
    double tolerance;
    Kernel distance;  ///< Gives the `Accuracy::error` of another storage.
  };

  std::vector<Expected> outputs_;
  std::string own_fault_;
};

}  // namespace kiln::tuner

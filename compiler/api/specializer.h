#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "ir/program.h"
#include "kiln/inspect.hpp"
#include "plan/sizing.h"

namespace kiln::compiler {

/// A kernel, and its run-time sizes for some tensors.
struct SizedKernel {
  Kernel kernel;
  Interface tensors;
  SizeValues sizes;
  std::int64_t workspace_bytes;
};

/// Finds kernels for a run of specs that differ only in their tensors. The first few values of a size get kernels of
/// their own. After that it becomes a run-time size, so that few compilations serve all the rest.
class Specializer {
 public:
  /// A kernel that takes the spec's tensors.
  SizedKernel kernel_for(const Spec& spec, const Device& device);

 private:
  using Names = std::vector<std::string>;

  /// The specs that have the same tensors but for their shapes and strides.
  struct Family {
    std::mutex mutex;
    std::map<std::string, std::set<std::int64_t>> values;  ///< The first few of each size.
    std::vector<Kernel> general;                           ///< Those with run-time sizes.
    std::set<Names> refused;                               ///< Sizes that cannot be run-time ones together.

    std::optional<Kernel> find(const Interface& tensors, const Device& device) const;
    std::optional<Kernel> generalize(Spec spec, const Names& names, const Device& device);
    Kernel keep(Kernel kernel);
  };

  Kernel choose(const Spec& spec, const std::vector<ir::Size>& sizes, const Interface& tensors, const Device& device);
  Family& family_of(const Interface& tensors);

  std::mutex mutex_;
  std::map<std::string, Family> families_;
};

}  // namespace kiln::compiler

#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace kiln {

inline constexpr std::size_t kMaxSizes = 16;
/// The values of a plan's run-time sizes.
using SizeValues = std::array<std::int64_t, kMaxSizes>;

/// An integer that depends on run-time sizes. No step of it overflows while they are within their limits.
struct Formula {
  enum class Kind : std::uint8_t { constant, size, sum, product, quotient, remainder, minimum, maximum };

  Kind kind = Kind::constant;
  std::int64_t number = 0;        ///< The constant, or which size.
  std::vector<Formula> operands;  ///< Two, of any other kind.

  std::int64_t operator()(const SizeValues& sizes) const;
};

/// How a plan follows its run-time sizes. All of it is empty if there are none.
struct Sizing {
  struct Size {
    std::string name;
    int tensor = 0;  ///< Where a launch finds it. Inputs are counted first, then outputs.
    int dimension = 0;
    std::int64_t typical = 0;
    std::int64_t limit = 0;
  };
  struct Requirement {
    Formula slack;  ///< It must not be negative.
    std::string message;
  };
  struct Tensor {
    std::vector<Formula> shape;
    std::vector<Formula> strides;
  };
  /// A part of the workspace that starts at `offset`, and is longer by `bytes` than the plan's offsets allow for.
  struct Growth {
    std::int64_t offset = 0;
    Formula bytes;
  };

  std::vector<Size> sizes;
  std::vector<Requirement> requirements;
  std::vector<Tensor> tensors;  ///< The inputs, then the outputs.
  std::vector<Growth> growths;

  /// Where one of the plan's offsets in the workspace, or its end, lies at these sizes.
  std::int64_t in_workspace(std::int64_t offset, const SizeValues& values) const;
  SizeValues typical() const;
};

}  // namespace kiln

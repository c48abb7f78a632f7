#pragma once

#include "templates/contraction/gemm.h"

namespace kiln::templates::contraction {

/// The most dimensions that a box can have, and its most elements along each.
inline constexpr std::size_t kMostBoxDimensions = 5;
inline constexpr int64_t kLongestBox = 256;

/// Has the copy engine bring boxes of an operand, which must have an `array`. One thread asks for a whole box, and the
/// engine does the addressing and the padding.
class BoxCopy {
 public:
  /// How far a box goes along one of the operand's dimensions.
  struct Side {
    std::size_t dimension;
    int64_t length;
  };

  /// What follows each line of a box: more of the array or, if boxes cut its lines evenly, zeros that cost no reading.
  struct Padding {
    int64_t elements = 0;
    bool is_zeros = false;
  };

  /// `sides` has every dimension, in the order in which a box is to lie.
  BoxCopy(Emitter& emitter, const Operand& operand, std::vector<Side> sides, Padding padding, bool swizzled);

  /// `corner` has the box's least position along each of the operand's dimensions.
  void start(const std::vector<ir::Index>& corner, const kir::Address& destination, const kir::Address& signal) const;

 private:
  Emitter& emitter_;
  const Operand& operand_;
  std::vector<Side> sides_;
  bool pads_with_zeros_;
  kir::HardwareSettings settings_;
  kir::Value map_;
};

}  // namespace kiln::templates::contraction

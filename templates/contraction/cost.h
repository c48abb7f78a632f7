#pragma once

#include "templates/contraction/tiling.h"

namespace kiln::templates::contraction {

/// What reading a tile of an operand from global memory costs, in bytes, with its whole sectors and its short runs.
double read_bytes(const Operand& operand, const Tiles& tiles, int vector);

/// The same for writing a tile of the output.
double written_bytes(const Gemm& gemm, const Tiles& tiles, int bytes);

/// Estimates of the whole run time in cycles, good enough to rank schedules.
class Estimate {
 public:
  explicit Estimate(const Tiling& tiling);

  /// Of a tiling with the same tiles, units and packing.
  double cycles(const Tiling& tiling) const;
  /// Roughly the least of those, whatever the depth of a step.
  double least_cycles(const Tiling& tiling) const;

 private:
  /// What it takes to bring one step of an operand.
  struct Supply {
    double reading = 0;   ///< Cycles of the path from the second cache.
    double buffered = 0;  ///< The bytes that wait in the first cache on their way.
    double engine = 0;    ///< Cycles of the copy engine.
    double passes = 0;    ///< Of local memory.
    double copies = 0;    ///< Instructions, over all threads, like the next two.
    double computing = 0;
    double splitting = 0;
    bool waits = false;  ///< Whether it passes through registers, and so cannot run ahead.
  };

  static Supply by_threads(const Operand& operand, const Tiles& tiles, int vector);
  static Supply by_engine(const Operand& operand, const Tiles& tiles, bool swizzled);
  static Supply of_right(const Tiling& tiling);
  void weigh_multiplying(const Tiling& tiling);
  double step_cycles(const Tiling& tiling, double together) const;
  double job_cycles(const Tiling& tiling, double together, double& tail) const;
  double other_kernel_cycles(const Tiling& tiling) const;

  double processors_;
  Supply left_;
  Supply right_;
  // Of one step.
  double tensor_ = 0;
  double passes_ = 0;
  double fetches_ = 0;
  double additions_ = 0;
  double rounds_ = 0;
  // Of one job.
  double results_;
  double taps_ = 1;
  double segments_ = 0;  ///< The runs in which warps write its results, straight from their sums.
  double writing_ = 0;
  int output_vector_ = 1;
  double tensors_;          ///< That are read or written for each result.
  double input_bytes_ = 0;  ///< Of the whole product.
};

}  // namespace kiln::templates::contraction

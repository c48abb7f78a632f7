#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "ir/builder.h"
#include "plan/plan.h"
#include "tests/devices.h"

namespace kiln::testing {

using Scalars = std::vector<ir::Scalar>;

/// The contents of one global buffer.
struct Array {
  DType type;
  Scalars values;
};

const Target& target_of(const Device& device);
std::string source_of(const kir::Kernel& kernel, const Target& target);

/// Adds the next parameter.
kir::BufferId add_parameter(kir::Builder& builder, std::string name, DType type, bool written);

/// Runs a kernel whose parameters start out as `arrays`, and returns them as it leaves them.
std::vector<Array> run(const Device& device, const kir::Kernel& kernel, std::vector<Array> arrays);
/// The same for OpenCL C that a test has written. The launch has yet to get its arguments.
std::vector<Array> run(const Device& device, const std::string& source, Launch launch, std::vector<Array> arrays);

/// Compiles the kernel to PTX for the oldest and the newest architecture, and checks that ptxas accepts it.
void check_ptx(const std::function<kir::Kernel(const Target&)>& make_kernel);

/// An operator on columns of a table, with a constant as a further operand if there is one.
struct Formula {
  ir::Operator op;
  DType result;
  std::vector<int> columns;
  std::optional<ir::Scalar> constant;
};

/// A kernel that computes every formula for every row. The columns' length is a multiple of 1024.
kir::Kernel tabulating_kernel(const Target& target, std::span<const Array> columns, std::span<const Formula> formulas,
                              int lanes);
/// Runs that kernel, and returns a column for each formula.
std::vector<Scalars> tabulate(const Device& device, std::span<const Array> columns, std::span<const Formula> formulas,
                              int lanes);

}  // namespace kiln::testing

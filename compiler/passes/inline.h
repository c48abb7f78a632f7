#pragma once

#include <string>
#include <vector>

#include "ir/program.h"

namespace kiln::passes {

/// A tensor that is still computed by a statement of its own.
struct Statement {
  ir::TensorId tensor;
  std::vector<ir::TensorId> inlined;  ///< Those now computed within it.
  std::string why_kept;               ///< For an intermediate without a reduction, why it was not inlined itself.
};

struct InlinedProgram {
  ir::Program program;
  std::vector<Statement> statements;  ///< In the program's order. No other intermediate is read, and none is empty.
};

/// The second step of fusion: computes views and pointwise intermediates where they are read, unless they are costly
/// and read many times, or follow a reduction. Its time is linear in the size of its result.
InlinedProgram inline_producers(const ir::Program& program);

}  // namespace kiln::passes

#pragma once

#include "ir/program.h"

namespace kiln::passes {

/// The first step of fusion: takes statements apart. Afterwards each reduction is the whole value of an intermediate of
/// its own, unless it depends on a subscript read from data; an intermediate has size 1 along every index that it does
/// not use; and nothing reads an empty tensor.
ir::Program outline_reductions(const ir::Program& program);

}  // namespace kiln::passes

#pragma once

#include "kiln/compile.hpp"
#include "plan/target.h"

namespace kiln::compiler {

Target target_named(const TargetName& name);

}  // namespace kiln::compiler

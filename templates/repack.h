#pragma once

#include <optional>
#include <vector>

#include "templates/template.h"

namespace kiln::templates {

/// A group that reads copies of those small inputs that lie across its output, as the filters of a channels-last
/// depthwise convolution do. Each vector of them would otherwise be gathered again for every cell.
struct Repacked {
  ir::Program program;
  std::vector<ir::Group> copies;  ///< Each stores one tensor, for which the workspace has no room yet.
  ir::Group group;
};

/// Nothing if no input is worth a copy.
std::optional<Repacked> repack(const Problem& problem);

}  // namespace kiln::templates

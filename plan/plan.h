#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "kiln/tensor_type.hpp"
#include "plan/sizing.h"
#include "plan/target.h"

namespace kiln {

/// The address of element 0 of a caller's tensor. Inputs are counted first, then outputs.
struct TensorArgument {
  int tensor = 0;
  bool operator==(const TensorArgument&) const = default;
};

/// An address in the workspace, in bytes from its start.
struct WorkspaceArgument {
  std::int64_t offset = 0;
  bool operator==(const WorkspaceArgument&) const = default;
};

using Argument = std::variant<TensorArgument, WorkspaceArgument>;

/// An array of up to five dimensions, from which a GPU's copy engine takes boxes. What lies outside it reads as 0.
struct BoxMap {
  struct Dimension {
    std::int64_t size = 0;
    std::int64_t stride = 0;  ///< In elements, like the rest; the first is 1.
    int box = 0;
  };

  Argument memory;
  std::int64_t start = 0;  ///< Past that address.
  int element_bytes = 0;
  std::vector<Dimension> dimensions;  ///< In the order in which a box arrives, the fastest first.
  bool swizzled = false;  ///< Whether the chunks of each 128 bytes arrive shuffled, as tensor cores know to read.
};
inline constexpr int kMostBoxMaps = 2;  ///< Of one launch.

/// The size of a launch, which has one dimension.
struct Grid {
  std::int64_t groups = 1;
  int threads = 1;
  std::int64_t dynamic_local_bytes = 0;
  /// If not 0, work-groups wait for each other in teams of this many. The launch is then cooperative, with as many
  /// whole teams as are resident at once, and at most `groups` work-groups; the kernel loops over the rest.
  int team = 0;
  /// This many consecutive work-groups run at the same time, and can share a `cluster_barrier`.
  int cluster = 1;
};

/// Runs a kernel. How arguments reach it depends on the back end:
/// - PTX: one pointer for each.
/// - OpenCL: two for each, a `cl_mem` and a `long` offset in bytes.
/// - Host: `void kernel(void* const* arguments, int64_t first_group, int64_t end_group)`.
///
/// The run-time sizes follow them, each as a `uint`; on the host, in the place of a pointer. The maps, which only PTX
/// has, come last.
struct Launch {
  std::string kernel;
  Grid grid;
  std::vector<Argument> arguments;
  std::vector<int> sizes;       ///< Which run-time sizes it takes.
  Formula bricks{.number = 1};  ///< It has this many times the grid's work-groups.
  std::vector<BoxMap> maps;
};

/// Everything needed to run one specialization.
struct Plan {
  std::string name;  ///< Of the `def`.
  Target target;
  std::vector<TensorInfo> inputs;  ///< An optional input that is absent is left out.
  std::vector<TensorInfo> outputs;
  std::vector<Launch> launches;  ///< In order.
  std::int64_t workspace_bytes = 0;
  /// With run-time sizes, the tensors above have their typical shapes, and the workspace has yet to grow.
  Sizing sizing;
  std::string source;  ///< OpenCL C.
  std::string code;    ///< PTX or the host's machine code; empty for OpenCL, whose driver compiles `source`.
  std::string binary;  ///< What one driver made of that for one device, to load it faster. May be empty.

  /// With any run-time sizes at their typical values.
  std::int64_t typical_workspace_bytes() const { return sizing.in_workspace(workspace_bytes, sizing.typical()); }
};

}  // namespace kiln

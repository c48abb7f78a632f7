#pragma once

#include <string>
#include <vector>

#include "kiln/compile.hpp"

namespace kiln {

/// Such as "0.1.0".
KILN_API std::string_view version();

/// What a `def` takes and gives, in the order declared.
struct Signature {
  struct Argument {
    std::string name;
    bool optional = false;
  };

  std::string name;
  std::string text;         ///< Such as `pad(x, fill?; width = 1) -> y`.
  std::string description;  ///< The comment above one of the library.
  std::vector<Argument> inputs;
  std::vector<Argument> params;
  std::vector<std::string> outputs;
};

/// Of the `def` that the spec names. It needs no tensors or parameters.
KILN_API Signature signature(const Spec& spec);
/// The library's operations, by name.
KILN_API std::vector<Signature> library();

/// The tensors of a spec with everything inferred, as its `Kernel` will list them.
struct Interface {
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
};
KILN_API Interface infer(const Spec& spec);

/// Runs the program as written, slowly, in `f64`, on inputs in the host's memory that have the spec's types and shapes
/// and any layout. Gives each output's elements in row-major order.
KILN_API std::vector<std::vector<double>> reference(const Spec& spec, Tensors inputs);

/// The forms that a program takes on its way: Tensor IR, its fused groups, Kernel IR, OpenCL C, LLVM IR, PTX, and the
/// description of its launches as JSON.
enum class Stage : std::uint8_t { tensor, groups, kernel, opencl, llvm, ptx, launch };

/// The text of one stage. The back end "opencl" has no `llvm`, and only "ptx" has `ptx`.
KILN_API std::string emit(const Spec& spec, const TargetName& target, Stage stage);

struct EmittedFile {
  std::string name;  ///< Such as "deconv.cl".
  std::string text;
};
/// Every stage that the target has, and a spec that replays them.
KILN_API std::vector<EmittedFile> emit_all(const Spec& spec, const TargetName& target);

/// How a spec runs on a device.
struct Explanation {
  struct Launch {
    std::string kernel;
    std::int64_t groups = 0;
    int threads = 0;
    std::int64_t local_bytes = 0;  ///< For each work-group.
    int registers = 0;             ///< For each thread; 0 if the driver does not say.
  };
  struct Group {
    std::vector<std::string> stores;  ///< The tensors that it writes.
    std::vector<std::string> notes;   ///< What was fused and what was not, and why.
    Schedule schedule;
    std::string schedule_origin;  ///< Such as "default" or "spec".
    std::int64_t bytes = 0;       ///< Of the tensors that it reads and writes, each counted once.
    std::int64_t flops = 0;
    std::vector<Launch> launches;
  };

  std::string op;
  Interface tensors;
  std::vector<Group> groups;
  std::int64_t workspace_bytes = 0;
  std::int64_t bytes = 0;  ///< Of the inputs and outputs: the least that any implementation moves.
  std::int64_t flops = 0;
};
KILN_API Explanation explain(const Spec& spec, const Device& device);

/// For each group, the complete schedules that keep what the spec fixes, the default first. One of each, as
/// `Spec::group_schedules`, selects it.
KILN_API std::vector<std::vector<Schedule>> candidate_schedules(const Spec& spec, const Device& device);

}  // namespace kiln

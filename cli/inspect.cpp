#include "kiln/inspect.hpp"

#include "cli/commands.h"
#include "cli/files.h"
#include "cli/refuse.h"
#include "cli/text.h"

namespace kiln::cli {
namespace {

Stage stage_of(const Options& options) {
  for (const auto& [name, stage] : kStages) {
    if (name == options.stage) return stage;
  }
  return options.target == "ptx" ? Stage::ptx : Stage::opencl;
}

void write_stages(const std::vector<EmittedFile>& stages, const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) refuse("cannot make the folder {}: {}", folder.string(), error.message());
  OutputFiles files;
  for (const EmittedFile& stage : stages) files.add(folder / stage.name, stage.text);
  files.commit();
  for (const EmittedFile& stage : stages) fmt::print("{}\n", (folder / stage.name).string());
}

void print_group(const Explanation::Group& group) {
  fmt::print("  schedule: {} ({})\n", to_string(group.schedule), group.schedule_origin);
  fmt::print("  work:     {}, {} flops\n", bytes_text(group.bytes), group.flops);
  for (const Explanation::Launch& launch : group.launches) {
    fmt::print("  kernel:   {}: {} groups of {} threads", launch.kernel, launch.groups, launch.threads);
    if (launch.local_bytes > 0) fmt::print(", {} of local memory", bytes_text(launch.local_bytes));
    if (launch.registers > 0) fmt::print(", {} registers", launch.registers);
    fmt::print("\n");
  }
  for (const std::string& note : group.notes) fmt::print("  fusion:   {}\n", note);
}

}  // namespace

void emit_command(const Options& options) {
  const Spec spec = load_spec(options);
  const TargetName target{options.target, options.architecture};
  if (options.output_path.empty()) {
    fmt::print("{}", emit(spec, target, stage_of(options)));
  } else {
    write_stages(emit_all(spec, target), options.output_path);
  }
}

void export_command(const Options& options) {
  OutputFiles files;
  files.add(options.output_path, export_bundle(load_spec(options), TargetName{options.target, options.architecture}));
  files.commit();
}

void grad_command(const Options& options) {
  Spec spec = load_spec(options);
  if (spec.grad.empty()) {
    for (const TensorInfo& input : infer(spec).inputs) {
      if (is_real(input.type.dtype)) spec.grad.push_back(input.name);
    }
  }
  if (spec.grad.empty()) refuse("{} has no real input, and so no gradient", options.spec);
  fmt::print("{}", emit(spec, {"opencl"}, Stage::tensor));
}

void explain_command(const Options& options) {
  const Spec spec = load_spec(options);
  const Device device = open_device(options);
  const Explanation plan = explain(spec, device);
  fmt::print("{} on {} ({})\n", plan.op, device.info().id, device.info().name);
  for (const TensorInfo& input : plan.tensors.inputs) fmt::print("  in  {}: {}\n", input.name, to_string(input.type));
  for (const TensorInfo& output : plan.tensors.outputs)
    fmt::print("  out {}: {}\n", output.name, to_string(output.type));
  fmt::print("  {} in and out, {} flops, {} of workspace\n", bytes_text(plan.bytes), plan.flops,
             bytes_text(plan.workspace_bytes));
  for (std::size_t i = 0; i < plan.groups.size(); ++i) {
    fmt::print("\ngroup {} writes {}\n", i + 1, fmt::join(plan.groups[i].stores, ", "));
    print_group(plan.groups[i]);
  }
}

}  // namespace kiln::cli

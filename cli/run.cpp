#include <algorithm>

#include "cli/commands.h"
#include "cli/files.h"
#include "cli/npy.h"
#include "cli/png.h"
#include "cli/refuse.h"
#include "kiln/inspect.hpp"

namespace kiln::cli {
namespace {

using Paths = std::map<std::string, std::string>;
using Data = std::map<std::string, HostTensor>;

struct Format {
  std::string_view extension;
  HostTensor (*decode)(std::string_view);
  std::string (*encode)(const HostTensor&);
  void (*require_storable)(const TensorType&);
};

constexpr Format kFormats[] = {
    {".npy", decode_npy, encode_npy, [](const TensorType&) {}},
    {".png", decode_png, encode_png, require_image},
};

const Format& format_of(const std::string& path) {
  const auto* format = std::ranges::find(kFormats, extension_of(path), &Format::extension);
  if (format == std::end(kFormats)) refuse("{}: a tensor's file must end in .npy or .png", path);
  return *format;
}

/// Runs `action`, and names the file in its refusal.
auto about_file(const std::string& path, const auto& action) {
  try {
    return action();
  } catch (const UserError& error) {
    refuse("{}: {}", path, error.what());
  }
}

Data read_inputs(const Paths& paths) {
  Data data;
  for (const auto& [name, path] : paths) {
    const Format& format = format_of(path);
    const std::string file = read_file(path);
    data.emplace(name, about_file(path, [&] { return format.decode(file); }));
  }
  return data;
}

/// Takes from the files the types and shapes that the spec omits.
void complete(Spec& spec, const Data& data) {
  for (const auto& [name, tensor] : data) {
    TensorSpec& described = spec.tensors[name];
    if (!described.dtype) described.dtype = tensor.type().dtype;
    if (!described.shape) described.shape = tensor.type().shape;
  }
}

void require_known(std::string_view flag, const Paths& paths, const std::vector<TensorInfo>& tensors) {
  std::vector<std::string> names;
  for (const TensorInfo& tensor : tensors) names.push_back(tensor.name);
  for (const auto& [name, path] : paths) {
    if (!std::ranges::contains(names, name))
      refuse("{} names {}, which is not one of: {}", flag, name, fmt::join(names, ", "));
  }
}

/// The data of one input, in the element type that the kernel takes. With run-time sizes, the kernel checks its shape.
TensorView input_view(const TensorInfo& input, const Paths& paths, Data& data, bool is_dynamic) {
  if (!data.contains(input.name)) refuse("the input {0} has no data: add --in {0}=FILE", input.name);
  HostTensor& tensor = data.at(input.name);
  if (input.type.dtype == DType::bf16 && tensor.type().dtype == DType::f32) {
    tensor = HostTensor(TensorType::dense(DType::bf16, tensor.type().shape), tensor.view());
  }
  const TensorType& held = tensor.type();
  if (held.dtype != input.type.dtype || (!is_dynamic && held.shape != input.type.shape)) {
    refuse("{} holds {}[{}], but {} is to be {}[{}]", paths.at(input.name), name_of(held.dtype),
           fmt::join(held.shape, ", "), input.name, name_of(input.type.dtype), fmt::join(input.type.shape, ", "));
  }
  return tensor.view();
}

/// The kernel, if SPEC is a bundle.
std::optional<Kernel> load_bundle(const Options& options) {
  if (!Kernel::is_bundle(options.spec)) return std::nullopt;
  if (!options.params.empty() || !options.tensors.empty() || !options.knobs.empty() || !options.op.empty() ||
      !options.precision.empty() || !options.dynamic.empty() || !options.grad.empty()) {
    refuse("{} is a bundle, so no flag can change its program; export it again", options.spec);
  }
  return options.device.empty() ? Kernel::load(options.spec) : Kernel::load(options.spec, open_device(options));
}

}  // namespace

void run_command(const Options& options) {
  const Paths sources = assignments("--in", options.inputs);
  const Paths targets = assignments("--out", options.outputs);
  std::optional<Kernel> kernel = load_bundle(options);
  Spec spec = kernel ? Spec() : load_spec(options);
  Data data = read_inputs(sources);
  complete(spec, data);

  const Interface tensors = kernel ? Interface{kernel->inputs(), kernel->outputs()} : infer(spec);
  require_known("--in", sources, tensors.inputs);
  require_known("--out", targets, tensors.outputs);
  if (targets.empty()) refuse("no output is kept: add --out {}=FILE", tensors.outputs.front().name);

  std::vector<TensorView> inputs, outputs;
  const bool is_dynamic = kernel ? !kernel->sizes().empty() : !spec.dynamic.empty();
  for (const TensorInfo& input : tensors.inputs) inputs.push_back(input_view(input, sources, data, is_dynamic));
  if (!kernel && is_dynamic) kernel = compile(spec, open_device(options));
  Data results;
  for (const TensorInfo& output : is_dynamic ? kernel->infer_outputs(inputs) : tensors.outputs) {
    if (const auto target = targets.find(output.name); target != targets.end()) {
      const Format& format = format_of(target->second);
      about_file(target->second, [&] { format.require_storable(output.type); });
      require_writable(target->second);
    }
    const auto result = results.emplace(output.name, TensorType::dense(output.type.dtype, output.type.shape)).first;
    outputs.push_back(result->second.view());
  }

  run_from_host(kernel ? *kernel : compile(spec, open_device(options)), inputs, outputs);

  OutputFiles files;
  for (const auto& [name, path] : targets) files.add(path, format_of(path).encode(results.at(name)));
  files.commit();
}

}  // namespace kiln::cli

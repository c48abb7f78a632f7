#include "cli/options.h"

#include <filesystem>

#include "cli/refuse.h"

namespace kiln::cli {
namespace {

std::vector<Spec> specs_named(const std::string& name) {
  if (name.contains('.') || name.contains('/')) return Spec::load_list(name);
  return {Spec{.op = name}};
}

void apply_flags(Spec& spec, const Options& options) {
  if (!options.op.empty()) spec.op = options.op;
  spec.lock = options.lock.value_or(std::filesystem::exists(kDefaultLock) ? kDefaultLock : "");
  if (!options.grad.empty()) spec.grad = options.grad;
  if (!options.dynamic.empty()) spec.dynamic = options.dynamic;
  if (!options.precision.empty()) spec.precision = options.precision == "tf32" ? Precision::tf32 : Precision::exact;
  for (const auto& [name, value] : assignments("--set", options.params)) spec.params[name] = value;
  for (const auto& [name, value] : assignments("--schedule", options.knobs)) spec.set_knob(name, value);
  for (const auto& [name, text] : assignments("--tensor", options.tensors)) {
    const TensorSpec given = TensorSpec::parse(text);
    TensorSpec& tensor = spec.tensors[name];
    tensor.dtype = given.dtype;
    if (given.shape) tensor.shape = given.shape;
  }
}

}  // namespace

std::map<std::string, std::string> assignments(std::string_view flag, const std::vector<std::string>& texts) {
  std::map<std::string, std::string> values;
  for (const std::string& text : texts) {
    const std::size_t sign = text.find('=');
    if (sign == 0 || sign == std::string::npos || sign + 1 == text.size()) {
      refuse("{} takes NAME=VALUE, but was given '{}'", flag, text);
    }
    const std::string name = text.substr(0, sign);
    if (!values.emplace(name, text.substr(sign + 1)).second) refuse("{} names {} twice", flag, name);
  }
  return values;
}

std::vector<Spec> load_specs(const Options& options) {
  std::vector<Spec> specs = specs_named(options.spec);
  for (Spec& spec : specs) apply_flags(spec, options);
  return specs;
}

Spec load_spec(const Options& options) {
  const std::vector<Spec> specs = load_specs(options);
  if (specs.size() != 1) refuse("{} holds {} specs, but this command takes one", options.spec, specs.size());
  return specs.front();
}

Device open_device(const Options& options) {
  return options.device.empty() ? Device::best() : Device::open(options.device);
}

}  // namespace kiln::cli

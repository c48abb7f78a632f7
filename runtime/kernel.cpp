#include "kiln/kernel.hpp"

#include <algorithm>
#include <array>
#include <fstream>

#include "plan/serialize.h"
#include "runtime/loaded_plan.h"
#include "runtime/sized_plan.h"
#include "runtime/views.h"
#include "support/error.h"
#include "support/files.h"

namespace kiln {
namespace runtime {
namespace {

struct BackendNames {
  std::string_view prose;
  std::string_view device;
};

BackendNames names_of(Backend backend) {
  constexpr BackendNames kNames[] = {{"OpenCL", "opencl"}, {"CUDA ", "cuda"}, {"the host ", "cpu"}};
  return kNames[static_cast<int>(backend)];
}

std::shared_ptr<const Plan> read_plan(const std::string& path) {
  return std::make_shared<Plan>(
      parse_file(path, kMaxBundleBytes, [](std::string_view bundle) { return deserialize(bundle); }));
}

bool runs_on(const Target& wanted, const Target& device) {
  if (wanted.backend != device.backend) return false;
  switch (wanted.backend) {
    case Backend::ptx:
      return wanted.architecture.ends_with('a') ? wanted.architecture == device.architecture
                                                : wanted.generation <= device.generation;
    case Backend::host:  // Each level of an instruction set extends the name of the one before, or sorts after it.
      return wanted.architecture[0] == device.architecture[0] && wanted.architecture <= device.architecture;
    case Backend::opencl:  // The driver compiles the text, and refuses what its device lacks.
      return true;
  }
  return false;
}

/// The tensors of one launch, checked against the plan.
class CheckedTensors {
 public:
  CheckedTensors(const LoadedPlan& loaded, Tensors inputs, Tensors outputs)
      : plan_(*loaded.plan), driver_(loaded.device.driver()), sized_(plan_, inputs, outputs) {
    sized_.check(inputs, outputs);
    for (const Tensors views : {inputs, outputs}) {
      for (const TensorView& view : views) {
        if (!view.present()) continue;
        footprints_[count_] = Footprint::of(driver_, view, info(count_).name);
        places_[count_++] = Place::of(view.origin());
      }
    }
  }

  void check_outputs() const {
    for (std::size_t output = plan_.inputs.size(); output < count_; ++output) {
      const TensorInfo& tensor = info(output);
      if (tensor.same_as >= 0 && !footprints_[output].coincides(footprints_[tensor.same_as])) {
        refuse("{} must be the same tensor as {}, which the kernel overwrites", tensor.name, info(tensor.same_as).name);
      }
      for (std::size_t other = 0; other < output; ++other) {
        if (static_cast<int>(other) != tensor.same_as && footprints_[output].overlaps(footprints_[other])) {
          refuse("{} overlaps {}{}", tensor.name, info(other).name,
                 other < plan_.inputs.size() ? "; to work in place, give it `same_as` in the spec" : "");
        }
      }
    }
  }

  void check_workspace(const MemoryView& workspace) const {
    const std::int64_t bytes = sized_.workspace_bytes();
    if (bytes == 0) return;
    if (workspace.handle == nullptr) refuse("the kernel needs a workspace of {} bytes", bytes);
    const Location at = locate(driver_, workspace, 0, bytes, "the workspace");
    if (at.address % kAlignment != 0) refuse("the workspace is not aligned to {} bytes", kAlignment);
    for (std::size_t i = 0; i < count_; ++i) {
      const Footprint& tensor = footprints_[i];
      if (tensor.space == at.space && tensor.first < at.address + bytes && at.address < tensor.end) {
        refuse("the workspace overlaps {}", info(i).name);
      }
    }
  }

  Bindings bindings(const MemoryView& workspace) const {
    return {{places_.data(), count_}, Place::of(workspace), &plan_.sizing, &sized_.sizes()};
  }

 private:
  const TensorInfo& info(std::size_t tensor) const { return sized_.typical(tensor); }

  const Plan& plan_;
  const Driver& driver_;
  SizedPlan sized_;
  std::array<Footprint, kMaxArguments> footprints_;
  std::array<Place, kMaxArguments> places_;
  std::size_t count_ = 0;
};

}  // namespace

Kernel load(std::shared_ptr<const Plan> plan, const Device& device) {
  if (!runs_on(plan->target, device.driver().target())) {
    refuse("the code is for {}{}, and cannot run on {} ({})", names_of(plan->target.backend).prose,
           plan->target.architecture, device.info().id, device.info().name);
  }
  std::size_t most = plan->inputs.size() + plan->outputs.size();
  for (const Launch& launch : plan->launches) most = std::max(most, launch.arguments.size() + launch.sizes.size());
  if (most > kMaxArguments) refuse("the program needs {} tensors at once, and the limit is {}", most, kMaxArguments);
  auto executable = device.driver().load(*plan);
  return Kernel(std::make_shared<LoadedPlan>(LoadedPlan{device, std::move(plan), std::move(executable)}));
}

}  // namespace runtime

Kernel Kernel::load(const std::string& path, const Device& device) {
  return runtime::load(runtime::read_plan(path), device);
}

Kernel Kernel::load(const std::string& path) {
  const std::shared_ptr<const Plan> plan = runtime::read_plan(path);
  const Device best = Device::best();
  const bool fits = plan->target.backend == best.driver().target().backend;
  return runtime::load(plan, fits ? best : Device::open(runtime::names_of(plan->target.backend).device));
}

bool Kernel::is_bundle(const std::string& path) {
  // Reading from a pipe would take away what it holds.
  std::error_code ignored;
  std::string start(kBundleMagic.size(), '\0');
  if (std::filesystem::is_regular_file(path, ignored)) std::ifstream(path).read(start.data(), std::ssize(start));
  return start == kBundleMagic;
}

Kernel Kernel::from_bundle(std::string_view bundle, const Device& device) {
  return runtime::load(std::make_shared<Plan>(deserialize(bundle)), device);
}

const Device& Kernel::device() const { return loaded_->device; }
const std::vector<TensorInfo>& Kernel::inputs() const { return loaded_->plan->inputs; }
const std::vector<TensorInfo>& Kernel::outputs() const { return loaded_->plan->outputs; }
const std::string& Kernel::source() const { return loaded_->plan->source; }

std::int64_t Kernel::workspace_bytes() const { return loaded_->plan->typical_workspace_bytes(); }

std::vector<RunTimeSize> Kernel::sizes() const {
  std::vector<RunTimeSize> sizes;
  for (const Sizing::Size& size : loaded_->plan->sizing.sizes) sizes.push_back({size.name, size.typical, size.limit});
  return sizes;
}

std::vector<TensorInfo> Kernel::infer_outputs(Tensors inputs) const {
  const runtime::SizedPlan sized(*loaded_->plan, inputs, {});
  std::vector<TensorInfo> inferred;
  for (std::size_t i = 0; i < outputs().size(); ++i) inferred.push_back(sized.info(this->inputs().size() + i));
  return inferred;
}

std::int64_t Kernel::workspace_bytes(Tensors inputs, Tensors outputs) const {
  return runtime::SizedPlan(*loaded_->plan, inputs, outputs).workspace_bytes();
}

void Kernel::launch(const Stream& stream, Tensors inputs, Tensors outputs, const MemoryView& workspace) const {
  if (stream.device() != device()) {
    refuse("the kernel is loaded on {}, but the stream belongs to another device or context ({})", device().info().id,
           stream.device().info().id);
  }
  const runtime::CheckedTensors tensors(*loaded_, inputs, outputs);
  tensors.check_outputs();
  tensors.check_workspace(workspace);
  loaded_->executable->run(stream.native(), tensors.bindings(workspace));
}

}  // namespace kiln

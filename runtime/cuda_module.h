#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "runtime/cuda_api.h"
#include "runtime/driver.h"

namespace kiln::runtime::cuda {

/// A plan's PTX, loaded in a context.
class Module final : public Executable {
 public:
  Module(const Plan& plan, void* context, int processors);
  ~Module() override;

  void run(void* stream, const Bindings& bindings) const override;
  Resources resources(std::size_t number) const override;

  /// The stream that this thread is capturing only to time it. That graph does not outlive its kernels.
  static thread_local void* timed_stream;

 private:
  /// All of a launch that does not change from call to call.
  struct Function {
    void* handle = nullptr;
    LaunchConfig config{};
    std::vector<LaunchAttribute> attributes;
  };

  Function prepare(const Launch& launch, int processors) const;
  static void launch(const Function& function, const Launch& launch, void* stream, const Bindings& bindings);

  const Plan& plan_;
  void* context_;
  void* module_ = nullptr;
  std::unique_ptr<void, Release> owner_;  ///< The module, or a library that holds it.
  std::vector<Function> functions_;       ///< For each launch.
  /// A graph may replay what it captured at any later time, so such a module is never unloaded.
  mutable std::atomic<bool> captured_ = false;
};

}  // namespace kiln::runtime::cuda

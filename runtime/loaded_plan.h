#pragma once

#include <memory>

#include "kiln/kernel.hpp"
#include "runtime/driver.h"

namespace kiln::runtime {

/// What a `Kernel` is.
struct LoadedPlan {
  Device device;
  std::shared_ptr<const Plan> plan;
  std::unique_ptr<Executable> executable;
};

/// Refuses a plan whose target the device does not meet.
Kernel load(std::shared_ptr<const Plan> plan, const Device& device);

}  // namespace kiln::runtime

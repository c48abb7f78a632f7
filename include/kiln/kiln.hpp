#pragma once

// All of kiln's C++ API. A program that only runs bundles includes <kiln/kernel.hpp> and links kiln::runtime.

#include "kiln/compile.hpp"      // IWYU pragma: export
#include "kiln/device.hpp"       // IWYU pragma: export
#include "kiln/host_tensor.hpp"  // IWYU pragma: export
#include "kiln/inspect.hpp"      // IWYU pragma: export
#include "kiln/kernel.hpp"       // IWYU pragma: export
#include "kiln/measure.hpp"      // IWYU pragma: export
#include "kiln/op.hpp"           // IWYU pragma: export
#include "kiln/spec.hpp"         // IWYU pragma: export
#include "kiln/tensor.hpp"       // IWYU pragma: export
#include "kiln/tune.hpp"         // IWYU pragma: export

#pragma once

#include "kiln/compile.hpp"

namespace kiln::tuner {

/// The whole of the program kiln-worker: answers the tuner's requests until it hangs up. `build` stands for `compile`,
/// so that a test can supply kernels that misbehave.
KILN_API int serve(int argc, char** argv, Kernel (*build)(const Spec&, const Device&));

}  // namespace kiln::tuner

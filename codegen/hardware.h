#pragma once

#include <string>

#include "codegen/prelude.h"

namespace kiln::codegen {

/// The local memory, for each thread, through which the portable spellings of collective operations trade values.
inline constexpr int kHardwareExchangeBytes = 32;

/// Defines the function that does a hardware operation: in PTX, or else slowly in plain OpenCL C. It takes the
/// operation's addresses, its operands and, if it is collective and portable, a `__local ulong*` for the exchange.
std::string hardware_function(const kir::Hardware& hardware, const kir::Kernel& kernel, Prelude& prelude);

}  // namespace kiln::codegen

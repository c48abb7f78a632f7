#pragma once

#include <string>

namespace kiln {

/// The linker's hash of the library or program that holds kiln, as bytes. It changes with any change to the code.
const std::string& build_id();

}  // namespace kiln

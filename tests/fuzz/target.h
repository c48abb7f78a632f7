#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "kiln/error.hpp"

/// Each target defines this. It may refuse its input, and anything else that it throws is a finding.
void read_input(std::string_view input);

// NOLINTNEXTLINE(misc-definitions-in-headers, readability-identifier-naming): one file of each program includes this.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    read_input({reinterpret_cast<const char*>(data), size});
  } catch (const kiln::UserError&) {  // NOLINT(bugprone-empty-catch)
  }
  return 0;
}

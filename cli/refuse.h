#pragma once

#include <fmt/format.h>

#include "kiln/error.hpp"

namespace kiln::cli {

/// Ends the command with status 2: its input is at fault.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) {
  throw UserError(fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace kiln::cli

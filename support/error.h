#pragma once

#include <fmt/core.h>

#include <source_location>
#include <string_view>

#include "kiln/error.hpp"

namespace kiln {

/// Refuses the user's input. The message names the cause and, where there is one, the fix.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) {
  throw UserError(fmt::format(message, std::forward<Args>(args)...));
}

/// Reports a fault in kiln itself.
[[noreturn]] void internal_error(std::string_view what, std::source_location where = std::source_location::current());

/// States an invariant. It is checked in every build.
inline void ensure(bool holds, std::string_view what, std::source_location where = std::source_location::current()) {
  if (!holds) internal_error(what, where);
}

}  // namespace kiln

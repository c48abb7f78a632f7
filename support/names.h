#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace kiln {

/// With the ASCII capitals made small, whatever the locale.
std::string lowercase(std::string_view name);

/// In decimal, with any spaces around it. Nothing if the text is anything else.
std::optional<std::int64_t> parse_integer(std::string_view text);

/// Such as "1 thread" or "2 threads".
std::string counted(std::int64_t count, std::string_view noun);

/// "; did you mean X?" for the known name nearest to a misspelt one. Empty if none is near.
std::string suggestion(std::string_view name, std::span<const std::string> known);

}  // namespace kiln

#pragma once

#include <span>
#include <string>
#include <string_view>

namespace kiln {

/// "; did you mean X?" for the known name nearest to a misspelt one. Empty if none is near.
std::string suggestion(std::string_view name, std::span<const std::string> known);

}  // namespace kiln

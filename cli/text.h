#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace kiln::cli {

/// Such as "1.5 MiB".
std::string bytes_text(std::int64_t bytes);

/// Prints rows with their columns lined up.
void print_table(const std::vector<std::vector<std::string>>& rows);

}  // namespace kiln::cli

#pragma once

#include <string>
#include <vector>

#include "kiln/schedule.hpp"

namespace kiln::cli {

/// Such as "1.5 MiB".
std::string bytes_text(std::int64_t bytes);

/// Such as "map threads=128 vector_width=4".
std::string schedule_text(const Schedule& schedule);

/// Prints rows with their columns lined up.
void print_table(const std::vector<std::vector<std::string>>& rows);

}  // namespace kiln::cli

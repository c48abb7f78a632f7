#include "ir/layout.h"

#include <fmt/core.h>

namespace kiln::ir {

int Layout::items() const {
  int64_t count = 1;
  for (const Variable& variable : registers) count *= variable.extent();
  return static_cast<int>(count);
}

Substitution Layout::item(int number) const {
  Substitution values;
  int64_t rest = number;
  for (auto variable = registers.rbegin(); variable != registers.rend(); ++variable) {
    values.emplace_back(*variable, rest % variable->extent());
    rest /= variable->extent();
  }
  return values;
}

std::string to_string(const Layout& layout) {
  std::string text = fmt::format("{} items of {} lanes", layout.items(), layout.lanes());
  for (const auto& [variable, index] : layout.coordinates)
    text += fmt::format("\n{} = {}", variable.name(), to_string(index));
  for (const Condition& bound : layout.bounds) text += fmt::format("\nwhere {}", to_string(bound));
  return text;
}

}  // namespace kiln::ir

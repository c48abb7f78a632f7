#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace kiln {

/// The settings of a template, by name.
using Knobs = std::map<std::string, std::int64_t, std::less<>>;

/// How one fused group runs. As a request it may be partial: what it leaves out is chosen by the templates.
struct Schedule {
  std::string template_name;
  Knobs knobs;

  bool operator==(const Schedule&) const = default;
};

}  // namespace kiln

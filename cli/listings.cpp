#include <fmt/format.h>

#include "cli/commands.h"
#include "cli/text.h"
#include "kiln/inspect.hpp"

namespace kiln::cli {

void ops_command(const Options& options) {
  if (!options.op.empty()) {
    const Signature op = signature(Spec{.op = options.op});
    fmt::print("{}\n\n{}\n", op.text, op.description);
    return;
  }
  std::vector<std::vector<std::string>> rows;
  for (const Signature& op : library()) rows.push_back({op.name, op.description.substr(0, op.description.find('\n'))});
  print_table(rows);
}

void devices_command(const Options& /*options*/) {
  const std::string best = Device::best().info().id;
  std::vector<std::vector<std::string>> rows = {{"device", "name", "processors", "memory", "driver"}};
  for (const DeviceInfo& device : Device::list()) {
    rows.push_back({device.id + (device.id == best ? " (default)" : ""), device.name, std::to_string(device.processors),
                    bytes_text(device.memory_bytes), device.driver});
  }
  print_table(rows);
}

void cache_command(const Options& options) {
  if (options.clear) clear_cache();
  const CacheInfo cache = cache_info();
  fmt::print("{}: {} entries, {} of at most {}\n", cache.directory, cache.entries, bytes_text(cache.bytes),
             bytes_text(cache.limit_bytes));
  if (!cache.problem.empty()) fmt::print("not in use: {}\n", cache.problem);
}

}  // namespace kiln::cli

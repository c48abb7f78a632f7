#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "kiln/compile.hpp"
#include "plan/plan.h"

namespace kiln::compiler {

/// A digest of all that a plan and a driver's binary depend on. The library's source is part of the `build`.
std::string cache_key(Spec spec, const Target& target, const DeviceInfo& device, std::string_view build);

/// Plans in a directory that any number of processes share. Whatever goes wrong with it is a miss, never an error. Keys
/// are digests.
class DiskCache {
 public:
  /// Makes the directory. It is not used if another user could write to it, since entries are executable code.
  DiskCache(std::filesystem::path directory, std::int64_t limit_bytes);
  /// As KILN_CACHE_DIR and KILN_CACHE_MEGABYTES say.
  static DiskCache from_environment();

  bool usable() const { return problem_.empty(); }
  std::optional<Plan> find(const std::string& key) const;
  /// Now and then it also removes the entries that were used least recently, to stay within the limit.
  void store(const std::string& key, const Plan& plan) const;

  CacheInfo info() const;
  /// Removes nothing but entries.
  void clear() const { trim(0); }

 private:
  std::filesystem::path path_of(const std::string& key) const;
  void trim(std::int64_t bytes) const;

  std::filesystem::path directory_;
  std::int64_t limit_bytes_;
  std::string problem_;
};

}  // namespace kiln::compiler

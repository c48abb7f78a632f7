#include "compiler/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>
#include <vector>

#include "plan/serialize.h"
#include "support/digest.h"
#include "support/error.h"
#include "support/files.h"
#include "support/names.h"

namespace kiln::compiler {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtension = ".plan";

bool is_private(const struct stat& status) {
  return status.st_uid == geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

std::string prepare(const fs::path& directory) {
  if (directory.empty()) return "none of KILN_CACHE_DIR, XDG_CACHE_HOME and HOME is set";
  struct stat status{};
  if (stat(directory.c_str(), &status) != 0) {
    std::error_code error;
    fs::create_directories(directory.parent_path(), error);
    if ((mkdir(directory.c_str(), S_IRWXU) != 0 && errno != EEXIST) || stat(directory.c_str(), &status) != 0) {
      return "it cannot be made: " + std::generic_category().message(errno);
    }
  }
  if (!S_ISDIR(status.st_mode)) return "it is not a directory";
  return is_private(status) ? "" : "other users can write to it, and entries are executable code";
}

struct Entry {
  fs::path path;
  std::int64_t bytes;
  std::pair<std::int64_t, std::int64_t> used;
};

/// The entries, with the remains of writers that were killed.
std::vector<Entry> entries_of(const fs::path& directory) {
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator file(directory, error); !error && file != fs::directory_iterator();
       file.increment(error)) {
    const std::string name = file->path().filename();
    struct stat status{};
    if (name.find_first_not_of("0123456789abcdef") == kDigestLength &&
        name.substr(kDigestLength).starts_with(kExtension) && lstat(file->path().c_str(), &status) == 0) {
      entries.push_back({file->path(), status.st_size, {status.st_mtim.tv_sec, status.st_mtim.tv_nsec}});
    }
  }
  return entries;
}

fs::path default_directory() {
  if (const fs::path own = environment("KILN_CACHE_DIR"); !own.empty())
    return own.has_filename() ? own : own.parent_path();
  if (const fs::path caches = environment("XDG_CACHE_HOME"); caches.is_absolute()) return caches / "kiln";
  const fs::path home = environment("HOME");
  return home.empty() ? home : home / ".cache" / "kiln";
}

}  // namespace

std::string cache_key(Spec spec, const Target& target, const DeviceInfo& device, std::string_view build) {
  spec.tune = {};
  return digest(fmt::format("{}\n{}\n{}\n{}\n{}", spec.json(), describe(target), device.name, device.driver, build));
}

DiskCache::DiskCache(fs::path directory, std::int64_t limit_bytes)
    : directory_(std::move(directory)),
      limit_bytes_(limit_bytes),
      problem_(limit_bytes > 0 ? prepare(directory_) : "its limit is 0") {}

DiskCache DiskCache::from_environment() {
  const std::string text = environment("KILN_CACHE_MEGABYTES");
  const std::int64_t megabytes = text.empty() ? 1024 : parse_integer(text).value_or(-1);
  if (!std::in_range<std::uint32_t>(megabytes)) refuse("KILN_CACHE_MEGABYTES must be a whole number, not '{}'", text);
  return {default_directory(), megabytes << 20};
}

fs::path DiskCache::path_of(const std::string& key) const { return directory_ / (key + std::string(kExtension)); }

std::optional<Plan> DiskCache::find(const std::string& key) const {
  if (!usable()) return std::nullopt;
  // The open file is judged, not its name, so that swapping the directory for another gains an attacker nothing.
  const OpenFile file(open(path_of(key).c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  struct stat status{};
  if (fstat(file.descriptor(), &status) != 0 || !S_ISREG(status.st_mode) || !is_private(status)) return std::nullopt;
  try {
    Plan plan = deserialize(file.read(key, kMaxBundleBytes), key);
    futimens(file.descriptor(), nullptr);
    return plan;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void DiskCache::store(const std::string& key, const Plan& plan) const {
  if (!usable()) return;
  const std::string bytes = serialize(plan, key);
  try {
    write_file(path_of(key), bytes, S_IRUSR | S_IWUSR);
  } catch (const Error&) {
    return;
  }
  // Listing a full cache takes longer than compiling, and processes share no counter. So the key, which is as good as
  // random, calls for a listing once in every 1/128 of the limit written, and that leaves 1/8 of the limit free.
  const std::uint64_t chance = std::stoull(key.substr(0, 16), nullptr, 16) % (limit_bytes_ / 128 + 1);
  if (chance < bytes.size()) trim(limit_bytes_ - limit_bytes_ / 8);
}

void DiskCache::trim(std::int64_t bytes) const {
  if (!usable()) return;
  std::vector<Entry> entries = entries_of(directory_);
  std::ranges::sort(entries, std::greater<>(), &Entry::used);
  for (const Entry& entry : entries) {
    bytes -= std::max<std::int64_t>(entry.bytes, 1);
    if (bytes < 0) unlink(entry.path.c_str());
  }
}

CacheInfo DiskCache::info() const {
  CacheInfo info{.directory = directory_, .problem = problem_, .limit_bytes = limit_bytes_};
  for (const Entry& entry : entries_of(directory_)) {
    ++info.entries;
    info.bytes += entry.bytes;
  }
  return info;
}

}  // namespace kiln::compiler

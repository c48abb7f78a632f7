#include "compiler/lock_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "compiler/json.h"
#include "support/error.h"
#include "support/files.h"

namespace kiln::compiler {
namespace {

constexpr int kLockVersion = 1;
constexpr std::size_t kMaxLockBytes = std::size_t{64} << 20;

std::string line_of(const LockEntry& entry) {
  Json schedules = Json::array();
  std::ranges::transform(entry.schedules, back_inserter(schedules), json_of);
  const auto rounded = [](double microseconds) { return std::round(microseconds * 10) / 10; };
  // The order of the keys is that of the lines, and puts related ones together.
  const nlohmann::ordered_json line = {{"op", entry.op},
                                       {"device", entry.device},
                                       {"target", entry.target},
                                       {"tensors", entry.tensors},
                                       {"params", entry.params},
                                       {"family", entry.family},
                                       {"program", entry.program},
                                       {"schedule", schedules},
                                       {"microseconds", rounded(entry.microseconds)},
                                       {"default_microseconds", rounded(entry.default_microseconds)}};
  return line.dump();
}

LockEntry read_entry(const JsonField& field) {
  const std::vector<std::string> keys = {"op",     "device",  "target",   "tensors",      "params",
                                         "family", "program", "schedule", "microseconds", "default_microseconds"};
  const auto members = field.members(keys);
  if (members.size() != keys.size()) field.must_be(fmt::format("an entry with the keys {}", fmt::join(keys, ", ")));
  const std::map<std::string, JsonField> at(members.begin(), members.end());
  LockEntry entry{.op = at.at("op").text(),
                  .target = at.at("target").text(),
                  .device = at.at("device").text(),
                  .family = at.at("family").text(),
                  .program = at.at("program").text(),
                  .microseconds = at.at("microseconds").number(),
                  .default_microseconds = at.at("default_microseconds").number()};
  for (const auto& [name, type] : at.at("tensors").members()) {
    if (!TensorSpec::parse(entry.tensors[name] = type.text()).shape) type.must_be("a type with a shape");
  }
  for (const auto& [name, value] : at.at("params").members()) entry.params[name] = value.text();
  std::ranges::transform(at.at("schedule").items(), back_inserter(entry.schedules), read_schedule);
  return entry;
}

/// Keeps other writers out of a file, which it creates if need be, until it is destroyed.
class Exclusive {
 public:
  explicit Exclusive(const std::string& path) {
    // A writer replaces the file, so one that has waited may hold a file that no longer has the name.
    struct stat named{};
    do {
      if (file_ >= 0) close(file_);
      file_ = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
      if (file_ < 0) refuse("cannot write {}: {}", path, std::strerror(errno));
      while (flock(file_, LOCK_EX) != 0 && errno == EINTR) {
      }
      fstat(file_, &held_);
    } while (stat(path.c_str(), &named) != 0 || named.st_ino != held_.st_ino);
  }
  Exclusive(const Exclusive&) = delete;
  Exclusive& operator=(const Exclusive&) = delete;
  ~Exclusive() { close(file_); }

  unsigned permissions() const { return held_.st_mode & ACCESSPERMS; }

 private:
  int file_ = -1;
  struct stat held_{};
};

}  // namespace

std::string format_lock(const std::vector<LockEntry>& entries) {
  std::vector<std::string> lines;
  std::ranges::transform(entries, back_inserter(lines), line_of);
  std::ranges::sort(lines);
  return fmt::format("{{\"version\": {}, \"entries\": [\n{}\n]}}\n", kLockVersion, fmt::join(lines, ",\n"));
}

std::vector<LockEntry> parse_lock(std::string_view text) {
  if (text.empty()) return {};  // Its first writer has only just created it.
  const Json json = parse_json(text);
  const JsonField root(json, "the lock file");
  if (!json.contains("version") || !json.contains("entries")) root.must_be("an object with a version and entries");
  if (json["version"] != kLockVersion) {
    refuse("the lock file has version {}, and this kiln reads version {}", json["version"].dump(), kLockVersion);
  }
  root.members({"version", "entries"});
  std::vector<LockEntry> entries;
  std::ranges::transform(JsonField(json["entries"], "entries").items(), back_inserter(entries), read_entry);
  return entries;
}

std::vector<LockEntry> read_lock(const std::string& path) { return parse_file(path, kMaxLockBytes, parse_lock); }

void extend_lock(const std::string& path, const std::vector<LockEntry>& entries) {
  const Exclusive exclusive(path);
  std::vector<LockEntry> all = read_lock(path);
  if (entries.empty() && std::filesystem::file_size(path) > 0) return;
  for (const LockEntry& entry : entries) {
    std::erase_if(all, [&](const LockEntry& old) { return old.same_subject(entry); });
    all.push_back(entry);
  }
  write_file(std::filesystem::canonical(path), format_lock(all), exclusive.permissions());
}

}  // namespace kiln::compiler

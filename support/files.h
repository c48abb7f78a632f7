#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

#include "support/error.h"

namespace kiln {

/// Owns a file descriptor, which may be -1.
class OpenFile {
 public:
  explicit OpenFile(int descriptor) : descriptor_(descriptor) {}
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile();

  int descriptor() const { return descriptor_; }
  /// As `read_file`, for a file that messages call `name`.
  std::string read(std::string_view name, std::size_t limit) const;

 private:
  int descriptor_;
};

/// The contents of a file. Refuses one that cannot be read, or that is longer than `limit` bytes.
std::string read_file(const std::filesystem::path& path, std::size_t limit);

/// What `parse` makes of those contents. If it refuses them, the message names the file.
template <class Parse>
auto parse_file(const std::filesystem::path& path, std::size_t limit, const Parse& parse) {
  const std::string contents = read_file(path, limit);
  try {
    return parse(contents);
  } catch (const UserError& error) {
    refuse("{}: {}", path.string(), error.what());
  }
}

/// Replaces a file all at once: other processes see the old one or the new one, and a failure changes nothing. If this
/// process is killed meanwhile, what remains is a file named `path`, a dot and a suffix.
void write_file(const std::filesystem::path& path, std::string_view contents, unsigned permissions = 0666);

/// The value of an environment variable; empty if it is not set.
std::string environment(const char* name);

}  // namespace kiln

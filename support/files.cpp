#include "support/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <random>
#include <system_error>

#include "support/error.h"

namespace kiln {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

bool write_all(int file, std::string_view contents) {
  while (!contents.empty()) {
    const ssize_t written = write(file, contents.data(), contents.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) contents.remove_prefix(written);
  }
  return true;
}

}  // namespace

std::string read_file(const std::filesystem::path& path, std::size_t limit) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  if (!file) refuse("cannot read {}: {}", path.string(), last_error());
  std::string contents;
  std::array<char, 16384> block;
  while (const std::size_t count = std::fread(block.data(), 1, block.size(), file.get())) {
    contents.append(block.data(), count);
    if (contents.size() > limit) refuse("{} is longer than the limit of {} bytes", path.string(), limit);
  }
  if (std::ferror(file.get()) != 0) refuse("cannot read {}: {}", path.string(), last_error());
  return contents;
}

void write_file(const std::filesystem::path& path, std::string_view contents, unsigned permissions) {
  const std::string temporary = fmt::format("{}.{}-{:08x}", path.string(), getpid(), std::random_device()());
  const int file = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, permissions);
  if (file < 0) throw Error(fmt::format("cannot write {}: {}", path.string(), last_error()));
  const bool written = write_all(file, contents);
  if (close(file) == 0 && written && std::rename(temporary.c_str(), path.c_str()) == 0) return;
  const std::string cause = last_error();
  unlink(temporary.c_str());
  throw Error(fmt::format("cannot write {}: {}", path.string(), cause));
}

std::string environment(const char* name) {
  // A privileged program must not load code from a place that its caller chose.
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace kiln

#include "support/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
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

OpenFile::~OpenFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

std::string OpenFile::read(std::string_view name, std::size_t limit) const {
  std::string contents;
  std::array<char, 16384> block;
  while (const ssize_t count = ::read(descriptor_, block.data(), block.size())) {
    if (count < 0 && errno != EINTR) refuse("cannot read {}: {}", name, last_error());
    if (count > 0) contents.append(block.data(), count);
    if (contents.size() > limit) refuse("{} is longer than the limit of {} bytes", name, limit);
  }
  return contents;
}

std::string read_file(const std::filesystem::path& path, std::size_t limit) {
  const OpenFile file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (file.descriptor() < 0) refuse("cannot read {}: {}", path.string(), last_error());
  return file.read(path.string(), limit);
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

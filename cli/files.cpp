#include "cli/files.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <memory>
#include <random>

#include "cli/refuse.h"

namespace kiln::cli {
namespace {

namespace fs = std::filesystem;

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

/// The file behind any symbolic links, which are thus kept.
fs::path target_of(const fs::path& path) {
  std::error_code error;
  fs::path target = fs::weakly_canonical(fs::absolute(path, error), error);
  if (error) refuse("cannot write {}: {}", path.string(), error.message());
  return target;
}

}  // namespace

std::string read_file(const fs::path& path) {
  const File file(std::fopen(path.c_str(), "rb"));
  std::string contents;
  std::array<char, 1 << 16> block;
  while (file && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0) {
    contents.append(block.data(), std::fread(block.data(), 1, block.size(), file.get()));
  }
  if (!file || std::ferror(file.get()) != 0) refuse("cannot read {}: {}", path.string(), std::strerror(errno));
  return contents;
}

std::string extension_of(const fs::path& path) {
  std::string extension = path.extension().string();
  std::ranges::transform(extension, extension.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return extension;
}

bool same_file(const fs::path& a, const fs::path& b) {
  return !a.empty() && !b.empty() && target_of(a) == target_of(b);
}

void require_writable(const fs::path& path) {
  const fs::path target = target_of(path);
  const bool exists = fs::exists(target);
  if (exists && !fs::is_regular_file(target)) refuse("cannot write {}: it is not a regular file", path.string());
  if (access((target.parent_path() / "").c_str(), W_OK) != 0 || (exists && access(target.c_str(), W_OK) != 0)) {
    refuse("cannot write {}: {}", path.string(), std::strerror(errno));
  }
}

OutputFiles::~OutputFiles() {
  for (const Staged& file : staged_) std::remove(file.temporary.c_str());
}

void OutputFiles::add(const fs::path& path, std::string_view contents) {
  require_writable(path);
  const fs::path target = target_of(path);
  if (std::ranges::contains(staged_, target, &Staged::target)) refuse("two outputs go to {}", path.string());
  const fs::path temporary = target.parent_path() / fmt::format(".kiln-{}-{:08x}", getpid(), std::random_device()());
  const File file(std::fopen(temporary.c_str(), "wbx"));
  if (file) staged_.push_back({temporary, target});
  if (!file || std::fwrite(contents.data(), 1, contents.size(), file.get()) != contents.size() ||
      std::fflush(file.get()) != 0) {
    throw Error(fmt::format("cannot write {}: {}", path.string(), std::strerror(errno)));
  }
  if (fs::exists(target)) fs::permissions(temporary, fs::status(target).permissions());
}

void OutputFiles::commit() {
  for (const Staged& file : staged_) fs::rename(file.temporary, file.target);
  staged_.clear();
}

}  // namespace kiln::cli

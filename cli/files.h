#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::cli {

std::string read_file(const std::filesystem::path& path);

/// Such as ".png", in lower case.
std::string extension_of(const std::filesystem::path& path);

/// Whether two paths lead to one file, which need not exist.
bool same_file(const std::filesystem::path& a, const std::filesystem::path& b);

/// Refuses a path that `OutputFiles` could not write, so that a command can say so before its work.
void require_writable(const std::filesystem::path& path);

/// The files that a command writes. None appears, or replaces another, until all are whole.
class OutputFiles {
 public:
  OutputFiles() = default;
  OutputFiles(const OutputFiles&) = delete;
  OutputFiles& operator=(const OutputFiles&) = delete;
  ~OutputFiles();

  void add(const std::filesystem::path& path, std::string_view contents);
  void commit();

 private:
  struct Staged {
    std::filesystem::path temporary;
    std::filesystem::path target;
  };
  std::vector<Staged> staged_;
};

}  // namespace kiln::cli

#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace kiln::codegen {

inline constexpr std::size_t kColumns = 120;

std::string join(std::span<const std::string> parts, std::string_view separator = ", ");

/// C source in the making: indented, with long lines broken.
class Writer {
 public:
  void line(std::string_view text);
  /// Whatever the text holds, it stays a comment.
  void comment(std::string_view text);
  void blank_line() { lines_.emplace_back(); }
  /// Writes `head {` and indents.
  void open(std::string_view head);
  void otherwise();
  void close();
  /// Replaces an identifier in all lines but comments, when the text is made.
  void rename(std::string from, std::string to) { renamed_.emplace(std::move(from), std::move(to)); }

  std::string text() const;

 private:
  struct Line {
    std::size_t indent = 0;
    std::string text;
    bool is_comment = false;
  };

  std::string with_new_names(std::string_view text) const;

  std::vector<Line> lines_;
  std::map<std::string, std::string, std::less<>> renamed_;
  std::size_t indent_ = 0;
};

/// Hands out the identifiers of one kernel.
class Names {
 public:
  /// As like `hint` as a new identifier can be, given that it must mean nothing to OpenCL C or to the prelude.
  std::string fresh(std::string_view hint);

 private:
  std::map<std::string, int> taken_;  ///< With the last number that was appended to each.
};

}  // namespace kiln::codegen

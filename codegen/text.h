#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>

namespace kiln::codegen {

std::string join(std::span<const std::string> parts, std::string_view separator = ", ");

/// C source in the making: indented, with long lines broken.
class Writer {
 public:
  void line(std::string_view text);
  /// Whatever the text holds, it stays a comment.
  void comment(std::string_view text);
  void blank_line() { text_ += '\n'; }
  /// Writes `head {` and indents.
  void open(std::string_view head);
  void otherwise();
  void close();

  const std::string& text() const { return text_; }

 private:
  std::string text_;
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

#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "support/error.h"

namespace kiln::language {

struct Source {
  std::string name;
  std::string text;
};

/// The bytes of a source from `begin` up to `end`.
struct Span {
  const Source* source = nullptr;
  std::uint32_t begin = 0;
  std::uint32_t end = 0;

  std::string_view text() const { return std::string_view(source->text).substr(begin, end - begin); }
  /// From the start of this span to the end of a later one.
  Span to(const Span& last) const { return {source, begin, last.end}; }
};

/// The span's text on one line, and shortened if it is long, for use inside a message.
std::string quote(const Span& span);

/// `file:line:column: label: ` and the message's first line, then the source line with the span underlined, then the
/// message's other lines.
std::string annotate(const Span& span, std::string_view label, std::string_view message);

/// A fault that has been traced to its place in a program.
class SourceError : public UserError {
 public:
  using UserError::UserError;
};

/// Refuses the program. The message's first line names the cause, and any others explain it or say what would fix it.
template <class... Args>
[[noreturn]] void fail(const Span& span, fmt::format_string<Args...> message, Args&&... args) {
  throw SourceError(annotate(span, "error", fmt::format(message, std::forward<Args>(args)...)));
}

}  // namespace kiln::language

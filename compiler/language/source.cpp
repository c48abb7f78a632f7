#include "compiler/language/source.h"

#include <algorithm>

namespace kiln::language {
namespace {

/// The most bytes that a message shows on either side of a place, since a generated program may be one long line.
constexpr std::size_t kContextBytes = 120;

bool starts_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) != 0x80; }

std::size_t width(std::string_view text) { return std::ranges::count_if(text, starts_character); }

/// The start of the UTF-8 character that `position` lies in.
std::size_t character_start(std::string_view text, std::size_t position) {
  while (position > 0 && position < text.size() && !starts_character(text[position])) --position;
  return position;
}

/// Control characters become spaces, which keeps the underline in place and a terminal safe.
std::string printable(std::string_view text) {
  std::string result(text);
  std::ranges::replace_if(result, [](unsigned char byte) { return byte < ' ' || byte == 0x7F; }, ' ');
  return result;
}

}  // namespace

std::string quote(const Span& span) {
  const std::string_view whole = span.text();
  const std::string_view shown = whole.substr(0, character_start(whole, kContextBytes));
  std::string result = printable(shown);
  const auto repeats = std::ranges::unique(result, [](char a, char b) { return a == ' ' && b == ' '; });
  result.erase(repeats.begin(), repeats.end());
  return shown.size() < whole.size() ? result + " ..." : result;
}

std::string annotate(const Span& span, std::string_view label, std::string_view message) {
  const std::string_view text = span.source->text;
  const std::string_view before = text.substr(0, span.begin);
  const std::size_t line_begin = before.rfind('\n') + 1;
  const std::size_t line_end = std::min(text.find_first_of("\r\n", span.begin), text.size());

  const std::size_t indent_end = std::min<std::size_t>(text.find_first_not_of(" \t", line_begin), span.begin);
  const std::size_t context_begin = span.begin - std::min<std::size_t>(span.begin, kContextBytes);
  const std::size_t first = character_start(text, std::max(indent_end, context_begin));
  const std::size_t last = character_start(text, std::min(line_end, span.begin + 2 * kContextBytes));
  const std::size_t marked = width(span.text().substr(0, last - std::min<std::size_t>(last, span.begin)));

  const std::size_t headline_end = std::min(message.find('\n'), message.size());
  std::string result =
      fmt::format("{}:{}:{}: {}: {}\n  {}\n  {}^{}", span.source->name, std::ranges::count(before, '\n') + 1,
                  width(before.substr(line_begin)) + 1, label, message.substr(0, headline_end),
                  printable(text.substr(first, last - first)), std::string(width(before.substr(first)), ' '),
                  std::string(std::max<std::size_t>(marked, 1) - 1, '~'));
  for (const char character : message.substr(headline_end)) {
    result += character;
    if (character == '\n') result += "  ";
  }
  return result;
}

}  // namespace kiln::language

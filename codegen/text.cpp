#include "codegen/text.h"

#include <fmt/format.h>

#include <algorithm>

#include "kiln/dtype.hpp"

namespace kiln::codegen {
namespace {

constexpr std::size_t kLongestName = 48;
constexpr std::string_view kDigits = "0123456789";

/// With any digits after them, these are keywords, types, macros, or functions that kernels call.
constexpr std::string_view kReservedWords =
    " asm auto break case const constant continue default defined do else enum extern false for generic global goto if"
    " inline kernel local main pipe private read_only read_write register restrict return signed sizeof static struct"
    " switch true typedef typeof typeof_unqual uniform union unsigned vec_step void volatile while write_only"
    " bool char complex double float half imaginary int long quad short uchar uint ulong ushort"
    " all any barrier ceil copysign exp fabs floor fma max min mul_hi printf rint rsqrt shuffle sqrt trunc vload vstore"
    " finish_streaming kernel_exec linux unix ";
constexpr std::string_view kReservedPrefixes[] = {"as_", "cl_", "cles_", "convert_", "get_", "vload", "vstore"};

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }
bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
bool is_in_identifier(char c) { return is_digit(c) || is_upper(c) || is_lower(c) || c == '_'; }

/// The prelude's names end in a type, as `exp_f32` and `exp_f32x8` do.
bool ends_in_type(std::string_view name) {
  const std::size_t underscore = name.rfind('_');
  if (underscore == std::string_view::npos) return false;
  const std::string_view suffix = name.substr(underscore + 1);
  return std::ranges::contains(kDTypeNames, suffix.substr(0, suffix.find('x')));
}

bool is_reserved(std::string_view name) {
  const std::string_view stem = name.substr(0, name.find_last_not_of(kDigits) + 1);
  const bool like_macro = stem.size() > 2 && is_upper(stem[0]) && !is_lower(stem[1]);
  return like_macro || name.ends_with("_t") || ends_in_type(name) ||
         kReservedWords.contains(fmt::format(" {} ", stem)) ||
         std::ranges::any_of(kReservedPrefixes, [&](std::string_view prefix) { return name.starts_with(prefix); });
}

std::string legal(std::string_view hint) {
  std::string name(hint.substr(0, kLongestName));
  std::ranges::replace_if(name, std::not_fn(is_in_identifier), '_');
  if (name.empty() || is_digit(name[0]) || name[0] == '_') name.insert(name.begin(), 'v');
  return is_reserved(name) ? name + '_' : name;
}

/// Where to break a line so that `width` columns hold its first part: at the last space that is nested least deeply,
/// by preference after a comma. None if it fits or cannot be broken.
std::size_t break_point(std::string_view text, std::size_t width) {
  std::size_t best = std::string_view::npos;
  if (text.size() <= width) return best;
  int depth = 0;
  int best_cost = 0;
  bool quoted = false;
  for (std::size_t place = 0; place <= width; ++place) {
    const char c = text[place];
    quoted = quoted != (c == '"');
    depth += static_cast<int>(c == '(' || c == '[') - static_cast<int>(c == ')' || c == ']');
    if (c != ' ' || quoted || place <= width / 2) continue;
    const int cost = 2 * depth - static_cast<int>(text[place - 1] == ',');
    if (best == std::string_view::npos || cost <= best_cost) {
      best = place;
      best_cost = cost;
    }
  }
  return best;
}

std::string as_comment(std::string_view text, std::size_t hanging) {
  std::string content = fmt::format("// {:{}}{}", "", hanging, text);
  std::ranges::replace_if(content, [](unsigned char c) { return c < ' '; }, ' ');
  content.erase(content.find_last_not_of(' ') + 1);
  // A backslash at the end, even as a trigraph, would draw the next line into the comment.
  return content.ends_with('\\') || content.ends_with("?\?/") ? content + " ." : content;
}

/// Appends a line of code or of a comment, in as many pieces as it takes.
void append_broken(std::string& result, std::size_t indent, std::string_view text, bool is_comment) {
  const std::size_t later = std::min(text.find_first_not_of(' '), text.size()) + 4;
  for (std::size_t hanging = 0;; hanging = later) {
    const std::size_t end =
        break_point(text, kColumns - std::min(indent + hanging + (is_comment ? 3 : 0), kColumns / 2));
    const std::string_view piece = text.substr(0, end);
    result.append(indent + (is_comment ? 0 : hanging), ' ');
    result.append(is_comment ? as_comment(piece, hanging) : piece) += '\n';
    if (end == std::string_view::npos) return;
    text.remove_prefix(end + 1);
  }
}

}  // namespace

std::string join(std::span<const std::string> parts, std::string_view separator) {
  return fmt::to_string(fmt::join(parts, separator));
}

void Writer::line(std::string_view text) { lines_.push_back({indent_, std::string(text)}); }

void Writer::comment(std::string_view text) {
  while (!text.empty()) {
    const std::size_t end = std::min(text.find('\n'), text.size());
    lines_.push_back({indent_, std::string(text.substr(0, end)), true});
    text.remove_prefix(std::min(end + 1, text.size()));
  }
}

void Writer::open(std::string_view head) {
  line(std::string(head) + " {");
  indent_ += 2;
}

void Writer::otherwise() {
  indent_ -= 2;
  open("} else");
}

void Writer::close() {
  indent_ -= 2;
  line("}");
}

std::string Writer::text() const {
  std::string result;
  for (const auto& [indent, content, is_comment] : lines_)
    append_broken(result, indent, is_comment ? content : with_new_names(content), is_comment);
  return result;
}

std::string Writer::with_new_names(std::string_view text) const {
  std::string result;
  while (!text.empty()) {
    const auto length = std::ranges::find_if_not(text, is_in_identifier) - text.begin();
    const std::string_view token = text.substr(0, std::max<std::ptrdiff_t>(length, 1));
    const auto found = length > 0 ? renamed_.find(token) : renamed_.end();
    result += found == renamed_.end() ? token : found->second;
    text.remove_prefix(token.size());
  }
  return result;
}

std::string Names::fresh(std::string_view hint) {
  std::string base = legal(hint);
  const auto [entry, is_new] = taken_.try_emplace(base, 0);
  if (is_new && !hint.empty()) return base;
  // A reserved name ends in an underscore by now, and a bare number after that could spell a macro such as M_PI_2.
  const char* separator = hint.empty() ? "" : (base.ends_with('_') ? "v" : "_");
  while (true) {
    std::string name = fmt::format("{}{}{}", base, separator, ++entry->second);
    if (taken_.try_emplace(name, 0).second) return name;
  }
}

}  // namespace kiln::codegen

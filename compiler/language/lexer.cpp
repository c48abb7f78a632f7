#include "compiler/language/lexer.h"

#include <algorithm>

#include "compiler/language/limits.h"

namespace kiln::language {
namespace {

constexpr std::string_view kKeywords[] = {"def", "fn",  "let", "require", "if",   "then", "else",
                                          "or",  "and", "not", "where",   "true", "false"};

/// A symbol comes before any that it starts with.
constexpr std::string_view kSymbols[] = {
    "(", ")", "[", "]", ",", "...", "->", "=>", "==", "!=", "<=", ">=", "<<", ">>", "//", "**",
    "{", "}", ";", ":", "=", "<",   ">",  "+",  "-",  "*",  "/",  "%",  "|",  "^",  "&"};

/// Habits from other languages, and how kiln spells the same.
constexpr std::pair<std::string_view, std::string_view> kForeignSymbols[] = {
    {"&&", "write `and`"},
    {"||", "write `or`"},
    {"+=", "a tensor is defined once; write a reduction, such as sum(k: a[i, k] * b[k])"},
    {"?", "write `if condition then a else b`"},
    {"!", "write `not`"},
    {"/*", "a comment starts with #"},
};

bool is_digit(char character) { return character >= '0' && character <= '9'; }
bool is_letter(char character) {
  return (character >= 'a' && character <= 'z') || (character >= 'A' && character <= 'Z') || character == '_';
}
bool is_word(char character) { return is_letter(character) || is_digit(character); }

class Lexer {
 public:
  explicit Lexer(const Source& source) : source_(source), text_(source.text) {}

  Token next() {
    skip_blanks();
    start_ = position_;
    const Token::Kind kind = scan();
    return {kind, span()};
  }

 private:
  Span span() const { return {&source_, start_, position_}; }
  std::string_view rest() const { return text_.substr(position_); }
  char peek(std::size_t ahead = 0) const { return position_ + ahead < text_.size() ? text_[position_ + ahead] : '\0'; }

  template <class Predicate>
  void skip_while(Predicate holds) {
    while (position_ < text_.size() && holds(text_[position_])) ++position_;
  }

  void skip_blanks() {
    while (true) {
      skip_while([](char character) { return character == ' ' || (character >= '\t' && character <= '\r'); });
      if (peek() != '#') return;
      skip_while([](char character) { return character != '\n' && character != '\r'; });
    }
  }

  Token::Kind scan() {
    if (position_ == text_.size()) return Token::Kind::end;
    if (is_letter(peek())) return scan_word();
    if (is_digit(peek()) || (peek() == '.' && is_digit(peek(1)))) return scan_number();
    return peek() == '"' ? scan_string() : scan_symbol();
  }

  Token::Kind scan_word() {
    skip_while(is_word);
    return std::ranges::find(kKeywords, span().text()) != std::end(kKeywords) ? Token::Kind::symbol : Token::Kind::name;
  }

  /// Takes all that looks like a part of the number, and leaves its judgement to the parser.
  Token::Kind scan_number() {
    const bool hexadecimal = rest().starts_with("0x");
    skip_while(is_word);
    if (peek() == '.' && !rest().starts_with("...")) {
      ++position_;
      skip_while(is_word);
    }
    if (hexadecimal) return Token::Kind::integer;
    if (const char last = text_[position_ - 1]; (last == 'e' || last == 'E') && (peek() == '-' || peek() == '+')) {
      ++position_;
      skip_while(is_word);
    }
    return span().text().find_first_of(".eE") == std::string_view::npos ? Token::Kind::integer : Token::Kind::real;
  }

  Token::Kind scan_string() {
    ++position_;
    skip_while([](char character) { return character != '"' && character != '\n'; });
    if (peek() != '"') fail(span(), "this string has no closing quote");
    ++position_;
    return Token::Kind::string;
  }

  Token::Kind scan_symbol() {
    const std::string_view ahead = rest();
    const auto* symbol = std::ranges::find_if(kSymbols, [&](auto known) { return ahead.starts_with(known); });
    const std::size_t length = symbol == std::end(kSymbols) ? 0 : symbol->size();
    for (const auto& [foreign, advice] : kForeignSymbols) {
      if (foreign.size() <= length || !ahead.starts_with(foreign)) continue;
      position_ += foreign.size();
      fail(span(), "kiln has no `{}`\n{}", foreign, advice);
    }
    if (length == 0) refuse_character();
    position_ += length;
    return Token::Kind::symbol;
  }

  [[noreturn]] void refuse_character() {
    const auto byte = static_cast<unsigned char>(text_[position_++]);
    if (byte > ' ' && byte < 0x7F) fail(span(), "unexpected character `{}`", span().text());
    fail(span(), "unexpected byte 0x{:02X}\noutside comments and strings, a program is plain ASCII", byte);
  }

  const Source& source_;
  std::string_view text_;
  std::uint32_t start_ = 0;
  std::uint32_t position_ = text_.starts_with("\xEF\xBB\xBF") ? 3 : 0;  // Past a byte-order mark.
};

}  // namespace

std::vector<Token> tokenize(const Source& source) {
  if (source.text.size() > kMaxSourceBytes) {
    refuse("{} has {} bytes, and the limit is 1 MiB of source", source.name, source.text.size());
  }
  if (source.text.starts_with("\xFF\xFE") || source.text.starts_with("\xFE\xFF")) {
    refuse("{} is encoded as UTF-16; save it as UTF-8", source.name);
  }
  Lexer lexer(source);
  std::vector<Token> tokens;
  do {
    tokens.push_back(lexer.next());
  } while (tokens.back().kind != Token::Kind::end);
  return tokens;
}

}  // namespace kiln::language

#pragma once

#include <vector>

#include "compiler/language/source.h"

namespace kiln::language {

struct Token {
  enum class Kind : std::uint8_t { name, symbol, integer, real, string, end };

  Kind kind = Kind::end;  ///< A keyword is a `symbol`.
  Span span;

  std::string_view text() const { return span.text(); }
  bool is(std::string_view symbol) const { return kind == Kind::symbol && text() == symbol; }
};

/// Drops white space and comments. The last token is an `end`.
std::vector<Token> tokenize(const Source& source);

}  // namespace kiln::language

#include "compiler/language/parser.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>

#include "compiler/language/lexer.h"
#include "compiler/language/limits.h"

namespace kiln::language {
namespace {

using namespace syntax;  // NOLINT(google-build-using-namespace)

struct Level {
  Chain::Kind kind;
  std::array<std::string_view, 6> symbols;
};

/// The binary operators, loosest first.
constexpr Level kLevels[] = {
    {Chain::Kind::logical, {"or"}},
    {Chain::Kind::logical, {"and"}},
    {Chain::Kind::comparison, {"<", "<=", ">", ">=", "==", "!="}},
    {Chain::Kind::arithmetic, {"|"}},
    {Chain::Kind::arithmetic, {"^"}},
    {Chain::Kind::arithmetic, {"&"}},
    {Chain::Kind::arithmetic, {"<<", ">>"}},
    {Chain::Kind::arithmetic, {"+", "-"}},
    {Chain::Kind::arithmetic, {"*", "/", "//", "%"}},
};
constexpr int kComparisonLevel = 2;
constexpr int kUnaryLevel = std::size(kLevels);
/// Calls and subscripts in a row, as in `diff(f)(x)`. Each deepens the tree, so there is a bound.
constexpr int kMaxSuffixes = 4;

constexpr ir::Reducer kReducers[] = {ir::Reducer::sum,  ir::Reducer::prod, ir::Reducer::max,    ir::Reducer::min,
                                     ir::Reducer::mean, ir::Reducer::var,  ir::Reducer::argmax, ir::Reducer::argmin};

/// The level of a binary operator, or -1 for any other token.
int level_of(const Token& token) {
  if (token.kind != Token::Kind::symbol) return -1;
  const std::string_view text = token.text();
  for (int level = 0; level < kUnaryLevel; ++level) {
    if (std::ranges::contains(kLevels[level].symbols, text)) return level;
  }
  return -1;
}

template <class Number, class... Base>
Number read_number(const Span& span, std::string_view digits, Base... base) {
  Number value{};
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, value, base...);
  if (stop != end || digits.empty()) fail(span, "`{}` is not a number", quote(span));
  if (error != std::errc()) fail(span, "{} does not fit in 64 bits", quote(span));
  return value;
}

Literal read_literal(const Token& token) {
  const std::string_view text = token.text();
  if (token.kind == Token::Kind::real) return {DType::f64, read_number<double>(token.span, text)};
  const bool hexadecimal = text.starts_with("0x");
  const auto bits = static_cast<int64_t>(
      read_number<std::uint64_t>(token.span, text.substr(hexadecimal ? 2 : 0), hexadecimal ? 16 : 10));
  return {bits < 0 ? DType::u64 : DType::i64, bits};
}

/// What a token that is out of place probably stands for, in the habits of other languages.
std::string_view advice_at(std::string_view token) {
  constexpr std::pair<std::string_view, std::string_view> kAdvice[] = {
      {"if", "\na choice is written `if condition then a else b`, and a reduction's condition follows `where`"},
      {"where", "\n`where` belongs in a reduction; a choice is written `if condition then a else b`"},
      {"for", "\nthere are no loops: name an index on the left, or in a reduction such as sum(i: x[i])"},
      {":", "\nthere are no slices: give each dimension an index, as in sum(j: x[i, j])"},
  };
  const auto* const found = std::ranges::find(kAdvice, token, [](const auto& entry) { return entry.first; });
  return found == std::end(kAdvice) ? "" : found->second;
}

/// Recursive descent, with precedence climbing for the binary operators.
class Parser {
 public:
  Parser(Source source, Module& module)
      : module_(module), tokens_(tokenize(module.sources.emplace_back(std::move(source)))) {}

  void items() {
    while (peek().kind != Token::Kind::end) item();
  }

  const Node& whole_expression() {
    const Node* result = expression();
    if (peek().kind != Token::Kind::end) expected("the end of the expression");
    return *result;
  }

 private:
  const Token& peek(std::size_t ahead = 0) const { return tokens_[std::min(next_ + ahead, tokens_.size() - 1)]; }
  Span take() { return tokens_[next_++].span; }
  Span since(const Span& start) const { return start.to(tokens_[next_ - 1].span); }

  bool accept(std::string_view symbol) {
    if (!peek().is(symbol)) return false;
    ++next_;
    return true;
  }

  [[noreturn]] void expected(std::string_view what) const {
    if (peek().kind != Token::Kind::end)
      fail(peek().span, "expected {}, but found `{}`{}", what, quote(peek().span), advice_at(peek().text()));
    fail(next_ == 0 ? peek().span : tokens_[next_ - 1].span, "expected {}, but the text ends here", what);
  }

  void expect(std::string_view symbol) {
    if (!accept(symbol)) expected(fmt::format("`{}`", symbol));
  }

  Span name() {
    if (peek().kind != Token::Kind::name) expected("a name");
    return take();
  }

  /// Parses elements with commas between them, up to one of two symbols that it leaves in place.
  template <class Element>
  std::vector<Element> separated(Element (Parser::*element)(), std::string_view end, std::string_view other_end = {}) {
    std::vector<Element> elements;
    const auto at_end = [&] { return peek().is(end) || peek().is(other_end); };
    while (!at_end()) {
      elements.push_back((this->*element)());
      if (!accept(",") && !at_end()) expected(fmt::format("`,` or `{}`", end));
    }
    return elements;
  }

  template <class Element>
  std::vector<Element> enclosed(std::string_view open, Element (Parser::*element)(), std::string_view close) {
    expect(open);
    std::vector<Element> elements = separated(element, close);
    expect(close);
    return elements;
  }

  template <class Kind>
  const Node* make(const Span& start, Kind kind) {
    return &module_.nodes.emplace_back(Node{since(start), std::move(kind)});
  }

  void item() {
    const Span start = peek().span;
    const bool is_def = accept("def");
    if (!is_def && !accept("fn")) expected("`def` or `fn`");
    const Span title = name();
    if (module_.items.contains(title.text())) fail(title, "{} is defined twice", title.text());
    Item result = is_def ? Item{start, def(title)} : Item{start, function(title)};
    result.span = since(start);
    module_.items.emplace(title.text(), std::move(result));
    if (is_def) module_.last_def = title.text();
  }

  Function function(const Span& title) {
    Function result{.name = title, .parameters = enclosed("(", &Parser::parameter, ")")};
    expect("=");
    result.body = expression();
    if (peek().kind == Token::Kind::name && peek().text() == "diff") {
      const Span word = take();
      if (result.parameters.empty()) fail(word, "a function without parameters has no derivative");
      result.derivative = expression();
    }
    return result;
  }

  Parameter parameter() {
    const Span title = name();
    if (peek().is(":"))
      fail(title, "a parameter has no type\ntensors come before the `;` of a def, parameters after it");
    return {title, accept("=") ? expression() : nullptr};
  }

  Def def(const Span& title) {
    Def result{.name = title};
    expect("(");
    result.inputs = separated(&Parser::input, ")", ";");
    if (accept(";")) result.parameters = separated(&Parser::parameter, ")");
    expect(")");
    expect("->");
    if (peek().text() != "(") expected("the outputs in parentheses, as in -> (y: T[N])");
    result.outputs = enclosed("(", &Parser::tensor, ")");
    if (result.outputs.empty()) fail(title, "{} has no output", title.text());
    expect("{");
    while (!accept("}")) clause(result);
    return result;
  }

  TensorDeclaration tensor() {
    TensorDeclaration result{.name = name()};
    if (!accept(":")) {
      fail(result.name, "the tensor {0} needs a type and a shape, as in {0}: T[N]\nparameters come after a `;`",
           result.name.text());
    }
    result.type = name();
    if (peek().text() != "[") {
      fail(result.type,
           "{0} needs a shape: {0}: {1}[N], or {0}: {1}[] for a scalar\nparameters come after a `;`, and have no type",
           result.name.text(), result.type.text());
    }
    result.shape = enclosed("[", &Parser::spliceable, "]");
    result.span = since(result.name);
    return result;
  }

  TensorDeclaration input() {
    TensorDeclaration result = tensor();
    if (accept("=")) result.default_value = expression();
    return result;
  }

  void clause(Def& def) {
    if (accept("let")) {
      const Span title = name();
      expect("=");
      def.lets.push_back({title, expression()});
    } else if (accept("require")) {
      def.requirements.push_back(requirement());
    } else if (peek().kind == Token::Kind::name) {
      def.statements.push_back(statement());
    } else if (!accept(";")) {
      expected("a statement, `let`, `require` or `}`");
    }
  }

  Require requirement() {
    Require result{.condition = expression()};
    if (!accept(",")) return result;
    if (peek().kind != Token::Kind::string) expected("a message in double quotes");
    const Span quoted = take();
    result.message = Span{quoted.source, quoted.begin + 1, quoted.end - 1};
    return result;
  }

  Statement statement() {
    Statement result{.names = {name()}};
    if (peek().is("[")) result.indices = enclosed("[", &Parser::index, "]");
    while (!result.indices && accept(",")) result.names.push_back(name());
    result.left = since(result.names[0]);
    expect("=");
    result.value = expression();
    return result;
  }

  Index index() {
    if (peek().kind != Token::Kind::name || (level_of(peek(1)) >= 0 && !peek(1).is("<"))) {
      fail(peek().span,
           "expected the name of a new index\nrelate indices in a condition: sum(i where o == 2 * i: x[i])");
    }
    Index result{.name = name(), .is_pack = accept("...")};
    if (accept("<")) result.extent = nested([&] { return binary(kComparisonLevel + 1); });
    return result;
  }

  const Node* spliceable() {
    const Span start = peek().span;
    const Node* value = expression();
    return accept("...") ? make(start, Splice{value}) : value;
  }

  template <class Rule>
  const Node* nested(Rule rule) {
    if (depth_++ > kMaxNesting) fail(peek().span, "nesting is limited to {} levels", kMaxNesting);
    const Node* result = rule();
    --depth_;
    return result;
  }

  const Node* expression() {
    return nested([&] { return peek().kind == Token::Kind::name && peek(1).is("=>") ? lambda() : binary(0); });
  }

  const Node* lambda() {
    const Span variable = name();
    expect("=>");
    return make(variable, Function{.parameters = {{variable}}, .body = expression()});
  }

  /// An expression whose operators are all at level `least` or tighter.
  const Node* binary(int least) {
    const Span start = peek().span;
    const Node* left = prefixed(least);
    for (int level = level_of(peek()); level >= least; level = level_of(peek())) {
      Chain chain{.kind = kLevels[level].kind, .operands = {left}};
      while (level_of(peek()) == level) {
        chain.operators.push_back(take());
        chain.operands.push_back(binary(level + 1));
      }
      left = make(start, std::move(chain));
    }
    return left;
  }

  const Node* prefixed(int least) {
    const Span start = peek().span;
    if (least <= kComparisonLevel && accept("not")) {
      return make(start, Unary{start, nested([&] { return binary(kComparisonLevel); })});
    }
    if (accept("-")) return make(start, Unary{start, nested([&] { return prefixed(kUnaryLevel); })});
    const Node* base = postfixed();
    if (!peek().is("**")) return base;
    const Span power = take();
    const Node* exponent = nested([&] { return prefixed(kUnaryLevel); });
    return make(start, Chain{Chain::Kind::arithmetic, {base, exponent}, {power}});
  }

  const Node* postfixed() {
    const Span start = peek().span;
    const Node* result = primary();
    for (int count = 0; count < kMaxSuffixes && (peek().is("[") || peek().is("(")); ++count) {
      result = peek().is("(") ? call(start, result)
                              : make(start, Subscript{result, enclosed("[", &Parser::spliceable, "]")});
    }
    return result;
  }

  const Node* call(const Span& start, const Node* callee) {
    expect("(");
    Call result{.callee = callee, .arguments = separated(&Parser::argument, ")", ";")};
    result.semicolon = result.arguments.size();
    if (accept(";")) result.arguments.append_range(separated(&Parser::argument, ")"));
    expect(")");
    return make(start, std::move(result));
  }

  Argument argument() {
    if (peek().kind != Token::Kind::name || !peek(1).is("=")) return {std::nullopt, expression()};
    const Span label = name();
    expect("=");
    return {label, expression()};
  }

  const Node* primary() {
    const Token& token = peek();
    if (token.kind == Token::Kind::name) return at_reduction() ? reduction() : make(take(), Name{});
    if (token.kind == Token::Kind::integer || token.kind == Token::Kind::real) return make(take(), read_literal(token));
    if (token.is("true") || token.is("false")) return make(take(), Literal{DType::boolean, int64_t{token.is("true")}});
    if (token.is("[")) return make(token.span, List{enclosed("[", &Parser::spliceable, "]")});
    if (token.is("if")) return conditional();
    if (!accept("(")) expected("an expression");
    const Node* inner = expression();
    expect(")");
    return inner;
  }

  const Node* conditional() {
    const Span start = take();
    const Node* condition = expression();
    expect("then");
    const Node* if_true = expression();
    expect("else");
    return make(start, Conditional{condition, if_true, expression()});
  }

  /// Whether a name and parentheses come next, with a `:` directly inside them.
  bool at_reduction() const {
    if (!peek(1).is("(")) return false;
    int open = 1;
    for (std::size_t ahead = 2; open > 0 && open <= kMaxNesting && peek(ahead).kind != Token::Kind::end; ++ahead) {
      if (open == 1 && peek(ahead).is(":")) return true;
      open += peek(ahead).is("(") - peek(ahead).is(")");
    }
    return false;
  }

  const Node* reduction() {
    const Span start = name();
    const auto* reducer = std::ranges::find(kReducers, start.text(), [](auto known) { return ir::name_of(known); });
    if (reducer == std::end(kReducers)) {
      fail(start, "{} is not a reduction\nthe reductions are sum, prod, max, min, mean, var, argmax and argmin",
           start.text());
    }
    expect("(");
    Reduction result{.reducer = *reducer, .indices = separated(&Parser::index, ":", "where")};
    if (accept("where")) result.condition = expression();
    expect(":");
    result.term = expression();
    expect(")");
    return make(start, std::move(result));
  }

  Module& module_;
  std::vector<Token> tokens_;
  std::size_t next_ = 0;
  int depth_ = 0;
};

}  // namespace

void parse_items(Source source, syntax::Module& module) { Parser(std::move(source), module).items(); }

const syntax::Node& parse_expression(Source source, syntax::Module& module) {
  return Parser(std::move(source), module).whole_expression();
}

}  // namespace kiln::language

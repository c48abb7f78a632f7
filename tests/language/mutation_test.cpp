#include <algorithm>
#include <random>

#include "compiler/language/lexer.h"
#include "compiler/language/library.h"
#include "tests/language/interpret.h"

namespace kiln::language::testing {
namespace {

/// The text with one token dropped, or replaced or preceded by another.
std::string mutate(const std::string& text, std::mt19937& random) {
  const Source source{"", text + " 0 1 -1 2.5 true [] [1, 2] 9223372036854775807 relu diff f16 i8 ... v => not"};
  const std::vector<Token> tokens = tokenize(source);
  const Span place = tokens[random() % tokens.size()].span;
  if (place.end > text.size()) return mutate(text, random);
  const unsigned kind = random() % 4;
  const std::string other(kind == 0 ? "" : tokens[random() % tokens.size()].text());
  return text.substr(0, place.begin) + " " + other + " " + text.substr(kind == 1 ? place.begin : place.end);
}

TEST_CASE("a library program with a slip in it is refused, or else runs within bounds") {
  const Input image = {{1, 2, 4, 3}};
  const std::tuple<const char*, Inputs, Params> cases[] = {
      {"deconv", {{"x", image}, {"w", {{2, 1, 2, 2}}}}, {{"stride", "[2, 1]"}, {"groups", "2"}}},
      {"mvn", {{"x", image}, {"scale", {{2}}}}, {}},
      {"matmul", {{"a", image}, {"b", {{1, 3, 2}}}}, {}},
      {"avg_pool", {{"x", image}}, {{"filter", "2"}}},
      {"resize", {{"x", image}}, {{"size", "3"}, {"linear", "true"}}},
      {"activation", {{"x", image}}, {{"act", "gelu"}, {"derivative", "true"}}},
      {"instance_norm", {{"x", image}}, {}},
      {"cross_entropy", {{"x", {{2, 3}}}, {"target", vector({1, 7}, DType::i32)}}, {}},
  };
  std::mt19937 random(0);
  int accepted = 0;
  for (const auto& [name, inputs, params] : cases) {
    const std::string original = std::ranges::find(library_entries(), name, &LibraryEntry::name)->source;
    for (int trial = 0; trial < 300; ++trial) {
      const std::string source = mutate(original, random);
      INFO(source);
      try {
        interpret(language::bind(request(source, inputs, params)), inputs);
        ++accepted;
      } catch (const UserError&) {  // Anything else that is thrown fails the test.
      }
    }
  }
  CHECK(accepted > 0);
}

}  // namespace
}  // namespace kiln::language::testing

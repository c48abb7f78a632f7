#include "ir/index_printer.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

namespace kiln::ir {
namespace {

using Kind = Atom::Kind;

bool is_single_atom(const Index& index) {
  return index.constant() == 0 && index.terms().size() == 1 && index.terms()[0].coefficient == 1;
}

/// Whether it is written with an operator of the rank of `*`.
bool is_infix(const Atom& atom) {
  return atom.kind() == Kind::quotient || atom.kind() == Kind::remainder || atom.kind() == Kind::product;
}

std::string enclosed(const std::string& text, bool needed) { return needed ? "(" + text + ")" : text; }

std::string atom_text(const Atom& atom, const VariableNamer& name) {
  if (atom.kind() == Kind::variable) return name(atom.variable());
  if (atom.kind() == Kind::uniform) return atom.variable().name();
  const std::string left = to_string(atom.left(), name);
  const std::string right = to_string(atom.right(), name);
  if (!is_infix(atom)) return fmt::format("{}({}, {})", atom.kind() == Kind::minimum ? "min" : "max", left, right);
  const std::string_view sign = atom.kind() == Kind::quotient ? "//" : atom.kind() == Kind::remainder ? "%" : "*";
  const bool right_is_infix = !atom.right().terms().empty() && is_infix(atom.right().terms()[0].atom);
  return fmt::format("{} {} {}", enclosed(left, !is_single_atom(atom.left())), sign, enclosed(right, right_is_infix));
}

/// Terms that are added come before those that are subtracted, and a constant leads if nothing else is added.
std::string sum_text(std::vector<Term> terms, int64_t constant, const VariableNamer& name) {
  std::ranges::sort(terms, {}, [](const Term& term) { return std::pair(term.coefficient < 0, term.atom); });
  const bool constant_leads = terms.empty() || (terms[0].coefficient < 0 && constant > 0);
  std::string text = constant_leads ? std::to_string(constant) : "";
  for (const auto& [atom, coefficient] : terms) {
    const bool negated = text.empty() && coefficient < 0;
    const bool scaled = std::abs(coefficient) != 1;
    text += text.empty() ? (negated ? "-" : "") : (coefficient < 0 ? " - " : " + ");
    if (scaled) text += fmt::format("{} * ", std::abs(coefficient));
    text += enclosed(atom_text(atom, name), is_infix(atom) && (scaled || negated));
  }
  if (constant_leads || constant == 0) return text;
  return text + (constant < 0 ? " - " + std::to_string(constant).substr(1) : " + " + std::to_string(constant));
}

std::string own_name(const Variable& variable) { return variable.name(); }

}  // namespace

std::string to_string(const Index& index, const VariableNamer& name) {
  return sum_text({index.terms().begin(), index.terms().end()}, index.constant(), name);
}

std::string to_string(const Condition& condition, const VariableNamer& name) {
  std::vector<Term> added;
  std::vector<Term> subtracted;
  for (const auto& [atom, coefficient] : condition.index().terms()) {
    (coefficient > 0 ? added : subtracted).push_back({atom, std::abs(coefficient)});
  }
  const int64_t constant = condition.index().constant();
  const bool equality = condition.is_equality();
  if (added.empty() && !subtracted.empty()) {
    return fmt::format("{} {} {}", sum_text(subtracted, 0, name), equality ? "==" : "<=", constant);
  }
  const bool moves = constant != INT64_MIN;
  return fmt::format("{} {} {}", sum_text(added, moves ? 0 : constant, name),
                     equality ? "==" : ">=", sum_text(subtracted, moves ? -constant : 0, name));
}

std::string to_string(const Index& index) { return to_string(index, own_name); }
std::string to_string(const Condition& condition) { return to_string(condition, own_name); }

}  // namespace kiln::ir

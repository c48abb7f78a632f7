#include "ir/index.h"

#include <algorithm>
#include <atomic>
#include <iterator>
#include <limits>

#include "ir/checked.h"
#include "ir/index_internals.h"
#include "support/error.h"

namespace kiln::ir {

struct AtomData {
  Atom::Kind kind;
  std::vector<Variable> variables;  ///< Of a `variable`, that one.
  Index left;
  Index right;
  Interval range;
  int size;
  std::size_t hash;
  std::optional<Variable> uniform;  ///< Of a `uniform`, whose `left` is its typical value.
};

namespace {

using Kind = Atom::Kind;

constexpr int kSizeCeiling = std::numeric_limits<int>::max() / 4;

std::size_t next_serial() {
  static std::atomic<std::size_t> serial = 0;
  return serial.fetch_add(1, std::memory_order_relaxed);
}

std::strong_ordering compare(const Index& a, const Index& b) {
  const auto by_term = [](const Term& x, const Term& y) {
    const std::strong_ordering order = x.atom <=> y.atom;
    return std::is_neq(order) ? order : x.coefficient <=> y.coefficient;
  };
  const std::strong_ordering order = std::lexicographical_compare_three_way(
      a.terms().begin(), a.terms().end(), b.terms().begin(), b.terms().end(), by_term);
  return std::is_neq(order) ? order : a.constant() <=> b.constant();
}

Interval atom_range(Kind kind, Interval a, Interval b) {
  if (a.empty() || b.empty()) return kEmpty;
  switch (kind) {
    case Kind::quotient:
      return {floor_div(a.low, b.low), floor_div(a.high, b.low)};
    case Kind::remainder:
      return {0, b.low - 1};
    case Kind::minimum:
      return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Kind::maximum:
      return {std::max(a.low, b.low), std::max(a.high, b.high)};
    default: {
      const auto [low, high] = std::minmax({checked::multiply(a.low, b.low), checked::multiply(a.low, b.high),
                                            checked::multiply(a.high, b.low), checked::multiply(a.high, b.high)});
      return {low, high};
    }
  }
}

/// A sum that is still being gathered, and is simplified once, at the end.
struct Accumulator {
  std::vector<Term> terms;
  int64_t constant = 0;

  Accumulator& add(const Index& index, int64_t factor = 1) {
    for (const Term& term : index.terms()) terms.push_back({term.atom, checked::multiply(term.coefficient, factor)});
    constant = checked::add(constant, checked::multiply(index.constant(), factor));
    return *this;
  }
  Index finish() { return Index::sum(std::move(terms), constant); }
};

/// Sorts the terms, adds up those with one atom, and drops those that come to nothing.
void collect(std::vector<Term>& terms) {
  std::sort(terms.begin(), terms.end(), [](const Term& a, const Term& b) { return a.atom < b.atom; });
  for (std::size_t i = 1; i < terms.size(); ++i) {
    if (terms[i].atom != terms[i - 1].atom) continue;
    terms[i].coefficient = checked::add(terms[i].coefficient, std::exchange(terms[i - 1].coefficient, 0));
  }
  std::erase_if(terms, [](const Term& term) { return term.coefficient == 0; });
}

void gather_factors(const Atom& atom, std::vector<Atom>& factors) {
  if (atom.kind() != Kind::product) return factors.push_back(atom);
  gather_factors(atom.left().terms()[0].atom, factors);
  gather_factors(atom.right().terms()[0].atom, factors);
}

/// Factors are sorted and nest to the left, so that equal products compare equal.
Index product(const Atom& a, const Atom& b) {
  std::vector<Atom> factors;
  gather_factors(a, factors);
  gather_factors(b, factors);
  std::sort(factors.begin(), factors.end());
  Index result = Index::sum({{factors[0], 1}});
  for (std::size_t i = 1; i < factors.size(); ++i) {
    result = make_atom(Kind::product, result, Index::sum({{factors[i], 1}}));
  }
  return result;
}

bool never_above(const Index& a, const Index& b) {
  if (a.range().empty() || b.range().empty()) return false;
  if (a.range().high <= b.range().low) return true;
  if (a.terms().empty() || b.terms().empty()) return false;
  return checked::attempt([&] { return (b - a).range().low >= 0; }).value_or(false);
}

/// The operand that varies comes first, as people write a clamp.
Index extremum(Kind kind, const Index& a, const Index& b) {
  if (never_above(a, b)) return kind == Kind::minimum ? a : b;
  if (never_above(b, a)) return kind == Kind::minimum ? b : a;
  return std::is_gt(compare(a, b)) ? make_atom(kind, a, b) : make_atom(kind, b, a);
}

/// An atom of the same kind over other operands.
Index rebuilt(const Atom& atom, const Index& left, const Index& right) {
  switch (atom.kind()) {
    case Kind::quotient:
      return left / right.constant();
    case Kind::remainder:
      return left % right.constant();
    case Kind::product:
      return left * right;
    default:
      return extremum(atom.kind(), left, right);
  }
}

/// What `atom` becomes, or nothing if the substitution does not touch it.
std::optional<Index> substituted(const Atom& atom, const Substitution& substitution) {
  const auto found =
      std::find_if(substitution.begin(), substitution.end(), [&](const auto& entry) { return atom.uses(entry.first); });
  if (found == substitution.end()) return std::nullopt;
  if (atom.kind() == Kind::variable) return found->second;
  return rebuilt(atom, atom.left().substitute(substitution), atom.right().substitute(substitution));
}

void gather_uniforms(const Index& index, std::vector<Variable>& uniforms) {
  for (const auto& [atom, coefficient] : index.terms()) {
    if (atom.kind() == Kind::uniform) uniforms.push_back(atom.variable());
    gather_uniforms(atom.left(), uniforms);
    gather_uniforms(atom.right(), uniforms);
  }
}

/// The greatest value of an atom as its variables run, or else the least.
Index extreme(const Atom& atom, bool upper) {
  if (atom.variables().empty()) return Index::sum({{atom, 1}});
  if (atom.kind() == Kind::variable && atom.variable().is_dynamic() && upper) return atom.variable().size() - 1;
  const bool is_monotonic = atom.kind() == Kind::product
                                ? atom.left().range().low >= 0 && atom.right().range().low >= 0
                                : atom.kind() != Kind::variable && atom.kind() != Kind::remainder;
  if (!is_monotonic) return upper ? atom.range().high : atom.range().low;
  const auto bound = upper ? greatest : least;
  return rebuilt(atom, bound(atom.left()), bound(atom.right()));
}

}  // namespace

Variable::Variable(std::string name, Interval range)
    : data_(std::make_shared<const Data>(Data{std::move(name), range, next_serial()})) {}

Variable::Variable(std::string name, const Index& size) {
  Data data{std::move(name), {0, size.constant() - 1}, next_serial()};
  if (!size.as_constant()) {
    data.range.high = std::max<int64_t>(size.range().high - 1, 1);
    data.size = std::make_shared<const Index>(size);
    data.typical = std::max<int64_t>(typical(size).constant(), 2);
  }
  data_ = std::make_shared<const Data>(std::move(data));
}

Variable Variable::fresh() const { return is_dynamic() ? Variable(name(), size()) : Variable(name(), range()); }
Index Variable::size() const { return is_dynamic() ? *data_->size : extent(); }

Kind Atom::kind() const { return data_->kind; }
const Variable& Atom::variable() const { return data_->uniform ? *data_->uniform : data_->variables[0]; }
const Index& Atom::left() const { return data_->left; }
const Index& Atom::right() const { return data_->right; }
Interval Atom::range() const { return data_->range; }
std::span<const Variable> Atom::variables() const { return data_->variables; }
int Atom::size() const { return data_->size; }
std::size_t Atom::hash() const { return data_->hash; }

bool Atom::uses(const Variable& variable) const {
  return std::find(data_->variables.begin(), data_->variables.end(), variable) != data_->variables.end();
}

bool Atom::operator==(const Atom& other) const { return hash() == other.hash() && std::is_eq(*this <=> other); }

// The order never looks at a hash, so that the text of a kernel does not depend on what was compiled before it.
std::strong_ordering Atom::operator<=>(const Atom& other) const {
  if (data_ == other.data_) return std::strong_ordering::equal;
  if (kind() != other.kind()) return kind() <=> other.kind();
  if (kind() == Kind::variable || kind() == Kind::uniform) return variable() <=> other.variable();
  const std::strong_ordering order = compare(left(), other.left());
  return std::is_neq(order) ? order : compare(right(), other.right());
}

Index make_atom(Kind kind, const Index& left, const Index& right) {
  const Interval range = atom_range(kind, left.range(), right.range());
  if (range.low == range.high) return range.low;
  std::vector<Variable> variables;
  std::ranges::set_union(left.variables(), right.variables(), std::back_inserter(variables));
  const std::size_t hash = mix_hash(mix_hash(static_cast<std::size_t>(kind), left.hash()), right.hash());
  AtomData data{kind, std::move(variables), left, right, range, left.size() + right.size() + 1, hash};
  return Index::sum({{Atom(std::make_shared<const AtomData>(std::move(data))), 1}});
}

Interval range_of(std::span<const Term> terms, int64_t constant) {
  Interval total{constant, constant};
  for (const Term& term : terms) {
    Interval range = term.atom.range();
    if (range.empty()) return kEmpty;
    if (term.coefficient == std::numeric_limits<int64_t>::min()) throw IndexOverflow();  // It has no magnitude.
    if (term.coefficient < 0) std::swap(range.low, range.high);
    total.low = checked::add(total.low, checked::multiply(range.low, term.coefficient));
    total.high = checked::add(total.high, checked::multiply(range.high, term.coefficient));
  }
  return total;
}

int64_t coefficient_of(const Atom& atom, const Index& index) {
  for (const Term& term : index.terms()) {
    if (term.atom == atom) return term.coefficient;
  }
  return 0;
}

Index::Index(const Variable& variable) : range_(variable.range()) {
  if (range_.low == range_.high) {
    constant_ = range_.low;
    return;
  }
  if (range_.empty()) range_ = kEmpty;
  AtomData data{.kind = Kind::variable, .variables = {variable}, .range = range_, .size = 1, .hash = variable.hash()};
  terms_.push_back({Atom(std::make_shared<const AtomData>(std::move(data))), 1});
}

Index Index::uniform(const Variable& variable, int64_t typical) {
  AtomData data{Kind::uniform, {}, typical, 0, variable.range(), 1, variable.hash(), variable};
  return sum({{Atom(std::make_shared<const AtomData>(std::move(data))), 1}});
}

Index Index::sum(std::vector<Term> terms, int64_t constant) {
  collect(terms);
  if (std::optional<Index> joined = join_digits(terms, constant)) return *std::move(joined);
  Index result(constant);
  result.range_ = range_of(terms, constant);
  result.terms_ = std::move(terms);
  return result;
}

std::optional<Variable> Index::as_variable() const {
  if (constant_ != 0 || terms_.size() != 1) return std::nullopt;
  const auto& [atom, factor] = terms_[0];
  return factor == 1 && atom.kind() == Kind::variable ? std::optional(atom.variable()) : std::nullopt;
}

int Index::size() const {
  int total = 0;
  for (const Term& term : terms_) total = std::min(total + term.atom.size(), kSizeCeiling);
  return total;
}

bool Index::uses(const Variable& variable) const {
  return std::any_of(terms_.begin(), terms_.end(), [&](const Term& term) { return term.atom.uses(variable); });
}

std::vector<Variable> Index::variables() const {
  std::vector<Variable> all;
  for (const Term& term : terms_) all.append_range(term.atom.variables());
  std::sort(all.begin(), all.end());
  all.erase(std::unique(all.begin(), all.end()), all.end());
  return all;
}

std::optional<int64_t> Index::coefficient(const Variable& variable) const {
  int64_t found = 0;
  for (const Term& term : terms_) {
    if (!term.atom.uses(variable)) continue;
    if (term.atom.kind() != Kind::variable) return std::nullopt;
    found = term.coefficient;
  }
  return found;
}

Index Index::substitute(const Substitution& substitution) const {
  Accumulator result{.constant = constant_};
  bool changed = false;
  for (const Term& term : terms_) {
    if (const std::optional<Index> replacement = substituted(term.atom, substitution)) {
      result.add(*replacement, term.coefficient);
      changed = true;
    } else {
      result.terms.push_back(term);
    }
  }
  return changed ? result.finish() : *this;
}

std::size_t Index::hash() const {
  auto hash = static_cast<std::size_t>(constant_);
  for (const Term& term : terms_) {
    hash = mix_hash(mix_hash(hash, term.atom.hash()), static_cast<std::size_t>(term.coefficient));
  }
  return hash;
}

Index operator+(const Index& a, const Index& b) { return Accumulator().add(a).add(b).finish(); }
Index operator-(const Index& a, const Index& b) { return Accumulator().add(a).add(b, -1).finish(); }
Index operator-(const Index& a) { return Accumulator().add(a, -1).finish(); }

Index operator*(const Index& a, const Index& b) {
  Accumulator result;
  result.add(a, b.constant());
  for (const Term& right : b.terms()) {
    result.terms.push_back({right.atom, checked::multiply(right.coefficient, a.constant())});
    for (const Term& left : a.terms()) {
      result.add(product(left.atom, right.atom), checked::multiply(left.coefficient, right.coefficient));
    }
  }
  return result.finish();
}

Index min(const Index& a, const Index& b) { return extremum(Kind::minimum, a, b); }
Index max(const Index& a, const Index& b) { return extremum(Kind::maximum, a, b); }

std::vector<Variable> uniforms_of(const Index& index) {
  std::vector<Variable> uniforms;
  gather_uniforms(index, uniforms);
  return uniforms;
}

Index typical(const Index& index) {
  if (uniforms_of(index).empty()) return index;
  Accumulator result{.constant = index.constant()};
  for (const auto& [atom, coefficient] : index.terms()) {
    if (atom.kind() == Kind::variable) {
      result.terms.push_back({atom, coefficient});
    } else {
      const Index left = typical(atom.left());
      result.add(atom.kind() == Kind::uniform ? left : rebuilt(atom, left, typical(atom.right())), coefficient);
    }
  }
  return result.finish();
}

Index uniform_part(const Index& index) {
  std::vector<Term> terms;
  std::ranges::copy_if(index.terms(), std::back_inserter(terms),
                       [](const Term& term) { return term.atom.variables().empty(); });
  return Index::sum(std::move(terms));
}

Index greatest(const Index& index) {
  Accumulator result{.constant = index.constant()};
  for (const auto& [atom, coefficient] : index.terms()) result.add(extreme(atom, coefficient > 0), coefficient);
  return result.finish();
}

}  // namespace kiln::ir

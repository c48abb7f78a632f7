// The part of Builder that turns an Index into integer instructions.

#include <algorithm>
#include <limits>
#include <tuple>

#include "ir/builder.h"
#include "support/error.h"

namespace kiln::kir {

using ir::Atom;
using ir::Index;
using ir::Interval;
using ir::Operator;

namespace {

template <class Integer>
bool fits(Interval range) {
  return Interval{std::numeric_limits<Integer>::min(), std::numeric_limits<Integer>::max()}.contains(range);
}

DType narrowest(Interval range) {
  if (fits<std::uint32_t>(range)) return DType::u32;
  if (fits<std::int32_t>(range)) return DType::i32;
  return range.low >= 0 ? DType::u64 : DType::i64;
}

/// The unsigned type of the same width. Its arithmetic wraps, so a result that fits is right whatever the steps to it.
DType wrapping(DType type) { return size_of(type) == 4 ? DType::u32 : DType::u64; }

Interval hull(Interval a, Interval b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

}  // namespace

void Builder::bind(const ir::Variable& variable, Value value) {
  variables_.insert_or_assign(variable, named(variable.name(), value));
}

void Builder::name_index(const std::string& name, const Index& index) {
  if (index.terms().size() == 1) atom_names_.emplace(index.terms().front().atom, name);
}

Value Builder::index(const Index& index) {
  const DType result = narrowest(index.range());
  const DType working = wrapping(result);
  std::vector<std::pair<Value, int64_t>> terms;
  for (const ir::Term& term : index.terms()) terms.emplace_back(atom(term.atom), term.coefficient);
  // What changes least is added first, so that partial sums are shared, and leave loops.
  std::ranges::sort(terms, {}, [&](const auto& term) {
    return std::tuple(type(term.first).lanes, origins_[term.first.id].depth, term.second < 0, term.first);
  });

  Value total = constant(working, 0);
  const auto accumulate = [&](Value value, int64_t coefficient) {
    const auto magnitude = coefficient < 0 ? 0 - static_cast<std::uint64_t>(coefficient) : coefficient;
    const Value product =
        apply(Operator::multiply, {cast(working, value), constant(working, static_cast<int64_t>(magnitude))});
    total = apply(coefficient < 0 ? Operator::subtract : Operator::add, {total, product});
  };
  for (const auto& [value, coefficient] : terms) accumulate(value, coefficient);
  accumulate(constant(working, 1), index.constant());
  return cast(result, total);
}

Value Builder::atom(const Atom& atom) {
  if (atom.kind() == Atom::Kind::variable || atom.kind() == Atom::Kind::uniform) {
    const auto found = variables_.find(atom.variable());
    if (found == variables_.end() && atom.kind() == Atom::Kind::uniform) return run_time_size(atom.variable().name());
    if (found == variables_.end()) internal_error(fmt::format("the index {} has no value", atom.variable().name()));
    return found->second;
  }
  for (const Scope& scope : scopes_) {
    if (const auto found = scope.atoms.find(atom); found != scope.atoms.end()) return found->second;
  }
  const Value value = compute(atom);
  scopes_[origins_[value.id].depth].atoms.emplace(atom, value);
  const auto name = atom_names_.find(atom);
  return name == atom_names_.end() ? value : named(name->second, value);
}

Value Builder::compute(const Atom& atom) {
  const DType result = narrowest(atom.range());
  const auto in = [&](DType working, Operator op, const Index& left) {
    return apply(op, {cast(working, index(left)), cast(working, index(atom.right()))});
  };
  const DType common = narrowest(hull(atom.left().range(), atom.right().range()));
  switch (atom.kind()) {
    case Atom::Kind::product:
      return cast(result, in(wrapping(result), Operator::multiply, atom.left()));
    case Atom::Kind::minimum:
      return in(common, Operator::min, atom.left());
    case Atom::Kind::maximum:
      return in(common, Operator::max, atom.left());
    default:
      break;
  }
  const bool is_quotient = atom.kind() == Atom::Kind::quotient;
  const Operator op = is_quotient ? Operator::floor_divide : Operator::remainder;
  if (common != DType::i32) return in(common, op, atom.left());
  // Unsigned division is cheaper, so a numerator that may be negative is raised by a multiple of the divisor.
  const int64_t raise = ceil_div(-atom.left().range().low, atom.right().constant());
  const Index raised = atom.left() + raise * atom.right().constant();
  const Value value = in(narrowest(raised.range()), op, raised);
  if (!is_quotient) return value;
  return cast(result, apply(Operator::subtract, {value, constant(type(value).element, raise)}));
}

Value Builder::test(const ir::Condition& condition) {
  if (const auto truth = condition.decide()) return boolean(*truth);
  // The constant goes to the other side, so that tests which differ only in it share the rest.
  if (!condition.is_equality() && uniform_part(condition.index()) != 0) return test_against_uniform(condition.index());
  Index side = condition.index() - condition.index().constant();
  int64_t limit = -condition.index().constant();
  const bool flipped = side.range().high <= 0;
  if (flipped) {
    side = -side;
    limit = -limit;
  }
  const DType common = narrowest(hull(side.range(), {limit, limit + 1}));
  const Value value = cast(common, index(side));
  if (condition.is_equality()) return apply(Operator::equal, {value, constant(common, limit)});
  if (flipped) return apply(Operator::less, {value, constant(common, limit + 1)});
  return apply(Operator::less_equal, {constant(common, limit), value});
}

/// Whether `slack` is not negative. What varies is compared with what does not, which is then computed only once.
Value Builder::test_against_uniform(const Index& slack) {
  const Index limit = uniform_part(slack) + slack.constant();
  const Index side = limit - slack;
  const DType common = narrowest(hull(side.range(), limit.range()));
  return apply(Operator::less_equal, {cast(common, index(side)), cast(common, index(limit))});
}

Address Builder::address(BufferId buffer, const Index& position, int alignment) {
  const auto unless_zero = [&](const Index& part) { return part.as_constant() ? Value{} : index(part); };
  const Index uniform = uniform_part(position);
  return {buffer, unless_zero(position - position.constant() - uniform), position.constant(), alignment,
          unless_zero(uniform + buffer_origins_[buffer])};
}

}  // namespace kiln::kir

#include "compiler/passes/draft.h"

#include <algorithm>

#include "compiler/passes/definitions.h"

namespace kiln::passes {
namespace {

using namespace ir;
using Variables = std::vector<Variable>;

/// Bounds a kernel's arguments, and the time that fusion takes for each statement.
constexpr int kMaxMembers = 16;
/// A reduction inside the terms of another runs by serial loops. That is worth it only if it is very short, or if its
/// results would take gigabytes.
constexpr double kMaxNestedTerms = 4;
constexpr int64_t kMaxStoredElements = int64_t{1} << 29;

Variables without(Variables variables, const Variables& unwanted) {
  std::erase_if(variables, [&](const Variable& each) { return std::ranges::contains(unwanted, each); });
  return variables;
}

}  // namespace

Draft::Draft(const Applicant& first) {
  std::vector<Index> subscripts;
  for (const Variable& index : first.tensor.definition->indices) {
    const Variable own = index.fresh();
    if (own.extent() > 1) group_.domain.push_back(own);
    subscripts.emplace_back(own);
  }
  admit(first, subscripts);
  store(first, subscripts);
}

Variables Draft::columns() const { return anchor_ ? without(group_.domain, row_) : Variables(); }

bool Draft::in_domain(const Variables& variables) const { return without(variables, group_.domain).empty(); }

bool Draft::is_inside_reduction(const Expr& read) const {
  const std::vector<Expr> inside = find_all<Access>(find_all<Reduce>(values_of(group_)));
  return std::ranges::contains(inside, read);
}

/// The variables of one of the anchor's reductions, if `variables` are those and the row.
std::optional<Variables> Draft::reduction_covered_by(const Variables& variables) const {
  if (!anchor_ || !without(row_, variables).empty()) return std::nullopt;
  for (const Expr& node : find_all<Reduce>(values_of(group_))) {
    const Variables& own = node.as<Reduce>()->variables;
    const bool is_anchor = node.free_variables() == row_ && sorted_extents(own) == anchor_->extents;
    if (is_anchor && std::ranges::is_permutation(own, without(variables, row_))) return own;
  }
  return std::nullopt;
}

std::string_view Draft::absorb(const Applicant& producer) {
  Draft grown = *this;
  const std::string_view objection = grown.try_absorb(producer);
  if (objection.empty()) *this = std::move(grown);
  return objection;
}

std::string_view Draft::try_absorb(const Applicant& producer) {
  const Definition& definition = *producer.tensor.definition;
  const auto too_deep = [&](const Store& each) {
    return each.value.node().depth + definition.value.node().depth > kMaxFusedDepth;
  };
  if (++members_ > kMaxMembers || std::ranges::any_of(group_.stores, too_deep)) return "its reader's kernel is full";
  std::vector<Expr> reads = reads_in(group_, producer.id);
  while (split_for(reads)) reads = reads_in(group_, producer.id);
  const auto is_one_to_one = [&](const Expr& read) { return covers(subscripts_of(read), producer.tensor.type); };
  const auto is_over_domain = [&](const Expr& read) { return in_domain(read.free_variables()); };
  if (reads.empty() || !std::ranges::all_of(reads, is_one_to_one) || std::ranges::count_if(reads, is_over_domain) > 1) {
    return "it is not read one to one";
  }
  const bool over_terms = !std::ranges::all_of(reads, is_over_domain);
  const std::string_view objection =
      over_terms ? admit_over_terms(producer, reads) : admit(producer, subscripts_of(reads[0]));
  if (!objection.empty()) return objection;
  if (!over_terms) {
    const auto* reduction = definition.value.as<Reduce>();
    if (reduction != nullptr && is_inside_reduction(reads[0])) add_columns(reduction->variables);
    if (producer.must_store) store(producer, subscripts_of(reads[0]));
  }
  replace_reads(group_, producer.id, [&](const Expr& read) { return instantiate(definition, subscripts_of(read)); });
  return {};
}

/// For a tensor with one element for each term of the group's reductions, as the sum in an addition and a norm has.
std::string_view Draft::admit_over_terms(const Applicant& producer, const std::vector<Expr>& reads) {
  const Expr* over_domain = nullptr;
  std::optional<Variables> terms;
  const Expr* over_terms = nullptr;
  for (const Expr& read : reads) {
    if (in_domain(read.free_variables())) {
      over_domain = &read;
      continue;
    }
    over_terms = &read;
    terms = reduction_covered_by(read.free_variables());
    if (!terms) return "it is not read one to one";
  }
  if (producer.anchor && producer.anchor->exclusive) {
    const auto* own = producer.tensor.definition->value.as<Reduce>();
    const bool nests =
        own != nullptr && reads.size() == 1 && !producer.must_store &&
        (points_of(own->variables) <= kMaxNestedTerms || producer.tensor.type.elements() > kMaxStoredElements);
    return nests ? "" : "another reduction reads it";
  }
  if (!producer.must_store) return {};
  if (over_domain != nullptr) {
    if (over_domain->free_variables().size() != group_.domain.size()) return "it is not read one to one";
    store(producer, subscripts_of(*over_domain));
    return {};
  }
  add_columns(*terms);
  store(producer, subscripts_of(substitute(*over_terms, pair_by_extent(*terms, columns()).value())));
  return {};
}

/// Makes room for a tensor whose element at `subscripts` is computed at each point of the domain, or once for a row.
std::string_view Draft::admit(const Applicant& applicant, const std::vector<Index>& subscripts) {
  const Variables variables = variables_of(subscripts);
  const bool is_whole = variables.size() == group_.domain.size();
  if (applicant.anchor && (applicant.anchor->exclusive || !is_whole)) {
    if (claim(variables, *applicant.anchor)) return {};
    return anchor_ ? "its reader's kernel has another reduction" : "it is spread over indices that it does not reduce";
  }
  return is_whole || (anchor_ && variables == row_) ? "" : "it is read many times";
}

bool Draft::claim(const Variables& row, const Anchor& anchor) {
  if (anchor_) {
    const bool alike = !anchor.solitary && !anchor_->solitary && anchor.extents == anchor_->extents;
    return row == row_ && (alike || anchor.source == anchor_->source);
  }
  const Variables rest = without(group_.domain, row);
  if (!rest.empty() && sorted_extents(rest) != anchor.extents) return false;
  anchor_ = anchor;
  row_ = row;
  return true;
}

void Draft::store(const Applicant& applicant, const std::vector<Index>& subscripts) {
  group_.stores.insert(group_.stores.begin(),
                       {applicant.id, subscripts, instantiate(*applicant.tensor.definition, subscripts)});
}

/// Splits a variable `k` of the domain if a read has `k // d` or `k % d`, as a group norm reads its moments.
bool Draft::split_for(const std::vector<Expr>& reads) {
  const Variables splittable = without(group_.domain, columns());
  for (const Expr& read : reads) {
    for (const Index& subscript : subscripts_of(read)) {
      for (const auto& [atom, coefficient] : subscript.terms()) {
        if (atom.kind() != Atom::Kind::quotient && atom.kind() != Atom::Kind::remainder) continue;
        const std::optional<Variable> variable = atom.left().as_variable();
        const int64_t divisor = atom.right().constant();
        if (!variable || !std::ranges::contains(splittable, *variable) || variable->size() % divisor != 0) continue;
        split(*variable, divisor);
        return true;
      }
    }
  }
  return false;
}

void Draft::split(const Variable& variable, int64_t divisor) {
  const Variable high(variable.name() + "_high", variable.size() / divisor);
  const Variable low(variable.name() + "_low", divisor);
  const Substitution substitution = {{variable, high * divisor + low}};
  for (Store& each : group_.stores) {
    for (Index& subscript : each.subscripts) subscript = subscript.substitute(substitution);
    each.value = substitute(each.value, substitution);
  }
  group_.domain.insert(group_.domain.erase(std::ranges::find(group_.domain, variable)), {high, low});
  if (std::erase(row_, variable) > 0) row_.insert(row_.end(), {high, low});
}

/// Turns a group of reductions into one of rows, if it is not yet.
void Draft::add_columns(const Variables& like) {
  if (!columns().empty()) return;
  for (const Variable& variable : like) group_.domain.push_back(variable.fresh());
}

bool Draft::adopt(const Applicant& sibling, const Tensor& reader, const Program& program) {
  if (members_ >= kMaxMembers) return false;
  const auto try_at = [&](const std::vector<Index>& subscripts, bool shares_result) {
    const Variables variables = variables_of(subscripts);
    if (!in_domain(variables) || !covers(subscripts, sibling.tensor.type)) return false;
    // Sharing one read of an input is not reason enough to turn a pointwise kernel into one of rows.
    const bool starts_rows = !anchor_ && variables.size() < group_.domain.size();
    if ((starts_rows && !shares_result) || !admit(sibling, subscripts).empty()) return false;
    store(sibling, subscripts);
    ++members_;
    return true;
  };
  const int64_t elements = sibling.tensor.type.elements();
  const std::vector<Expr> our_reads = find_all<Access>(values_of(group_));
  for (const Expr& theirs : reads_of(reader)) {
    const Tensor& shared = program.tensors[source_of(theirs)];
    const auto ours = std::ranges::find(our_reads, source_of(theirs), source_of);
    if (ours == our_reads.end() || shared.type.elements() < elements / 2) continue;
    const bool shares_result = shared.definition && shared.type.elements() == elements;
    const auto aligned = align(reader.definition->indices, theirs, *ours);
    if (aligned && try_at(*aligned, shares_result)) return true;
    const Store last = group_.stores.back();
    if (program.tensors[last.tensor].type.shape == sibling.tensor.type.shape && try_at(last.subscripts, false)) {
      return true;
    }
  }
  return false;
}

std::vector<Group> Draft::finish() const {
  if (columns().empty() || !find_all<Reduce>(values_of(group_)).empty()) return {group_};
  std::vector<Group> parts = {{.domain = without(group_.domain, columns())}, {.domain = group_.domain}};
  for (const Store& each : group_.stores) parts[variables_of(each.subscripts) == row_ ? 0 : 1].stores.push_back(each);
  std::erase_if(parts, [](const Group& part) { return part.stores.empty(); });
  return parts;
}

}  // namespace kiln::passes

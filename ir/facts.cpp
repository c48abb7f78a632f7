// Ranges under conditions, by Fourier-Motzkin elimination. Every atom is an unknown, tied to its operands by linear
// constraints. Leaving out a constraint only widens a range, which is how overflow and growth are dealt with.

#include "ir/facts.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <limits>
#include <map>
#include <numeric>

#include "ir/checked.h"
#include "ir/index_internals.h"

namespace kiln::ir {
namespace {

using Kind = Atom::Kind;

constexpr std::size_t kMaxConstraints = 400;
/// Each `min` or `max` that is taken apart into its two cases doubles the work.
constexpr std::size_t kMaxSplits = 4;

/// The coefficients of unknowns, by their numbers. None is 0.
using Coefficients = std::map<int, int64_t>;

struct Linear {
  Coefficients coefficients;
  int64_t constant = 0;

  Linear& add(const Linear& other, int64_t factor) {
    for (const auto& [unknown, coefficient] : other.coefficients) {
      int64_t& total = coefficients[unknown];
      total = checked::add(total, checked::multiply(coefficient, factor));
      if (total == std::numeric_limits<int64_t>::min()) throw IndexOverflow();
      if (total == 0) coefficients.erase(unknown);
    }
    constant = checked::add(constant, checked::multiply(other.constant, factor));
    return *this;
  }
};

struct Scaled {
  int64_t factor;
  Linear form;
};

/// Linear forms that are all at least 0, over integers.
class System {
 public:
  /// Requires the sum of the parts and the constant to be at least 0.
  void require(std::initializer_list<Scaled> parts, int64_t constant = 0) {
    const std::optional<Linear> total = checked::attempt([&] {
      Linear sum{.constant = constant};
      for (const Scaled& part : parts) sum.add(part.form, part.factor);
      return sum;
    });
    if (total) insert(*total);
  }

  /// Eliminates every unknown but `kept`, and narrows `range` by what is left.
  Interval project(int kept, Interval range) && {
    while (const std::optional<int> unknown = cheapest_unknown(kept)) eliminate(*unknown);
    if (contradictory_) return kEmpty;
    for (const auto& [coefficients, constant] : constraints_) {
      if (coefficients.at(kept) < 0) {
        range.high = std::min(range.high, constant);
      } else if (constant != std::numeric_limits<int64_t>::min()) {
        range.low = std::max(range.low, -constant);
      }
    }
    return range;
  }

 private:
  /// Dividing by the common factor and rounding the constant down is the step that uses that unknowns are integers.
  void insert(Linear form) {
    if (form.coefficients.empty()) {
      contradictory_ = contradictory_ || form.constant < 0;
      return;
    }
    int64_t common = 0;
    for (const auto& [unknown, coefficient] : form.coefficients) common = std::gcd(common, coefficient);
    for (auto& [unknown, coefficient] : form.coefficients) coefficient /= common;
    const int64_t constant = floor_div(form.constant, common);
    int64_t& tightest = constraints_.try_emplace(std::move(form.coefficients), constant).first->second;
    tightest = std::min(tightest, constant);
  }

  /// Elimination is exact over integers where one side has only unit coefficients, so such unknowns go first.
  std::optional<int> cheapest_unknown(int kept) const {
    struct Side {
      int64_t count = 0;
      bool scaled = false;
    };
    std::map<int, std::pair<Side, Side>> bounds;
    for (const auto& [coefficients, constant] : constraints_) {
      for (const auto& [unknown, coefficient] : coefficients) {
        Side& side = coefficient > 0 ? bounds[unknown].first : bounds[unknown].second;
        side = {side.count + 1, side.scaled || std::abs(coefficient) > 1};
      }
    }
    bounds.erase(kept);
    if (contradictory_ || bounds.empty()) return std::nullopt;
    return std::ranges::min_element(bounds, {},
                                    [](const auto& entry) {
                                      const auto& [lower, upper] = entry.second;
                                      return std::pair(lower.scaled && upper.scaled, lower.count * upper.count);
                                    })
        ->first;
  }

  void eliminate(int unknown) {
    std::vector<Linear> lower;
    std::vector<Linear> upper;
    std::erase_if(constraints_, [&](const auto& constraint) {
      const auto found = constraint.first.find(unknown);
      if (found == constraint.first.end()) return false;
      (found->second > 0 ? lower : upper).push_back({constraint.first, constraint.second});
      return true;
    });
    for (const Linear& below : lower) {
      for (const Linear& above : upper) {
        if (constraints_.size() >= kMaxConstraints) return;
        require({{-above.coefficients.at(unknown), below}, {below.coefficients.at(unknown), above}});
      }
    }
  }

  std::map<Coefficients, int64_t> constraints_;
  bool contradictory_ = false;
};

/// Turns indices into linear forms, and gathers what is known of their atoms.
class Model {
 public:
  void assume(const Index& index, bool is_zero) {
    const Linear form = linear(index);
    system_.require({{1, form}});
    if (is_zero) system_.require({{-1, form}});
  }

  Interval range(const Index& index) {
    const Linear form = linear(index);
    const Linear result{{{kResult, 1}}};
    system_.require({{1, form}, {-1, result}});
    system_.require({{-1, form}, {1, result}});
    Interval hull = kEmpty;
    for (std::size_t choices = 0; choices < std::size_t{1} << splits_.size(); ++choices) {
      System system = system_;
      for (std::size_t i = 0; i < splits_.size(); ++i) system.require({{-1, splits_[i][choices >> i & 1U]}});
      const Interval part = std::move(system).project(kResult, index.range());
      if (part.empty()) continue;
      hull = hull.empty() ? part : Interval{std::min(hull.low, part.low), std::max(hull.high, part.high)};
    }
    return hull;
  }

 private:
  static constexpr int kResult = 0;

  Linear linear(const Index& index) {
    Linear form{.constant = index.constant()};
    for (const Term& term : index.terms()) form.coefficients[unknown_for(term.atom)] = term.coefficient;
    return form;
  }

  int unknown_for(const Atom& atom) {
    const auto [entry, is_new] = unknowns_.try_emplace(atom, static_cast<int>(unknowns_.size()) + 1);
    if (is_new) describe(atom, Linear{{{entry->second, 1}}});
    return entry->second;
  }

  void describe(const Atom& atom, const Linear& self) {
    system_.require({{1, self}, {-1, {.constant = atom.range().low}}});
    system_.require({{-1, self}}, atom.range().high);
    if (atom.kind() == Kind::variable || atom.kind() == Kind::uniform) {
      if (atom.variable().is_dynamic()) system_.require({{1, linear(atom.variable().size())}, {-1, self}}, -1);
      return;
    }
    const Linear left = linear(atom.left());
    const Linear right = linear(atom.right());
    const int64_t divisor = right.constant;
    if (atom.kind() == Kind::quotient) {
      system_.require({{1, left}, {-divisor, self}});
      system_.require({{-1, left}, {divisor, self}}, divisor - 1);
    } else if (atom.kind() == Kind::remainder) {
      const Linear quotient = linear(atom.left() / divisor);
      for (const int64_t sign : {1, -1}) system_.require({{sign, left}, {-sign * divisor, quotient}, {-sign, self}});
    } else if (atom.kind() == Kind::product) {
      describe_product(self, left, atom.left().range(), right, atom.right().range());
    } else {
      describe_extremum(self, left, right, atom.kind() == Kind::minimum ? 1 : -1);
    }
  }

  /// The distances of the factors from an end of their ranges have known signs, and so has their product.
  void describe_product(const Linear& self, const Linear& a, Interval a_range, const Linear& b, Interval b_range) {
    for (const auto& [a_end, a_sign] : {std::pair(a_range.low, 1), std::pair(a_range.high, -1)}) {
      for (const auto& [b_end, b_sign] : {std::pair(b_range.low, 1), std::pair(b_range.high, -1)}) {
        const std::optional<Linear> linear_part = checked::attempt([&] {
          return Linear().add(a, b_end).add(b, a_end).add({.constant = checked::multiply(a_end, b_end)}, -1);
        });
        if (linear_part) system_.require({{a_sign * b_sign, self}, {-a_sign * b_sign, *linear_part}});
      }
    }
  }

  /// Its gaps to both operands are at least 0, and one of them is no more.
  void describe_extremum(const Linear& self, const Linear& a, const Linear& b, int64_t sign) {
    const auto gaps = checked::attempt(
        [&] { return std::array{Linear().add(a, sign).add(self, -sign), Linear().add(b, sign).add(self, -sign)}; });
    if (!gaps) return;
    for (const Linear& gap : *gaps) system_.require({{1, gap}});
    if (splits_.size() < kMaxSplits) splits_.push_back(*gaps);
  }

  System system_;
  std::map<Atom, int> unknowns_;
  std::vector<std::array<Linear, 2>> splits_;
};

}  // namespace

void Facts::assume(const Condition& condition) {
  if (condition.decide() == true || std::ranges::contains(conditions_, condition)) return;
  conditions_.push_back(condition);
}

Interval Facts::range(const Index& index) const {
  const auto is_variable = [](const Term& term) { return term.atom.kind() == Kind::variable; };
  if (conditions_.empty() && std::ranges::all_of(index.terms(), is_variable)) return index.range();
  Model model;
  for (const Condition& condition : conditions_) model.assume(condition.index(), condition.is_equality());
  return model.range(index);
}

std::optional<bool> Facts::decide(const Condition& condition) const {
  if (const std::optional<bool> truth = condition.decide()) return truth;
  if (std::ranges::contains(conditions_, condition)) return true;
  const Interval values = range(condition.index());
  const Interval allowed{0, condition.is_equality() ? 0 : std::numeric_limits<int64_t>::max()};
  if (allowed.contains(values)) return true;
  if (values.high < allowed.low || values.low > allowed.high) return false;
  return std::nullopt;
}

}  // namespace kiln::ir

#pragma once

#include <compare>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "kiln/error.hpp"
#include "support/arithmetic.h"

namespace kiln::ir {

/// The integers from `low` to `high`, both included.
struct Interval {
  int64_t low = 0;
  int64_t high = 0;

  bool empty() const { return low > high; }
  bool contains(Interval other) const { return other.empty() || (low <= other.low && other.high <= high); }
  bool operator==(const Interval&) const = default;
};

class Index;

/// An integer unknown with a known range: an index, a thread's number, a value read from data. Copies are the same
/// variable; two made separately are different, whatever their names. They are ordered by age.
class Variable {
 public:
  Variable(std::string name, Interval range);
  /// Runs from 0 to `extent - 1`.
  Variable(std::string name, int64_t extent) : Variable(std::move(name), Interval{0, extent - 1}) {}
  /// Runs from 0 to `size - 1`. It is dynamic if that depends on run-time sizes.
  Variable(std::string name, const Index& size);
  /// Another variable with the same name and values.
  Variable fresh() const;

  const std::string& name() const { return data_->name; }
  Interval range() const { return data_->range; }
  /// How many values it takes. A result may depend on this.
  Index size() const;
  /// The same as a number. Of a dynamic variable it is only typical, and at least 2, so it can guide nothing but speed.
  int64_t extent() const { return data_->size ? data_->typical : data_->range.high - data_->range.low + 1; }
  bool is_dynamic() const { return data_->size != nullptr; }
  std::size_t hash() const { return data_->serial; }

  bool operator==(const Variable& other) const { return data_ == other.data_; }
  std::strong_ordering operator<=>(const Variable& other) const { return data_->serial <=> other.data_->serial; }

 private:
  struct Data {
    std::string name;
    Interval range;
    std::size_t serial;
    std::shared_ptr<const Index> size;  ///< These two are those of a dynamic variable.
    int64_t typical = 0;
  };
  std::shared_ptr<const Data> data_;
};

struct AtomData;

/// What an `Index` cannot break down further. Immutable, shared, and compared by structure.
class Atom {
 public:
  enum class Kind : std::uint8_t { variable, quotient, remainder, minimum, maximum, product, uniform };

  explicit Atom(std::shared_ptr<const AtomData> data) : data_(std::move(data)) {}

  Kind kind() const;
  const Variable& variable() const;  ///< Of a `variable` or a `uniform`.
  const Index& left() const;         ///< The first operand of any other kind.
  const Index& right() const;        ///< The second: a constant above 1 in a `quotient` or a `remainder`.
  Interval range() const;
  bool uses(const Variable& variable) const;
  std::span<const Variable> variables() const;  ///< Sorted.
  int size() const;
  std::size_t hash() const;

  bool operator==(const Atom& other) const;
  std::strong_ordering operator<=>(const Atom& other) const;

 private:
  std::shared_ptr<const AtomData> data_;
};

struct Term {
  Atom atom;
  int64_t coefficient;
  bool operator==(const Term&) const = default;
};

/// Thrown when an `Index`, or a value that it can take, does not fit in 64 bits.
class IndexOverflow : public UserError {
 public:
  IndexOverflow() : UserError("index arithmetic overflows 64 bits") {}
};

/// Replacements for variables, made all at once.
using Substitution = std::vector<std::pair<Variable, Index>>;

/// The one normal form of integer addressing: a constant plus a sum of coefficient × atom. Every operation simplifies,
/// using the ranges of the variables; a variable with one possible value becomes that constant. A run-time size is a
/// `uniform`, and multiplies variables through a `product` atom.
class Index {
 public:
  Index(int64_t constant = 0)
      : constant_(constant), range_{constant, constant} {}  // NOLINT(google-explicit-constructor)
  Index(const Variable& variable);                          // NOLINT(google-explicit-constructor)
  /// A value that is fixed for all the points of a domain, but known only at run time. Like a constant, it is in scope
  /// everywhere, is not among the `variables` of anything, and is never substituted.
  static Index uniform(const Variable& variable, int64_t typical);
  /// The sum of the terms, in any order, and the constant.
  static Index sum(std::vector<Term> terms, int64_t constant = 0);

  std::span<const Term> terms() const { return terms_; }  ///< Sorted by atom. No coefficient is 0.
  int64_t constant() const { return constant_; }
  std::optional<int64_t> as_constant() const { return terms_.empty() ? std::optional(constant_) : std::nullopt; }
  std::optional<Variable> as_variable() const;

  /// Contains every value that it can take. Empty if the range of one of its variables is.
  Interval range() const { return range_; }
  int size() const;  ///< How many atoms it takes to write it out, nested ones included.
  bool uses(const Variable& variable) const;
  std::vector<Variable> variables() const;  ///< Sorted.
  /// Its change for a step of 1 in `variable`, which may be 0; nothing if `variable` is inside a larger atom.
  std::optional<int64_t> coefficient(const Variable& variable) const;
  /// Rebuilds and simplifies it. A replacement may leave the range of its variable, as under a mask.
  Index substitute(const Substitution& substitution) const;

  std::size_t hash() const;
  bool operator==(const Index&) const = default;

 private:
  std::vector<Term> terms_;
  int64_t constant_ = 0;
  Interval range_;
};

Index operator+(const Index& a, const Index& b);
Index operator-(const Index& a, const Index& b);
Index operator-(const Index& a);
Index operator*(const Index& a, const Index& b);
/// Rounds down. The divisor is positive.
Index operator/(const Index& a, int64_t divisor);
/// From 0 to `divisor - 1`. It is a constant wherever congruences show that, which answers questions of alignment.
Index operator%(const Index& a, int64_t divisor);
Index min(const Index& a, const Index& b);
Index max(const Index& a, const Index& b);
/// Rounds up.
inline Index divide_up(const Index& a, int64_t divisor) { return (a + (divisor - 1)) / divisor; }

/// The uniforms that it mentions, perhaps more than once.
std::vector<Variable> uniforms_of(const Index& index);
/// With each uniform at its typical value, for estimates of cost.
Index typical(const Index& index);
/// Its terms that use no variable, without its constant.
Index uniform_part(const Index& index);
/// A bound that uses no variable, and is exact if the index is linear in them.
Index greatest(const Index& index);
inline Index least(const Index& index) { return -greatest(-index); }

/// As kiln source: `2 * i + (o + 1) // 2 - 1`.
std::string to_string(const Index& index);

/// `index >= 0` or `index == 0`, in lowest terms, so that tests with the same meaning mostly compare equal:
/// `4 * t - 3 >= 0` and `4 * t - 1 >= 0` are both `t - 1 >= 0`.
class Condition {
 public:
  static Condition non_negative(const Index& index);
  static Condition zero(const Index& index);
  static Condition less(const Index& a, const Index& b) { return non_negative(b - a - 1); }

  const Index& index() const { return index_; }
  bool is_equality() const { return equality_; }
  /// Its truth, if the ranges of the variables decide it.
  std::optional<bool> decide() const;
  Condition substitute(const Substitution& substitution) const;
  /// Its opposite, if that is one condition: an equality has one only where 0 is an end of its range.
  std::optional<Condition> negated() const;

  bool operator==(const Condition&) const = default;

 private:
  Condition(Index index, bool equality) : index_(std::move(index)), equality_(equality) {}

  Index index_;
  bool equality_;
};

std::string to_string(const Condition& condition);

}  // namespace kiln::ir

template <>
struct std::hash<kiln::ir::Index> {
  std::size_t operator()(const kiln::ir::Index& index) const { return index.hash(); }
};

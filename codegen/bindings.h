#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codegen/syntax.h"
#include "codegen/text.h"

namespace kiln::codegen {

/// What a whole kernel does with its values and buffers.
struct Usage {
  explicit Usage(const kir::Kernel& kernel);

  std::vector<int> uses;      ///< By value.
  std::vector<bool> is_read;  ///< By buffer.
  bool has_barrier = false;
  int exchange_bytes = 0;  ///< For each thread: the local memory that the portable spellings trade values through.

 private:
  void count(const kir::Block& block);
};

/// The C expression for each value of a kernel. A pure value that is used once waits, to be folded into its user; every
/// other one becomes a `const` variable.
///
/// Folding decides which multiply-adds are fused, since C fuses only within an expression: a product that is used once
/// always reaches its sum, and one that is used twice is rounded for both users alike.
class Bindings {
 public:
  Bindings(const kir::Kernel& kernel, const Usage& usage, Names& names, Writer& out);

  /// `value` stands for this short text wherever it is used.
  void alias(kir::Value value, Expression expression);
  void define_pure(kir::Value value, Expression expression);
  /// Declares it here and now. `hint` names a value that has no name.
  void define(kir::Value value, const Expression& expression, std::string_view hint = {});
  /// Names a variable that the caller declares.
  const Expression& variable(kir::Value value);

  /// The text for the value's one use.
  Expression take(kir::Value value);
  /// A text that can be repeated, and costs nothing to evaluate.
  const Expression& pin(kir::Value value);

  /// Declares the waiting values, so that none moves into a loop or a branch.
  void flush();
  /// Declares the waiting reals but for products. Arithmetic then keeps its place among the accesses to memory, and
  /// with that the need for registers that the template planned.
  void flush_arithmetic();
  /// Gives the variables that had no name those of `suggest_names`. Until then they have short ones, since the length
  /// of a text decides whether it is folded.
  void name_the_rest();

 private:
  std::string declare(kir::Value value, std::string_view hint);

  const kir::Kernel& kernel_;
  const Usage& usage_;
  Names& names_;
  Writer& out_;
  std::vector<Expression> expressions_;
  std::vector<kir::Value> waiting_;
  std::vector<kir::Value> nameless_;
};

}  // namespace kiln::codegen

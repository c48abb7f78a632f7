#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compiler/language/value.h"
#include "ir/program.h"

namespace kiln::language {

/// It keeps the tests of a size, and the sum of two, within 32 bits.
inline constexpr int64_t kMaxRunTimeSize = int64_t{1} << 30;

/// Which sizes of a `def` stay run-time values, and how large they may be.
struct Dynamic {
  std::vector<std::string> names;  ///< Of sizes, of packs, or of their elements, as in `H[0]`.
  int64_t limit = 0;               ///< A size that typically comes near it gets a higher one.
};

/// The sizes that the outermost `def` takes from its tensors, and what the program assumes of the run-time ones.
class Sizes {
 public:
  explicit Sizes(Dynamic dynamic) : dynamic_(std::move(dynamic)) {}

  bool any_dynamic() const { return !dynamic_.names.empty(); }

  /// The value of a size, or of an element of a pack, that a tensor gives as `typical`.
  ir::Index take(std::string_view name, std::optional<std::size_t> element, int64_t typical);

  /// Leaves it to each launch to check a condition on sizes, wherever those of `guards` that use only sizes hold. One
  /// that a launch cannot check, or that the typical sizes fail, is refused at `span`.
  void require(const ir::Expr& condition, const Span& span, const std::string& message,
               std::span<const ir::Expr> guards = {});
  /// `guards`, and all that has been required so far.
  std::vector<ir::Expr> with_requirements(std::vector<ir::Expr> guards) const;

  /// Hands all this to a program. Refuses a dynamic name that no tensor gave.
  void finish(ir::Program& program) &&;

 private:
  Dynamic dynamic_;
  std::vector<ir::Size> sizes_;
  std::vector<ir::Requirement> requirements_;
};

/// Whether an expression depends on nothing but run-time sizes.
bool is_uniform(const ir::Expr& expr);

/// Whether two sizes are equal or, if that depends on run-time sizes, are required to be.
bool agree(const ir::Index& a, const ir::Index& b, const Span& span, Sizes& sizes);

}  // namespace kiln::language

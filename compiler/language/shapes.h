#pragma once

#include <optional>
#include <vector>

#include "compiler/language/evaluator.h"

namespace kiln::language {

/// The shape that a tensor is declared with, such as `[N, 2 * C, S...]`, in the scope of its `def`. A bare name that
/// nothing defines yet is open, and takes its value from a tensor.
class DeclaredShape {
 public:
  DeclaredShape(const syntax::Def& def, const syntax::TensorDeclaration& declaration, Scope& scope,
                Evaluator& evaluator)
      : def_(def), declaration_(declaration), scope_(scope), evaluator_(evaluator) {}

  /// Whether it has several packs, so that other tensors or lists must first fix the lengths of all but one.
  bool has_several_packs() const;
  /// Defines the open names from an actual shape. If that is a caller's, some may become run-time sizes.
  void take(const Shape& actual, bool is_callers = false);
  /// Refuses an actual shape that differs from it.
  void check(const Shape& actual);
  /// The shape of a caller's tensor that is typically `typical`, at any run-time sizes.
  Shape generalize(const Shape& typical);

  /// Nothing if it holds an open pack, or a scalar that is spliced: that fills whatever rank there is.
  std::optional<std::size_t> rank();
  /// Its sizes at a rank. An open name gives none.
  std::vector<std::optional<ir::Index>> sizes(std::size_t rank);

 private:
  struct Part {
    const syntax::Node* node;  ///< Without its `...`.
    bool spliced;
    std::optional<Value> value;
    std::optional<std::size_t> width;
  };

  bool is_open(const syntax::Node& node) const;
  std::vector<Part> parts() const;
  void evaluate(Part& part);
  std::optional<std::size_t> length_met(std::string_view name, const syntax::Node& node);
  std::optional<std::size_t> length_met(std::string_view name);
  void spread(std::vector<Part>& parts, std::size_t rank, const std::string& actual) const;

  const syntax::Def& def_;
  const syntax::TensorDeclaration& declaration_;
  Scope& scope_;
  Evaluator& evaluator_;
};

}  // namespace kiln::language

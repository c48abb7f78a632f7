#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "compiler/language/evaluator.h"

namespace kiln::language {

/// Finds how long the packs are among the indices of a statement or a reduction, and how far each index runs, from the
/// way that they are used. It reads only the side of an `if` that the parameters choose.
class IndexInference {
 public:
  /// `bodies` are where the indices are in scope, and may hold nulls. `rank` is the number of indices once packs are
  /// expanded, if a declaration fixes it.
  IndexInference(Evaluator& evaluator, Scope& scope, const std::vector<syntax::Index>& indices,
                 const std::vector<const syntax::Node*>& bodies, std::optional<std::size_t> rank = std::nullopt);

  std::size_t rank() const;
  /// Makes the indices' variables. `declared` is empty, or has for each the size that an output's declaration gives.
  Domain open(const std::vector<std::optional<ir::Index>>& declared = {});

 private:
  /// A pack's length, as a place in `lengths_`. A scalar has none.
  using LengthId = std::optional<std::size_t>;

  /// Packs that meet are joined in one set, whose root holds what is known of them all.
  struct Length {
    std::size_t parent;
    std::optional<std::size_t> value;
    std::optional<std::size_t> hint;  ///< From a pack that exists already. Ranks come first, so errors blame lists.
  };
  /// An index or a lambda's parameter that is in scope at the node being read.
  struct Local {
    std::string_view name;
    LengthId length;
    const syntax::Index* index;
  };
  struct Item {
    LengthId length;
    const syntax::Index* alone = nullptr;  ///< The index, if the item is nothing else.
  };
  /// Items that together span a shape.
  struct Use {
    Span subject;
    Shape shape;
    std::vector<Item> items;
  };

  std::size_t new_length(std::optional<std::size_t> hint = std::nullopt);
  std::size_t root(std::size_t length) const;
  LengthId meet(LengthId a, LengthId b);
  std::optional<std::size_t> width(LengthId length) const;
  const Local* find_local(const syntax::Node& node) const;

  void declare(const std::vector<syntax::Index>& indices);
  LengthId read(const syntax::Node& node);
  LengthId read_chain(const syntax::Chain& chain);
  LengthId read_subscript(const syntax::Subscript& subscript);
  bool is_static(const syntax::Node& node);
  std::optional<bool> static_truth(const syntax::Node& node);

  bool solve(const Use& use);
  void solve();
  ir::Index extent(const syntax::Index& index, std::size_t element, const std::optional<ir::Index>& declared);
  ir::Index subscripted_extent(const syntax::Index& index, std::size_t element) const;

  Evaluator& evaluator_;
  Scope& scope_;
  const std::vector<syntax::Index>& indices_;
  std::vector<Length> lengths_;
  std::vector<Local> locals_;  ///< The indices being opened come first.
  std::vector<Use> uses_;
};

/// A static number as the size of a dimension. Refuses what is negative or no integer.
ir::Index require_size(const Number& number, const syntax::Node& node, const Scope& scope, Evaluator& evaluator);

}  // namespace kiln::language

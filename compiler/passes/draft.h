#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "compiler/passes/anchor.h"
#include "ir/group.h"

namespace kiln::passes {

/// A statement that is looking for a group.
struct Applicant {
  ir::TensorId id;
  const ir::Tensor& tensor;
  const std::optional<Anchor>& anchor;
  bool must_store;  ///< Whether the caller or another group reads it.
};

/// A group that grows from its results towards its inputs, and keeps one of the forms that `ir::Group` describes.
class Draft {
 public:
  explicit Draft(const Applicant& first);

  /// Computes a tensor that the group reads, in place of those reads. If it cannot, it stays as it was and says why.
  std::string_view absorb(const Applicant& producer);
  /// Computes a tensor that the group does not read, if the form allows it and the group has a large operand in common
  /// with `reader`, which is that tensor or the reduction that it will bring along.
  bool adopt(const Applicant& sibling, const ir::Tensor& reader, const ir::Program& program);

  /// One group, or two if it stores a value for each row but the reductions of its rows went elsewhere.
  std::vector<ir::Group> finish() const;

 private:
  using Variables = std::vector<ir::Variable>;

  Variables columns() const;
  bool in_domain(const Variables& variables) const;
  bool is_inside_reduction(const ir::Expr& read) const;
  std::optional<Variables> reduction_covered_by(const Variables& variables) const;

  std::string_view try_absorb(const Applicant& producer);
  std::string_view admit_over_terms(const Applicant& producer, const std::vector<ir::Expr>& reads);
  std::string_view admit(const Applicant& applicant, const std::vector<ir::Index>& subscripts);
  bool claim(const Variables& row, const Anchor& anchor);
  void store(const Applicant& applicant, const std::vector<ir::Index>& subscripts);
  bool split_for(const std::vector<ir::Expr>& reads);
  void split(const ir::Variable& variable, int64_t divisor);
  void add_columns(const Variables& like);

  ir::Group group_;
  std::optional<Anchor> anchor_;
  Variables row_;  ///< With an anchor: the variables that its results depend on. Sorted.
  int members_ = 1;
};

}  // namespace kiln::passes

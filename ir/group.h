#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ir/program.h"

namespace kiln::ir {

/// `tensor[subscripts] = value`, where the subscripts reach every element exactly once. They use either the whole of
/// the group's domain or, in a group of rows, only the variables that choose the row.
struct Store {
  TensorId tensor;
  std::vector<Index> subscripts;
  Expr value;
};

struct Totals;

/// What one template computes. All that was fused is inlined in the stores' values, so they read only tensors that are
/// in memory before the group starts, and what they share is a shared node. Any such group can be run by serial loops;
/// fusion forms those that faster templates match:
/// - No reduction.
/// - Reductions over the same extents, whose results are used once each: they depend on the whole domain.
/// - Rows: reductions that depend on one part of the domain, the row, and whose extents are those of the other part.
///   One may be inside the term of another, if it does not use that one's variables.
///
/// Where a store overwrites an input, each element of it is read only for the same element, or for the same row.
struct Group {
  std::vector<Variable> domain;  ///< No extent is 0.
  std::vector<Store> stores;
  std::vector<std::string> notes;        ///< What was fused here and what was not, and why, in the user's names.
  std::shared_ptr<const Totals> totals;  ///< Only a group of rows, or one with no reduction, may have them.
};

/// Sums, products or extremes with one term for each point of a group, such as the gradient of a bias or a norm's
/// scale. A template may add them up as it goes over the rows. Otherwise they run afterwards, and read memory again.
struct Totals {
  struct Sum {
    Expr node;  ///< A `Reduce` of `group`.
    Expr term;  ///< At a point of the rows. It reads nothing that they store.
  };
  Group group;  ///< What runs afterwards.
  std::vector<Sum> sums;
  std::vector<Index> place;      ///< The point of `group`'s domain that a point of the rows adds to.
  std::vector<TensorId> handed;  ///< What the rows store only for the terms in `group` to read.
};

/// A program cut into groups, which run in order. An intermediate that no group stores takes no memory.
struct FusedProgram {
  Program program;
  std::vector<Group> groups;
};

/// Appends a row-major intermediate to the program, and gives the store that fills it: `name[indices] = value`.
Store add_stored_tensor(Program& program, std::string name, const std::vector<Variable>& indices, const Expr& value);

/// A read of what the store writes, at the same subscripts.
Expr read_of(const Store& store);

/// The group with `replacement` in the place of `node`, in all of its own stores.
Group replaced(Group group, const Expr& node, const Expr& replacement);

std::vector<Expr> values_of(const Group& group);

/// With those of its totals.
std::vector<Store> all_stores(const Group& group);

/// How many points the variables span, as a real because it may be any size.
double points_of(std::span<const Variable> variables);

/// Says which column of a row each variable of a reduction stands for: one with its extent, in order where there is a
/// choice. Nothing if the extents differ.
std::optional<Substitution> pair_by_extent(const std::vector<Variable>& from, std::vector<Variable> to);

std::string to_string(const Group& group, const Program& program);

}  // namespace kiln::ir

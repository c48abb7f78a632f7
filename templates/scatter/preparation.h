#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "templates/schedule.h"
#include "templates/template.h"

namespace kiln::templates::scatter {

/// The steps that lead up to a group's results, and the program with the tensors that they fill.
struct Preparation {
  ir::Program program;
  const Target& target;
  Memory& memory;
  Steps steps;

  /// A group that stores `name[indices] = value` in the workspace, and that has yet to run.
  ir::Group add_tensor(std::string name, const std::vector<ir::Variable>& indices, const ir::Expr& value) {
    const ir::Store store = add_stored_tensor(program, std::move(name), indices, value);
    memory.add_tensor(store.tensor, program.tensors[store.tensor].type);
    return {indices, {store}};
  }

  Problem problem(const ir::Group& group) const { return {program, group, target}; }

  /// Leaves a group to the other templates, and gives a read of its first store.
  ir::Expr run(const ir::Group& group) {
    std::ranges::move(default_steps(problem(group), {}, memory), std::back_inserter(steps));
    return read_of(group.stores.front());
  }
};

}  // namespace kiln::templates::scatter

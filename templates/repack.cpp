#include "templates/repack.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>

#include "templates/anchor.h"

namespace kiln::templates {
namespace {

constexpr int64_t kShortestVector = 8;
constexpr double kLeastReuse = 64;
/// Less work does not pay for a further launch.
constexpr double kLeastPointsOnGpu = 1 << 27;

/// The dimension of an input that should be its fastest, and is not.
std::optional<int> dimension_to_turn(const Touch& input, const ir::Variable& along_lanes, double points) {
  const auto moves = [&](const ir::Index& subscript) { return subscript.uses(along_lanes); };
  if (input.is_store || input.type->is_dynamic() || input.stride(along_lanes) <= 1 ||
      std::ranges::count_if(input.subscripts, moves) != 1 ||
      points < kLeastReuse * static_cast<double>(input.type->elements()))
    return std::nullopt;
  const auto subscript = std::ranges::find_if(input.subscripts, moves);
  if (subscript->coefficient(along_lanes) != 1) return std::nullopt;
  return static_cast<int>(subscript - input.subscripts.begin());
}

/// Adds a copy of a tensor, in which one dimension is the fastest, and gives the group that makes it.
ir::Group add_copy(ir::Program& program, ir::TensorId original, int fastest) {
  const TensorType type = program.tensors[original].type;
  std::vector<int> order(type.shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase(order, fastest);
  order.push_back(fastest);
  ir::Group copy;
  for (const int64_t extent : type.shape) copy.domain.emplace_back("i", extent);
  const std::vector<ir::Index> subscripts(copy.domain.begin(), copy.domain.end());
  copy.stores = {add_stored_tensor(program, "repacked_" + program.tensors[original].name, copy.domain,
                                   ir::access(original, type.dtype, subscripts))};
  program.tensors.back().type = ir::SizedType(TensorType::dense(type.dtype, type.shape, order));
  return copy;
}

}  // namespace

std::optional<Repacked> repack(const Problem& problem) {
  const std::optional<Anchor> anchor = find_anchor(problem);
  if (!anchor) return std::nullopt;
  const Touch& output = anchor->survey.largest_store();
  const auto along_lanes = std::ranges::find_if(anchor->kept, [&](const ir::Variable& variable) {
    return variable.extent() >= kShortestVector && output.position.coefficient(variable) == 1;
  });
  if (along_lanes == anchor->kept.end()) return std::nullopt;

  const double points = ir::points_of(anchor->kept) * ir::points_of(anchor->reduced);
  if (problem.target.is_simt() && points < kLeastPointsOnGpu) return std::nullopt;
  std::optional<Repacked> repacked;
  std::map<ir::TensorId, ir::TensorId> copy_of;
  for (const Touch& input : anchor->survey.touches()) {
    const std::optional<int> dimension = dimension_to_turn(input, *along_lanes, points);
    if (!dimension || input.type->elements() > output.type->elements() || copy_of.contains(input.tensor)) continue;
    if (!repacked) repacked = {.program = problem.program, .group = problem.group};
    repacked->copies.push_back(add_copy(repacked->program, input.tensor, *dimension));
    copy_of[input.tensor] = repacked->copies.back().stores.front().tensor;
  }
  if (!repacked) return std::nullopt;
  const auto redirect = [&](const ir::Expr& node) {
    const auto* access = node.as<ir::Access>();
    if (access == nullptr || !copy_of.contains(access->tensor)) return node;
    return ir::access(copy_of[access->tensor], node.type(), access->subscripts);
  };
  for (ir::Store& store : repacked->group.stores) store.value = ir::rewrite(store.value, redirect);
  return repacked;
}

}  // namespace kiln::templates

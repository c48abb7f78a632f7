#include "templates/contraction/sweep.h"

#include <limits>
#include <span>

namespace kiln::templates::contraction {
namespace {

struct Moves {
  std::vector<int64_t> threads;  ///< Along each dimension, the last one first.
  double cost = 1;
};

/// The box of threads that needs the fewest moves, of those with a line of at least `run`.
Moves fewest_moves(std::span<const int64_t> extents, int64_t threads, int64_t run) {
  if (extents.empty()) return {};
  const int64_t extent = extents.front();
  Moves best{.cost = std::numeric_limits<double>::infinity()};
  for (int64_t taken = std::min(extent, threads); taken >= 1; --taken) {
    const int64_t moves = ceil_div(extent, taken);
    if (taken != ceil_div(extent, moves) && taken != threads) continue;
    // Neighbouring threads must read neighbouring vectors, or they waste most of every cache line.
    if (taken < std::min(extent, run)) break;
    Moves rest = fewest_moves(extents.subspan(1), threads / taken, 1);
    // A move that overshoots costs a test.
    rest.cost *= static_cast<double>(moves) * (extent % taken == 0 ? 1 : 1.01);
    rest.threads.push_back(taken);
    if (rest.cost < best.cost) best = std::move(rest);
  }
  return best;
}

}  // namespace

ir::Layout sweep(const std::vector<ir::Variable>& positions, int vector, const Crew& crew, int run) {
  const auto& [thread, threads] = crew;
  ir::Layout layout{.lane = {"lane", vector}};
  std::vector<int64_t> extents;
  for (const ir::Variable& position : positions) extents.push_back(position.extent() / (extents.empty() ? vector : 1));
  const Moves best = fewest_moves(extents, threads, run);
  int64_t below = 1;
  for (std::size_t i = 0; i < positions.size(); ++i) {
    const int64_t taken = best.threads[positions.size() - 1 - i];
    const ir::Variable move("move", ceil_div(extents[i], taken));
    const ir::Index position = ir::Index(move) * taken + thread / below % taken;
    layout.registers.insert(layout.registers.begin(), move);
    layout.coordinates.emplace_back(positions[i], i == 0 ? position * vector + layout.lane : position);
    layout.bounds.push_back(ir::Condition::less(position, extents[i]));
    below *= taken;
  }
  layout.bounds.push_back(ir::Condition::less(thread, below));
  return layout;
}

}  // namespace kiln::templates::contraction

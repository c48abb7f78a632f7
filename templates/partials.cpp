#include "templates/partials.h"

#include <algorithm>
#include <bit>

namespace kiln::templates {

using ir::Index;

Partials::Partials(Memory& memory, std::span<const ir::Reduce> reductions, const std::vector<Axis>& kept, int64_t parts,
                   bool parts_fastest, bool coherent)
    : reductions_(reductions), parts_(parts) {
  int64_t rows = 1;
  for (const Axis& axis : kept) {
    row_ = row_ * axis.extent + axis.variable();
    rows *= axis.extent;
  }
  (parts_fastest ? row_stride_ : part_stride_) = parts_fastest ? parts : rows;
  for (const ir::Reduce& reduce : reductions) {
    buffers_.emplace_back();
    for (const DType type : Reducer::fields(reduce)) {
      buffers_.back().push_back({.name = std::string("partial_").append(name_of(reduce.reducer)),
                                 .element = type,
                                 .elements = rows * parts,
                                 .argument = memory.allocate(rows * parts * size_of(type)),
                                 .written = coherent,
                                 .coherent = coherent});
    }
  }
}

void Partials::write(const Evaluator& rows, const States& states, const Index& part,
                     const std::vector<ir::Condition>& only) const {
  const Mask mask = rows.existing().within(only);
  for (std::size_t r = 0; r < buffers_.size(); ++r) {
    for (std::size_t field = 0; field < buffers_[r].size(); ++field) {
      kir::Buffer buffer = buffers_[r][field];
      buffer.written = true;
      Tile tile;
      for (const State& state : states[r]) tile.push_back(state.fields[field]);
      store(rows.points(), rows.emitter().region(buffer), position(part), mask, tile);
    }
  }
}

States Partials::read(const Evaluator& rows, const Index& part, bool to_rewrite) const {
  States states(buffers_.size(), std::vector<State>(rows.points().items()));
  for (std::size_t r = 0; r < buffers_.size(); ++r) {
    for (kir::Buffer buffer : buffers_[r]) {
      buffer.written = buffer.written || to_rewrite;
      const Tile tile =
          load(rows.points(), rows.emitter().region(buffer), position(part), rows.existing(), Fill::anything);
      for (std::size_t item = 0; item < tile.size(); ++item) states[r][item].fields.push_back(tile[item]);
    }
  }
  return states;
}

States Partials::merge(const Evaluator& rows, Team team) const {
  constexpr int64_t kLoadsInFlight = 8;
  Emitter& emitter = rows.emitter();
  // Members beyond one subgroup cost a barrier, so they join only where each would otherwise have much to read.
  const auto enough = [&](int64_t each) {
    return static_cast<int>(std::bit_ceil<std::uint64_t>(ceil_div(parts_, each)));
  };
  const int shufflers = team.in_subgroup(emitter.target(), emitter.kernel().grid.threads);
  // Smaller teams would each read all the states, and coherent reads queue for their few lines in the shared cache.
  const bool is_contended = buffers_.front().front().coherent && parts_ > shufflers;
  if (!is_contended) team.size = std::clamp(enough(kLoadsInFlight), std::min(shufflers, enough(1)), team.size);

  const ir::Variable part("part", parts_);
  const Tiling tiling{.axes = {{.axis = {{part}, parts_}}},
                      .threads = team.size,
                      .repeats = static_cast<int>(std::min(ceil_div(parts_, team.size), kLoadsInFlight))};
  const int items = rows.points().items();
  const auto visit = [&](const Index& trip, const Absorb& absorb) {
    const ir::Layout layout = tiling.layout(trip, team.member(emitter.thread_id()));
    const Evaluator inner = rows.nested(layout);
    const Mask present = Mask(inner.points()).within(layout.bounds);
    Fresh fresh;
    for (const std::vector<State>& tile : read(inner, part)) {
      fresh.emplace_back(items);
      for (int i = 0; i < std::ssize(tile); ++i)
        fresh.back()[i / tiling.repeats].push_back({tile[i].fields, present.item(i)});
    }
    return absorb(std::move(fresh));
  };
  const Trips trips(tiling.steps(), tiling.repeats);
  return merge_team(rows, reductions_, merge_trips(emitter, reductions_, items, rows.points().lanes(), trips, visit),
                    team);
}

}  // namespace kiln::templates

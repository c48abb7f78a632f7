#include "templates/contraction/loader.h"

#include <algorithm>

namespace kiln::templates::contraction {
namespace {

using ir::Condition;
using ir::Expr;
using ir::Index;
using kir::Hardware;
using kir::HardwareOp;

/// A box has one piece of every line.
std::vector<BoxCopy::Side> sides_of_panel(const Tiling& tiling) {
  std::vector<AxisId> depth = tiling.order(Role::depth);
  depth.append_range(tiling.gemm.axes_of(Role::batch));
  const std::vector<AxisId> columns = tiling.order(Role::column);
  const std::vector<Dimension>& dimensions = tiling.gemm.right.dimensions;
  std::vector<BoxCopy::Side> sides = {{0, tiling.panel.piece}};
  for (const std::vector<AxisId>& axes :
       {tiling.panel.transposed ? depth : columns, tiling.panel.transposed ? columns : depth}) {
    for (const AxisId axis : axes) {
      const auto found =
          std::ranges::find(dimensions, axis, [](const Dimension& one) { return one.members.front().axis; });
      if (found != dimensions.begin())
        sides.push_back({static_cast<std::size_t>(found - dimensions.begin()), tiling.tiles[axis]});
    }
  }
  return sides;
}

}  // namespace

void store_parts(const Tiling& tiling, const Points& points, const Region& panels, const Index& place, const Mask& mask,
                 const Tile& tile) {
  std::vector<Tile> parts(tiling.parts());
  for (const kir::Value value : tile) {
    const kir::Values split = split_into_parts(points.emitter(), value, tiling.parts());
    for (int part = 0; part < tiling.parts(); ++part) parts[part].push_back(split[part]);
  }
  for (int part = 0; part < tiling.parts(); ++part) {
    store(points, panels, place + part * tiling.panel.elements, mask, parts[part]);
  }
}

Loader::Loader(Emitter& emitter, const TileSpace& space, const Patch& patch, std::optional<WorkspaceArgument> packed,
               Crew crew)
    : emitter_(emitter),
      space_(space),
      tiling_(space.tiling()),
      patch_(patch),
      crew_(std::move(crew)),
      copies_in_bulk_(packed && emitter.target().generation >= info(HardwareOp::copy_bulk).since) {
  const DType type = tiling_.gemm.type;
  const auto add_ring = [&](Region& ring, const char* name, int64_t elements) {
    ring = emitter.region({name, type, kir::Space::local, elements});
  };
  // What is swizzled comes first, to start at a multiple of `kSwizzledBytes`.
  if (tiling_.patch_is_swizzled) add_ring(patches_, "patches", tiling_.stages * tiling_.patch_elements);
  add_ring(panels_, "panels", tiling_.panel_stages() * tiling_.panels_elements());
  if (!tiling_.patch_is_swizzled) add_ring(patches_, "patches", tiling_.stages * tiling_.patch_elements);
  if (packed) {
    packed_ =
        emitter.region({"packed", type, kir::Space::global, space.panel_count() * tiling_.panels_elements(), *packed});
  } else if (tiling_.pads_panel()) {
    clear_panels();
  }
  if (tiling_.patch_is_box) patch_box_.emplace(patch.box_copy(emitter));
  if (tiling_.panel_is_boxes)
    panel_box_.emplace(emitter, tiling_.gemm.right, sides_of_panel(tiling_), BoxCopy::Padding{}, true);
  const int arrivals =
      (tiling_.threads_copy() ? tiling_.loaders() : 0) + (patch_box_ ? 1 : 0) + whole_copies_of_panel();
  if (arrivals > 0) arrived_.emplace(emitter, "arrived", tiling_.stages, arrivals);
}

int Loader::whole_copies_of_panel() const {
  if (!panel_box_) return copies_in_bulk_ ? 1 : 0;
  return static_cast<int>(tiling_.tiles[tiling_.gemm.right.dimensions.front().members.front().axis] /
                          tiling_.panel.piece);
}

/// Nothing else ever writes their padding.
void Loader::clear_panels() {
  const int chunk = tiling_.panel.chunk;
  const int64_t chunks = (panels_.span.high + 1) / chunk;
  const kir::Value zeros = emitter_.broadcast(emitter_.constant(tiling_.gemm.type, 0.0), chunk);
  emitter_.repeat("pass", ceil_div(chunks, tiling_.all_threads()), {}, [&](const Index& pass, const kir::Values&) {
    const Index number = pass * tiling_.all_threads() + emitter_.thread_id();
    emitter_.store(emitter_.address(panels_.buffer, number * chunk, chunk), zeros,
                   emitter_.test(Condition::less(number, chunks)));
    return kir::Values{};
  });
  if (tiling_.atom->asynchronous()) emitter_.emit(Hardware{HardwareOp::publish_local});
}

void Loader::start(const Index& sequence, const Corner& corner, const Condition& wanted) {
  const Index stage = define(emitter_, "free_stage", sequence % tiling_.stages);
  const kir::Value leads = emitter_.test(Condition::zero(crew_.thread));
  emitter_.when(emitter_.apply(ir::Operator::bit_and, {leads, emitter_.test(wanted)}), [&] {
    if (patch_box_) {
      patch_box_->start(patch_.box_corner(corner), emitter_.address(patches_.buffer, stage * tiling_.patch_elements),
                        arrived_->address(sequence));
    }
    start_whole_panel(sequence, corner);
  });
  if (whole_copies_of_panel() == 0) {
    const std::vector both = {wanted, is_new_panel(sequence)};
    packed_ ? start_packed_panel(panel_start(sequence), corner, both)
            : start_panel(panel_start(sequence), corner, both);
  }
  if (!patch_box_) start_patch(stage, corner, wanted);
}

Condition Loader::is_new_panel(const Index& sequence) const {
  return Condition::less(tiling_.keeps_panels ? sequence : 0, tiling_.steps);
}

Index Loader::panel_start(const Index& sequence) const {
  return define(emitter_, "panel", sequence % tiling_.panel_stages()) * tiling_.panels_elements();
}

void Loader::start_patch(const Index& stage, const Corner& corner, const Condition& wanted) {
  ir::Layout layout = sweep(patch_.positions(), tiling_.left_vector, crew_);
  layout.bounds.push_back(wanted);
  start_transfer(tiling_.gemm.left, std::move(layout), patch_.coordinates(corner), patches_,
                 stage * tiling_.patch_elements + patch_.place(corner));
}

/// How the threads share one slice of a panel.
ir::Layout Loader::panel_layout() const {
  std::vector<ir::Variable> positions;
  for (const Dimension& dimension : tiling_.gemm.right.dimensions) {
    const AxisId axis = dimension.members.front().axis;
    if (!space_.is_sliced(axis)) positions.push_back(space_.offset(axis));
  }
  return sweep(positions, tiling_.right_vector(), crew_);
}

void Loader::start_panel(const Index& start, const Corner& corner, const std::vector<Condition>& wanted) {
  const Operand& right = tiling_.gemm.right;
  ir::Layout layout = panel_layout();
  layout.bounds.append_range(wanted);
  const ir::Substitution axes = space_.axes(corner);
  for (int64_t number = 0; number < tiling_.slices; ++number) {
    ir::Substitution dimensions;
    for (const Dimension& dimension : right.dimensions) {
      dimensions.emplace_back(dimension.variable,
                              dimension.position.substitute(axes).substitute(space_.slices()[number].offsets));
    }
    start_transfer(right, layout, dimensions, panels_, start + space_.place_in_panel(number));
  }
}

void Loader::start_packed_panel(const Index& start, const Corner& corner, const std::vector<Condition>& wanted) {
  const ir::Variable position("position", tiling_.panels_elements());
  ir::Layout layout = sweep({position}, tiling_.panel.chunk, crew_);
  layout.bounds.append_range(wanted);
  const Index source = space_.panel_number(corner) * position.extent();
  copy(Points(emitter_, layout, layout.lanes()), *packed_, source + position, {}, panels_, start + position);
}

std::vector<Index> Loader::panel_corner(const Corner& corner, int part) const {
  std::vector<Index> starts;
  for (const Dimension& dimension : tiling_.gemm.right.dimensions)
    starts.push_back(corner[dimension.members.front().axis]);
  starts.front() = starts.front() + part * tiling_.panel.piece;
  return starts;
}

/// By one thread, through the copy engine.
void Loader::start_whole_panel(const Index& sequence, const Corner& corner) {
  const auto copy_part = [&](int part) {
    const kir::Address destination =
        emitter_.address(panels_.buffer, panel_start(sequence) + part * tiling_.panel.piece_pitch);
    if (panel_box_) return panel_box_->start(panel_corner(corner, part), destination, arrived_->address(sequence));
    const int elements = static_cast<int>(tiling_.panels_elements());
    const kir::Address source = emitter_.address(packed_->buffer, space_.panel_number(corner) * elements);
    emitter_.emit(
        Hardware{HardwareOp::copy_bulk, {destination, source, arrived_->address(sequence)}, {}, {.count = elements}});
  };
  const auto for_parts = [&](const std::function<void(int)>& action) {
    for (int part = 0; part < whole_copies_of_panel(); ++part) action(part);
    return kir::Values{};
  };
  emitter_.branch(
      emitter_.test(is_new_panel(sequence)), [&] { return for_parts(copy_part); },
      [&] { return for_parts([&](int) { arrived_->arrive(sequence); }); });
}

/// Each thread takes the elements that it brought, so that it need wait for no other.
void Loader::split_panel(const Index& start) {
  const Points points(emitter_, panel_layout(), tiling_.panel.chunk);
  const Mask mask = Mask(points).within(points.layout().bounds);
  for (int64_t slice = 0; slice < tiling_.slices; ++slice) {
    const Index place = start + space_.place_in_panel(slice);
    store_parts(tiling_, points, panels_, place, mask, load(points, panels_, place, mask, Fill::anything));
  }
}

void Loader::start_transfer(const Operand& operand, ir::Layout layout, const ir::Substitution& dimensions,
                            const Region& destination, const Index& place) {
  for (const auto& [variable, index] : dimensions) {
    layout.coordinates.emplace_back(variable, index.substitute(layout.coordinates));
  }
  const Points points(emitter_, std::move(layout), tiling_.vector_width);
  if (operand.can_be_copied(points.lanes())) {
    const ir::Access& access = *operand.value.as<ir::Access>();
    const ir::SizedType& type = emitter_.problem().program.tensors[access.tensor].type;
    copy(points, emitter_.tensor(access.tensor), position(type, access.subscripts), operand.conditions, destination,
         place);
    return;
  }
  // Only the loads are made now: whatever used their values would wait for them.
  Evaluator& evaluator = pending_.emplace_back(Transfer{&operand, Evaluator(points), destination, place}).evaluator;
  for (const Expr& node : ir::find_all<ir::Access>({&operand.value, 1})) {
    if (std::ranges::includes(operand.value.free_variables(), node.free_variables())) evaluator.evaluate(node);
  }
}

void Loader::copy(const Points& points, const Region& source, const Index& position,
                  const std::vector<Condition>& conditions, const Region& destination, const Index& place) {
  Copies& copies = copies_.emplace_back(points, conditions);
  copies.source = source.buffer;
  copies.destination = destination.buffer;
  copies.positions = points.at(position);
  copies.places = points.at(place);
  for (int item = 0; item < points.items(); ++item) queue_.emplace_back(&copies, item);
}

void Loader::advance(double share) {
  for (; static_cast<double>(issued_) < std::min(share, 1.0) * static_cast<double>(queue_.size()); ++issued_) {
    const auto [copies, item] = queue_[issued_];
    const Points& points = copies->points;
    const Index place = points.in_lane(copies->places[item], 0);
    const Index position = points.in_lane(copies->positions[item], 0);
    emitter_.emit(Hardware{HardwareOp::copy_async,
                           {emitter_.address(copies->destination, place), emitter_.address(copies->source, position)},
                           {copies->wanted.element(item, 0), copies->valid.element(item, 0)},
                           {.count = points.lanes()}});
  }
}

void Loader::finish() {
  advance(1);
  if (tiling_.threads_copy()) emitter_.emit(Hardware{HardwareOp::commit_copies});
  for (auto& [operand, evaluator, destination, place] : pending_) {
    store(evaluator.points(), destination, place, evaluator.existing(), evaluator.evaluate(guarded_value(*operand)));
  }
  pending_.clear();
  queue_.clear();
  copies_.clear();
  issued_ = 0;
}

void Loader::complete(const Index& sequence, int later) {
  emitter_.emit(Hardware{.op = HardwareOp::await_copies, .settings = {.count = later}});
  if (packed_ || panel_box_) return;
  emitter_.when(emitter_.test(is_new_panel(sequence)), [&] {
    if (tiling_.splits_panel()) split_panel(panel_start(sequence));
    if (tiling_.atom->asynchronous()) emitter_.emit(Hardware{HardwareOp::publish_local});
  });
}

void Loader::report(const Index& sequence, bool is_complete) {
  if (!tiling_.threads_copy()) return;
  if (is_complete) return arrived_->arrive(sequence);
  emitter_.emit(Hardware{HardwareOp::arrive_after_copies, {arrived_->address(sequence)}});
}

Stage Loader::await(const Index& sequence) {
  if (arrived_) arrived_->await(sequence);
  return {patches_.buffer, panels_.buffer,
          define(emitter_, "stage", sequence % tiling_.stages) * tiling_.patch_elements, panel_start(sequence)};
}

}  // namespace kiln::templates::contraction

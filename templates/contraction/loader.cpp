#include "templates/contraction/loader.h"

#include <algorithm>

#include "templates/contraction/sweep.h"

namespace kiln::templates::contraction {
namespace {

using ir::Condition;
using ir::Expr;
using ir::Index;
using kir::Hardware;
using kir::HardwareOp;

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

Loader::Loader(Emitter& emitter, const TileSpace& space, const Patch& patch, std::optional<WorkspaceArgument> packed)
    : emitter_(emitter), space_(space), tiling_(space.tiling()), patch_(patch) {
  const DType type = tiling_.gemm.type;
  panels_ = emitter.region({"panels", type, kir::Space::local, tiling_.stages * tiling_.panels_elements()});
  patches_ = emitter.region({"patches", type, kir::Space::local, tiling_.stages * tiling_.patch_elements});
  if (!packed) {
    if (tiling_.pads_panel()) clear_panels();
    return;
  }
  packed_ =
      emitter.region({"packed", type, kir::Space::global, space.panel_count() * tiling_.panels_elements(), *packed});
  if (emitter.target().generation < info(HardwareOp::copy_bulk).since) return;
  signals_ = emitter.add_buffer({"signals", DType::u64, kir::Space::local, tiling_.stages});
  emitter.when(emitter.test(Condition::less(emitter.thread_id(), tiling_.stages)), [&] {
    emitter.emit(Hardware{HardwareOp::init_signal, {emitter.address(*signals_, emitter.thread_id())}});
    emitter.emit(Hardware{HardwareOp::publish_local});
  });
  emitter.barrier();
}

/// Nothing else ever writes their padding.
void Loader::clear_panels() {
  const int chunk = tiling_.panel.chunk;
  const int64_t chunks = (panels_.span.high + 1) / chunk;
  const kir::Value zeros = emitter_.broadcast(emitter_.constant(tiling_.gemm.type, 0.0), chunk);
  emitter_.repeat("pass", ceil_div(chunks, tiling_.threads), {}, [&](const Index& pass, const kir::Values&) {
    const Index number = pass * tiling_.threads + emitter_.thread_id();
    emitter_.store(emitter_.address(panels_.buffer, number * chunk, chunk), zeros,
                   emitter_.test(Condition::less(number, chunks)));
    return kir::Values{};
  });
  emitter_.barrier();
}

void Loader::start(const Index& sequence, const Corner& corner, const Condition& wanted) {
  const Index stage = define(emitter_, "free_stage", sequence % tiling_.stages);
  start_patch(stage, corner, wanted);
  packed_ ? start_packed_panel(stage, corner, wanted) : start_panel(stage, corner, wanted);
}

void Loader::start_patch(const Index& stage, const Corner& corner, const Condition& wanted) {
  ir::Layout layout = sweep(patch_.positions(), tiling_.left_vector, emitter_.thread_id(), tiling_.threads);
  layout.bounds.push_back(wanted);
  start_transfer(tiling_.gemm.left, std::move(layout), patch_.coordinates(corner), patches_,
                 stage * tiling_.patch_elements + patch_.place());
}

/// How the threads share one slice of a panel.
ir::Layout Loader::panel_layout() const {
  std::vector<ir::Variable> positions;
  for (const Dimension& dimension : tiling_.gemm.right.dimensions) {
    const AxisId axis = dimension.members.front().axis;
    if (!space_.is_sliced(axis)) positions.push_back(space_.offset(axis));
  }
  return sweep(positions, tiling_.right_vector(), emitter_.thread_id(), tiling_.threads);
}

void Loader::start_panel(const Index& stage, const Corner& corner, const Condition& wanted) {
  const Operand& right = tiling_.gemm.right;
  ir::Layout layout = panel_layout();
  layout.bounds.push_back(wanted);
  const ir::Substitution axes = space_.axes(corner);
  for (int64_t number = 0; number < tiling_.slices; ++number) {
    ir::Substitution dimensions;
    for (const Dimension& dimension : right.dimensions) {
      dimensions.emplace_back(dimension.variable,
                              dimension.position.substitute(axes).substitute(space_.slices()[number].offsets));
    }
    const Index start = stage * tiling_.panels_elements();
    start_transfer(right, layout, dimensions, panels_, start + space_.place_in_panel(number));
  }
}

void Loader::start_packed_panel(const Index& stage, const Corner& corner, const Condition& wanted) {
  const int64_t elements = tiling_.panels_elements();
  const Index source = space_.panel_number(corner) * elements;
  if (!signals_) {
    const ir::Variable position("position", elements);
    ir::Layout layout = sweep({position}, tiling_.panel.chunk, emitter_.thread_id(), tiling_.threads);
    layout.bounds.push_back(wanted);
    copy(Points(emitter_, layout, layout.lanes()), *packed_, source + position, {}, panels_,
         stage * elements + position);
    return;
  }
  const kir::Value leads = emitter_.test(Condition::zero(emitter_.thread_id()));
  emitter_.when(emitter_.apply(ir::Operator::bit_and, {leads, emitter_.test(wanted)}), [&] {
    emitter_.emit(Hardware{.op = HardwareOp::copy_bulk,
                           .addresses = {emitter_.address(panels_.buffer, stage * elements),
                                         emitter_.address(packed_->buffer, source), emitter_.address(*signals_, stage)},
                           .settings = {.count = static_cast<int>(elements)}});
  });
}

/// Each thread takes the elements that it brought, so that it need wait for no other.
void Loader::split_panel(const Index& stage) {
  const Points points(emitter_, panel_layout(), tiling_.panel.chunk);
  const Mask mask = Mask(points).within(points.layout().bounds);
  for (int64_t slice = 0; slice < tiling_.slices; ++slice) {
    const Index place = stage * tiling_.panels_elements() + space_.place_in_panel(slice);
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
  emitter_.emit(Hardware{HardwareOp::commit_copies});
  for (auto& [operand, evaluator, destination, place] : pending_) {
    store(evaluator.points(), destination, place, evaluator.existing(), evaluator.evaluate(guarded_value(*operand)));
  }
  pending_.clear();
  queue_.clear();
  copies_.clear();
  issued_ = 0;
}

Stage Loader::await(const Index& sequence) {
  const Index stage = define(emitter_, "stage", sequence % tiling_.stages);
  emitter_.emit(Hardware{.op = HardwareOp::await_copies, .settings = {.count = tiling_.stages - 2}});
  if (!packed_ && tiling_.gemm.type == DType::f32) split_panel(stage);
  if (signals_) {
    const kir::Value parity = emitter_.index(sequence / tiling_.stages % 2);
    emitter_.emit(Hardware{HardwareOp::await_signal, {emitter_.address(*signals_, stage)}, {parity}});
  } else if (tiling_.atom->asynchronous()) {
    emitter_.emit(Hardware{HardwareOp::publish_local});
  }
  emitter_.barrier();
  return {patches_.buffer, panels_.buffer, stage};
}

}  // namespace kiln::templates::contraction

#include "templates/contraction/box_copy.h"

namespace kiln::templates::contraction {

BoxCopy::BoxCopy(Emitter& emitter, const Operand& operand, std::vector<Side> sides, Padding padding, bool swizzled)
    : emitter_(emitter), operand_(operand), sides_(std::move(sides)), pads_with_zeros_(padding.is_zeros) {
  const Array& array = operand.array.value();
  BoxMap map{.memory = emitter.kernel().buffers[emitter.tensor(operand.value.as<ir::Access>()->tensor).buffer].argument,
             .start = array.start,
             .element_bytes = size_of(operand.value.type()),
             .swizzled = swizzled};
  for (const auto& [dimension, length] : sides_) {
    const ir::Interval range = array.ranges[dimension];
    map.dimensions.push_back(
        {range.high - range.low + 1, operand.dimensions[dimension].stride, static_cast<int>(length)});
  }
  if (const BoxMap::Dimension line = map.dimensions.front(); pads_with_zeros_) {
    map.dimensions.front().size = line.box;
    map.dimensions.push_back({line.size / line.box, line.box, 1});
  }
  map.dimensions.front().box += static_cast<int>(padding.elements);

  settings_ = {.count = 1, .rank = static_cast<int>(map.dimensions.size())};
  for (const BoxMap::Dimension& dimension : map.dimensions) settings_.count *= dimension.box;
  map_ = emitter.emit(kir::Call{kir::Builtin::map, {emitter.index(std::ssize(emitter.kernel().maps))}}, {{DType::u64}});
  emitter.kernel().maps.push_back(std::move(map));
  emitter.when(emitter.test(ir::Condition::zero(emitter.thread_id())),
               [&] { emitter.emit(kir::Hardware{kir::HardwareOp::prefetch_map, {}, {map_}}); });
}

void BoxCopy::start(const std::vector<ir::Index>& corner, const kir::Address& destination,
                    const kir::Address& signal) const {
  std::vector<ir::Index> coordinates;
  for (const Side& side : sides_)
    coordinates.push_back(corner[side.dimension] - operand_.array.value().ranges[side.dimension].low);
  if (pads_with_zeros_) coordinates.push_back(std::exchange(coordinates.front(), 0) / sides_.front().length);
  coordinates.resize(kMostBoxDimensions);
  kir::Values operands = {map_};
  for (const ir::Index& coordinate : coordinates)
    operands.push_back(emitter_.cast(DType::i32, emitter_.index(coordinate)));
  emitter_.emit(kir::Hardware{kir::HardwareOp::copy_box, {destination, signal}, operands, settings_});
}

}  // namespace kiln::templates::contraction

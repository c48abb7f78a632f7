#include "ir/elements.h"

#include <bit>
#include <cmath>
#include <cstring>

namespace kiln::ir {
namespace {

using std::int64_t;

constexpr unsigned kHalfSign = 0x8000;
constexpr unsigned kHalfInfinity = 0x7c00;
/// An `f16`'s exponent and fraction, moved into an `f32`'s, give this much of its value, subnormal or not.
constexpr float kHalfScale = 0x1p-112F;

float from_half(unsigned bits) {
  const unsigned magnitude = bits & ~kHalfSign;
  const float special = magnitude == kHalfInfinity ? INFINITY : NAN;
  const float value = magnitude < kHalfInfinity ? std::bit_cast<float>(magnitude << 13U) / kHalfScale : special;
  return (bits & kHalfSign) != 0 ? -value : value;
}

template <class Stored>
Stored load(const void* data, int64_t position) {
  Stored value;
  std::memcpy(&value, static_cast<const char*>(data) + position * int64_t{sizeof(Stored)}, sizeof(Stored));
  return value;
}

}  // namespace

Scalar load_element(DType type, const void* data, int64_t position) {
  switch (type) {  // clang-format off
    case DType::f16: return from_half(load<std::uint16_t>(data, position));
    case DType::bf16: return std::bit_cast<float>(unsigned{load<std::uint16_t>(data, position)} << 16U);
    case DType::f32: return load<float>(data, position);
    case DType::f64: return load<double>(data, position);
    case DType::i8: return int64_t{load<std::int8_t>(data, position)};
    case DType::u8: return int64_t{load<std::uint8_t>(data, position)};
    case DType::i16: return int64_t{load<std::int16_t>(data, position)};
    case DType::u16: return int64_t{load<std::uint16_t>(data, position)};
    case DType::i32: return int64_t{load<std::int32_t>(data, position)};
    case DType::u32: return int64_t{load<std::uint32_t>(data, position)};
    case DType::boolean: return int64_t{load<std::uint8_t>(data, position) != 0};
    default: return load<int64_t>(data, position);
  }  // clang-format on
}

std::vector<int64_t> subscripts_of(const TensorType& type, int64_t number) {
  std::vector<int64_t> subscripts(type.shape.size());
  for (std::size_t d = subscripts.size(); d-- > 0; number /= type.shape[d]) subscripts[d] = number % type.shape[d];
  return subscripts;
}

int64_t position_of(const TensorType& type, int64_t number) {
  int64_t position = 0;
  for (std::size_t d = type.shape.size(); d-- > 0; number /= type.shape[d]) {
    position += number % type.shape[d] * type.strides[d];
  }
  return position;
}

}  // namespace kiln::ir

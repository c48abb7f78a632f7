#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace kiln {

/// The type of a tensor's elements. A `boolean` is stored as one byte, 0 or 1.
enum class DType : std::uint8_t { f16, bf16, f32, f64, i8, u8, i16, u16, i32, u32, i64, u64, boolean };

inline constexpr std::array<std::string_view, 13> kDTypeNames = {"f16", "bf16", "f32", "f64", "i8",  "u8",  "i16",
                                                                 "u16", "i32",  "u32", "i64", "u64", "bool"};

constexpr std::string_view name_of(DType type) { return kDTypeNames[static_cast<std::size_t>(type)]; }

/// The size of one element in bytes.
constexpr int size_of(DType type) {
  constexpr std::array kSizes = {2, 2, 4, 8, 1, 1, 2, 2, 4, 4, 8, 8, 1};
  return kSizes[static_cast<std::size_t>(type)];
}

constexpr bool is_real(DType type) { return type <= DType::f64; }
constexpr bool is_integer(DType type) { return !is_real(type) && type != DType::boolean; }
constexpr bool is_unsigned(DType type) { return name_of(type).front() == 'u'; }

}  // namespace kiln

#include "plan/overlap.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <random>
#include <set>

namespace kiln {
namespace {

bool overlap(const TensorType& a, const TensorType& b, std::int64_t distance) {
  return kiln::overlap({nullptr, a.dtype, a.shape, a.strides}, {nullptr, b.dtype, b.shape, b.strides}, distance);
}

TensorType random_type(std::mt19937& random) {
  const auto between = [&](int low, int high) { return std::uniform_int_distribution(low, high)(random); };
  TensorType type{.dtype = std::array{DType::u8, DType::f16, DType::f32}[between(0, 2)]};
  for (int rank = between(0, 3); rank > 0; --rank) {
    type.shape.push_back(between(0, 4));
    type.strides.push_back(between(-12, 12));
  }
  return type;
}

/// Every byte of every element, once for each element.
std::multiset<std::int64_t> bytes_of(const TensorType& type, std::int64_t origin) {
  std::multiset<std::int64_t> bytes;
  for (std::int64_t element = 0; element < type.elements(); ++element) {
    std::int64_t position = 0;
    std::int64_t rest = element;
    for (std::size_t d = 0; d < type.shape.size(); rest /= type.shape[d++]) {
      position += rest % type.shape[d] * type.strides[d];
    }
    for (int byte = 0; byte < size_of(type.dtype); ++byte) bytes.insert(origin + position * size_of(type.dtype) + byte);
  }
  return bytes;
}

TEST_CASE("overlap agrees with listing every byte") {
  std::mt19937 random(1);
  for (int trial = 0; trial < 5000; ++trial) {
    const TensorType a = random_type(random);
    const TensorType b = random_type(random);
    const int distance = std::uniform_int_distribution(-40, 40)(random);
    INFO(to_string(a), " and ", to_string(b), " at ", distance);
    const auto in_a = bytes_of(a, 0);
    const auto shared = [&](std::int64_t byte) { return in_a.contains(byte); };
    REQUIRE(overlap(a, b, distance) == std::ranges::any_of(bytes_of(b, distance), shared));
    REQUIRE(overlaps_itself(a) == (std::ranges::adjacent_find(in_a) != in_a.end()));
  }
}

TEST_CASE("large interleaved slices are told apart") {
  const TensorType half{.shape = {1 << 20, 4096, 512}, .strides = {4096 * 1024, 1024, 1}};
  CHECK_FALSE(overlap(half, half, 512 * 4));
  CHECK(overlap(half, half, 511 * 4));
  CHECK_FALSE(overlaps_itself(half));
}

TEST_CASE("storage holds a reversed tensor at its offset") {
  const TensorType reversed{.shape = {6}, .strides = {-1}, .offset = 3};
  CHECK(reversed.origin_bytes() == 28);
  CHECK(reversed.storage_bytes() == 32);
}

}  // namespace
}  // namespace kiln

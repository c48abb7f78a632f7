#include "compiler/language/layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/language/limits.h"
#include "plan/overlap.h"
#include "support/error.h"
#include "support/names.h"

namespace kiln::language {
namespace {

void check_order(std::string_view name, const std::vector<int>& order, std::size_t rank) {
  std::vector<int> dimensions(rank);
  std::iota(dimensions.begin(), dimensions.end(), 0);
  if (!std::ranges::is_permutation(order, dimensions)) {
    refuse("the order of {} is [{}], but it must list each of [{}] once", name, fmt::join(order, ", "),
           fmt::join(dimensions, ", "));
  }
}

TensorType lay_out(std::string_view name, DType dtype, const std::vector<int64_t>& shape, const TensorSpec& request) {
  check_shape(name, dtype, {shape.begin(), shape.end()});
  if (request.order && request.strides) refuse("{} has both an order and strides; give one of them", name);
  if (request.order) check_order(name, *request.order, shape.size());
  if (request.offset < 0) refuse("the offset of {} is {}, but it cannot be negative", name, request.offset);
  TensorType type = TensorType::dense(dtype, shape, request.order.value_or(std::vector<int>()));
  type.offset = request.offset;
  type.strides = request.strides.value_or(type.strides);
  if (type.strides.size() != shape.size()) {
    refuse("{} has {}, but {}", name, counted(shape.size(), "dimension"), counted(type.strides.size(), "stride"));
  }
  long double span = type.offset + 1.0L;
  for (std::size_t d = 0; d < shape.size(); ++d) {
    span += std::abs(static_cast<long double>(type.strides[d])) * std::max<int64_t>(shape[d] - 1, 0);
  }
  if (span * size_of(dtype) > kMaxBytes) {
    refuse("with the strides [{}] and the offset {}, {} passes the limit of 2^62 bytes a tensor",
           fmt::join(type.strides, ", "), type.offset, name);
  }
  return type;
}

/// Strides at any run-time sizes. One that typically just spans the dimension inside it always does, and the others
/// stay as they are, as in a slice of a larger tensor. An output must then fit between them.
std::vector<ir::Index> follow_sizes(const ir::Tensor& tensor, const std::vector<int64_t>& typical_strides,
                                    ir::Program& program) {
  const Shape sizes = tensor.type.sizes();
  const auto count = [&](std::size_t d) { return typical(sizes[d]).constant(); };
  std::vector<std::size_t> outwards(sizes.size());
  std::iota(outwards.begin(), outwards.end(), 0);
  std::erase_if(outwards, [&](std::size_t d) { return typical_strides[d] == 0 || sizes[d] == 1; });
  std::ranges::sort(outwards, {},
                    [&](std::size_t d) { return std::tuple(std::abs(typical_strides[d]), count(d), ~d); });
  std::vector<ir::Index> strides(typical_strides.begin(), typical_strides.end());
  ir::Index spanned = 0;
  for (const std::size_t d : outwards) {
    const int64_t given = std::abs(typical_strides[d]);
    const ir::Index stride = typical(spanned) == given ? spanned : given;
    if (tensor.role == ir::Role::output && !(stride - spanned).as_constant()) {
      program.requirements.push_back({stride - spanned, fmt::format("{} must fit in the stride {} of {}",
                                                                    to_string(spanned), given, tensor.name)});
    }
    strides[d] = typical_strides[d] < 0 ? -stride : stride;
    spanned = stride * sizes[d];
  }
  return strides;
}

ir::SizedType lay_out_dynamic(const ir::Tensor& tensor, const TensorSpec& request, ir::Program& program) {
  const ir::SizedType& inferred = tensor.type;
  ir::SizedType type =
      request.strides
          ? ir::SizedType(inferred.dtype, inferred.sizes(), follow_sizes(tensor, *request.strides, program))
          : ir::SizedType::dense(inferred.dtype, inferred.sizes(), request.order.value_or(std::vector<int>()));
  type.offset = request.offset;
  return type;
}

/// Makes an output overwrite an input, whose layout it takes unless the request gives one.
void share_memory(ir::Tensor& output, const TensorSpec& request, const ir::Program& program) {
  if (output.role == ir::Role::input)
    refuse("{} is an input, and same_as belongs on the output that overwrites it", output.name);
  const auto input = std::ranges::find_if(program.tensors, [&](const ir::Tensor& tensor) {
    return tensor.role == ir::Role::input && tensor.name == request.same_as;
  });
  if (input == program.tensors.end())
    refuse("{} is same_as {}, which is not a given input", output.name, request.same_as);
  const auto id = static_cast<ir::TensorId>(input - program.tensors.begin());
  const auto rival = std::ranges::find(program.tensors, std::optional(id), &ir::Tensor::same_as);
  if (rival != program.tensors.end())
    refuse("{} and {} cannot both overwrite {}", rival->name, output.name, input->name);

  if (!request.order && !request.strides && output.type.sizes() == input->type.sizes()) {
    const DType own = output.type.dtype;
    output.type = input->type;
    output.type.dtype = own;
    output.type.offset = request.offset;
  }
  if (request.offset == 0) output.type.offset = input->type.offset;
  if (output.type != input->type) {
    refuse("{} is {}, so it cannot overwrite {}, which is {}", output.name, to_string(output.type), input->name,
           to_string(input->type));
  }
  output.same_as = id;
}

}  // namespace

void check_shape(std::string_view name, DType dtype, const Shape& shape) {
  if (std::ssize(shape) > kMaxRank)
    refuse("{} has {} dimensions, and the limit is rank {}", name, shape.size(), kMaxRank);
  long double bytes = size_of(dtype);
  bool is_dynamic = false;
  for (const ir::Index& size : shape) {
    if (size.range().high < 0) refuse("{} has the shape {}, but a size cannot be negative", name, spell(shape));
    bytes *= std::max<int64_t>(size.range().high, 1);
    is_dynamic = is_dynamic || !size.as_constant();
  }
  // Tiles and bricks reach past the end of a tensor, and their addresses must fit too.
  constexpr int kRoomToOvershoot = 64;
  if (is_dynamic && bytes * kRoomToOvershoot > kMaxBytes) throw ir::IndexOverflow();
  if (bytes > kMaxBytes) {
    refuse("{} is {}{}, which passes the limit of 2^62 bytes a tensor", name, name_of(dtype), spell(shape));
  }
}

void conform(ir::Program& program, ir::TensorId id, const TensorSpec& request) {
  ir::Tensor& tensor = program.tensors[id];
  if (tensor.type.is_dynamic()) {
    tensor.type = lay_out_dynamic(tensor, request, program);
    if (!request.same_as.empty()) share_memory(tensor, request, program);
    return;
  }
  const TensorType inferred = tensor.type;
  if (request.dtype.value_or(inferred.dtype) != inferred.dtype) {
    refuse("{} is given as {}, but {} makes it {}", tensor.name, name_of(*request.dtype), program.name,
           name_of(inferred.dtype));
  }
  if (request.shape.value_or(inferred.shape) != inferred.shape) {
    refuse("{} has the shape [{}], but {} gives it [{}]", tensor.name, fmt::join(*request.shape, ", "), program.name,
           fmt::join(inferred.shape, ", "));
  }
  tensor.type = ir::SizedType(lay_out(tensor.name, inferred.dtype, inferred.shape, request));
  if (!request.same_as.empty()) share_memory(tensor, request, program);
  if (tensor.role == ir::Role::output && overlaps_itself(tensor.type)) {
    refuse("the output {} has two elements at one address: its shape is [{}] and its strides are [{}]", tensor.name,
           fmt::join(tensor.type.shape, ", "), fmt::join(tensor.type.strides, ", "));
  }
}

}  // namespace kiln::language

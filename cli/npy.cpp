#include "cli/npy.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstring>
#include <numeric>
#include <utility>

#include "cli/refuse.h"

namespace kiln::cli {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";
/// NumPy's code for each `DType`, in order.
constexpr std::array<std::string_view, kDTypeNames.size()> kCodes = {"f2", "",   "f4", "f8", "i1", "u1", "i2",
                                                                     "u2", "i4", "u4", "i8", "u8", "b1"};

struct Header {
  std::string_view descr;
  bool fortran_order = false;
  std::vector<std::int64_t> shape;
};

/// Reads the Python dictionary that describes an array.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  Header parse() {
    Header header;
    bool has_shape = false;
    expect("{");
    while (!accept("}")) {
      const std::string_view key = string();
      expect(":");
      if (key == "descr") {
        if (accept("[")) refuse("it holds records; save one field as a plain array");
        header.descr = string();
      } else if (key == "fortran_order") {
        header.fortran_order = accept("True");
        if (!header.fortran_order) expect("False");
      } else if (key == "shape") {
        header.shape = sizes();
        has_shape = true;
      } else {
        refuse("its header has the unknown key '{}'", key);
      }
      accept(",");
    }
    if (header.descr.empty() || !has_shape) refuse("its header lacks the type or the shape");
    return header;
  }

 private:
  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(" \t\r\n")));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse("its header is damaged: expected {}", token);
  }

  std::string_view string() {
    const std::string_view quote = accept("\"") ? "\"" : (expect("'"), "'");
    const std::string_view text = rest_.substr(0, rest_.find(quote));
    rest_.remove_prefix(text.size());
    expect(quote);
    return text;
  }

  std::vector<std::int64_t> sizes() {
    std::vector<std::int64_t> shape;
    expect("(");
    while (!accept(")")) {
      std::int64_t size = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
      if (error != std::errc() || size < 0) refuse("its header is damaged: expected a size");
      if (shape.size() == kMaxRank) refuse("it has more than {} dimensions, which is the limit", kMaxRank);
      shape.push_back(size);
      rest_.remove_prefix(end - rest_.data());
      accept("L");  // as Python 2 wrote long integers
      accept(",");
    }
    return shape;
  }

  std::string_view rest_;
};

std::string_view take(std::string_view& file, std::size_t bytes) {
  if (file.size() < bytes) refuse("it ends within its header");
  const std::string_view taken = file.substr(0, bytes);
  file.remove_prefix(bytes);
  return taken;
}

Header take_header(std::string_view& file) {
  if (file.starts_with("PK")) refuse("it is a .npz archive; save the one array with numpy.save");
  if (!file.starts_with(kMagic)) refuse("it is not a .npy file");
  const int version = static_cast<unsigned char>(take(file, kMagic.size() + 2)[kMagic.size()]);
  if (version < 1 || version > 3) refuse("it has version {} of the .npy format; kiln reads 1 to 3", version);
  const std::string_view length_bytes = take(file, version == 1 ? 2 : 4);
  std::uint32_t length = 0;
  std::memcpy(&length, length_bytes.data(), length_bytes.size());
  return HeaderParser(take(file, length)).parse();
}

DType dtype_of(std::string_view descr) {
  const std::string_view code = descr.substr(std::min(descr.size(), descr.find_first_not_of("<>|=")));
  const auto* found = std::ranges::find(kCodes, code);
  if (code.empty() || found == kCodes.end()) {
    refuse("its elements have the type '{}'; kiln reads booleans, integers and reals up to 64 bits (save bf16 as f32)",
           descr);
  }
  return static_cast<DType>(found - kCodes.begin());
}

/// Comes before any allocation, so that a damaged shape costs nothing.
void require_size(const Header& header, DType dtype, std::size_t present) {
  std::int64_t bytes = size_of(dtype);
  for (const std::int64_t size : header.shape) {
    if (__builtin_mul_overflow(bytes, std::max<std::int64_t>(size, 1), &bytes)) refuse("its shape is too large");
  }
  if (std::ranges::contains(header.shape, 0)) bytes = 0;
  if (std::cmp_not_equal(bytes, present)) {
    refuse("it has {} bytes of data, but {}[{}] takes {}", present, name_of(dtype), fmt::join(header.shape, ", "),
           bytes);
  }
}

}  // namespace

HostTensor decode_npy(std::string_view file) {
  const Header header = take_header(file);
  const DType dtype = dtype_of(header.descr);
  require_size(header, dtype, file.size());

  std::vector<int> order(header.shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (header.fortran_order) std::ranges::reverse(order);
  HostTensor tensor(TensorType::dense(dtype, header.shape, order));
  const std::span<std::byte> data = tensor.storage().first(file.size());
  std::ranges::copy(std::as_bytes(std::span(file)), data.begin());
  if (header.descr.starts_with('>')) {
    for (std::size_t at = 0; at < data.size(); at += size_of(dtype))
      std::ranges::reverse(data.subspan(at, size_of(dtype)));
  }
  if (dtype == DType::boolean) {
    for (std::byte& flag : data) flag = std::byte{flag != std::byte{0}};
  }
  return tensor;
}

std::string encode_npy(const HostTensor& tensor) {
  constexpr std::size_t kDataAlignment = 64;
  const TensorType& type = tensor.type();
  if (type.dtype == DType::bf16)
    return encode_npy(HostTensor(TensorType::dense(DType::f32, type.shape), tensor.view()));

  std::string header = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                   size_of(type.dtype) == 1 ? '|' : '<', kCodes[static_cast<std::size_t>(type.dtype)],
                                   fmt::join(type.shape, ", "), type.shape.size() == 1 ? "," : "");
  const std::size_t unpadded = kMagic.size() + 4 + header.size() + 1;
  header.append((kDataAlignment - unpadded % kDataAlignment) % kDataAlignment, ' ').push_back('\n');

  std::string file(kMagic);
  file += {1, 0, static_cast<char>(header.size() & 0xff), static_cast<char>(header.size() >> 8)};
  file += header;
  file.append(reinterpret_cast<const char*>(tensor.storage().data()), type.elements() * size_of(type.dtype));
  return file;
}

}  // namespace kiln::cli

#include "cli/png.h"

#include <png.h>

#include <cstring>
#include <memory>

#include "cli/refuse.h"

namespace kiln::cli {
namespace {

/// Decodes with libpng's full interface: the simplified one would change the samples to suit a file's gamma.
class Reader {
 public:
  explicit Reader(std::string_view file) : rest_(file) {
    const auto fail = [](png_structp, png_const_charp message) { refuse("it is a damaged PNG file: {}", message); };
    png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, fail, [](png_structp, png_const_charp) {});
    info_ = png_create_info_struct(png_);
    png_set_read_fn(png_, &rest_, [](png_structp png, png_bytep to, std::size_t bytes) {
      auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
      if (rest.size() < bytes) png_error(png, "it ends too early");
      std::memcpy(to, rest.data(), bytes);
      rest.remove_prefix(bytes);
    });
  }
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  HostTensor read() {
    constexpr std::size_t kBestCompression = 1032;  // of deflate
    png_read_info(png_, info_);
    const std::int64_t height = png_get_image_height(png_, info_);
    if (png_get_rowbytes(png_, info_) * height > kBestCompression * rest_.size()) {
      png_error(png_, "it is too short for its picture");
    }
    png_set_expand(png_);
    png_set_scale_16(png_);
    png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);

    HostTensor image(
        TensorType::dense(DType::u8, {height, png_get_image_width(png_, info_), png_get_channels(png_, info_)}));
    std::vector<png_bytep> rows(height);
    for (std::int64_t row = 0; row < height; ++row) {
      rows[row] = reinterpret_cast<png_bytep>(&image.storage()[row * image.type().strides[0]]);
    }
    png_read_image(png_, rows.data());
    return image;
  }

 private:
  std::string_view rest_;
  png_structp png_ = nullptr;
  png_infop info_ = nullptr;
};

std::int64_t channels_of(const TensorType& type) { return type.shape.size() == 3 ? type.shape[2] : 1; }

}  // namespace

HostTensor decode_png(std::string_view file) {
  if (file.starts_with("\xff\xd8")) refuse("it is a JPEG file; convert it to PNG");
  if (!file.starts_with("\x89PNG")) refuse("it is not a PNG file");
  return Reader(file).read();
}

void require_image(const TensorType& type) {
  const bool fits = type.dtype == DType::u8 && (type.shape.size() == 2 || type.shape.size() == 3) &&
                    type.elements() > 0 && channels_of(type) <= 4 && type.shape[0] <= PNG_USER_HEIGHT_MAX &&
                    type.shape[1] <= PNG_USER_WIDTH_MAX;
  if (!fits) {
    refuse("a PNG file holds u8[H, W] or u8[H, W, C], with C from 1 to 4 and sides from 1 to {}, but this is {}[{}]",
           PNG_USER_WIDTH_MAX, name_of(type.dtype), fmt::join(type.shape, ", "));
  }
}

std::string encode_png(const HostTensor& image) {
  constexpr png_uint_32 kFormats[] = {PNG_FORMAT_GRAY, PNG_FORMAT_GA, PNG_FORMAT_RGB, PNG_FORMAT_RGBA};
  const TensorType& type = image.type();
  require_image(type);
  png_image header{.version = PNG_IMAGE_VERSION,
                   .width = static_cast<png_uint_32>(type.shape[1]),
                   .height = static_cast<png_uint_32>(type.shape[0]),
                   .format = kFormats[channels_of(type) - 1]};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(header);
  std::string file(size, '\0');
  if (png_image_write_to_memory(&header, file.data(), &size, 0, image.storage().data(), 0, nullptr) == 0) {
    throw Error(fmt::format("cannot encode a PNG file: {}", header.message));
  }
  file.resize(size);
  return file;
}

}  // namespace kiln::cli

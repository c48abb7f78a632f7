#pragma once

#include <vector>

#include "kiln/kernel.hpp"
#include "kiln/kiln.h"
#include "support/error.h"

// What the two halves of the C API share: that of the runtime, and that of the compiler.

struct kiln_device : kiln::Device {};
struct kiln_stream : kiln::Stream {};
struct kiln_buffer : kiln::Buffer {};
struct kiln_kernel : kiln::Kernel {
  explicit kiln_kernel(const Kernel& kernel);

  std::vector<kiln_tensor_info> tensors;  ///< Inputs, then outputs.
};

namespace kiln::c {

/// The status of the exception that is being handled, whose message becomes the thread's last.
kiln_status report_exception() noexcept;

template <class Work>
kiln_status guarded(const Work& work) noexcept {
  try {
    work();
    return KILN_OK;
  } catch (...) {
    return report_exception();
  }
}

template <class Pointee>
Pointee* non_null(Pointee* pointer, std::string_view name) {
  if (pointer == nullptr) refuse("{} is null", name);
  return pointer;
}

inline const Device& device_of(const kiln_device* device) { return *non_null(device, "the device"); }
inline const Stream& stream_of(const kiln_stream* stream) { return *non_null(stream, "the stream"); }

/// Stores what `make` gives, having first checked that there is a place for it.
template <class Result, class Make>
kiln_status produce(Result* result, const Make& make) noexcept {
  return guarded([&] {
    Result& place = *non_null(result, "the result");
    place = make();
  });
}

/// An enumerator of the C++ API from its namesake, which a C caller can give any value.
template <class Enum>
Enum enumerator(int value, Enum last, std::string_view name) {
  if (value < 0 || value > static_cast<int>(last)) refuse("{} is not a {}", value, name);
  return static_cast<Enum>(value);
}

/// The tensors of one call. They are kept in memory that the thread reuses, so it has one call at a time.
struct Call {
  Call(const kiln_tensor* c_inputs, std::size_t input_count, const kiln_tensor* c_outputs, std::size_t output_count);

  Tensors inputs;
  Tensors outputs;
};

/// It points into `name`.
kiln_tensor_info info_of(const std::string& name, const TensorType& type);

}  // namespace kiln::c

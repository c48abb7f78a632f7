#include "python/arrays.h"

#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

namespace nb = nanobind;

namespace kiln::python {

Lent::Lent(const nb::list& arrays, Access access) {
  views_.reserve(arrays.size());
  for (const nb::handle array : arrays) views_.push_back(view_of(array, access));
}

TensorView Lent::view_of(nb::handle array, Access access) {
  // A DLManagedTensor starts with its DLTensor.
  if (const auto* tensor =
          PyCapsule_CheckExact(array.ptr()) ? PyCapsule_GetPointer(array.ptr(), "dltensor") : nullptr) {
    return *static_cast<const nb::dlpack::dltensor*>(tensor);
  }
  if (array.is_none()) return {};
  if (nb::isinstance<nb::tuple>(array)) {
    using Sizes = std::vector<std::int64_t>;
    return {MemoryView(), parse_dtype(nb::cast<std::string_view>(array[0])), nb::cast<Sizes>(array[1]),
            nb::cast<Sizes>(array[2])};
  }
  if (access == Access::write && !nb::cast<bool>(array.attr("flags").attr("writeable")))
    throw UserError("`out` is read-only");
  auto& held = held_.emplace_back();
  if (!nb::try_cast(array, held, /*convert=*/false))
    throw UserError("kiln cannot take an array of this type or layout");
  return nb::dlpack::dltensor{.data = const_cast<void*>(held.data()),
                              .device = {held.device_type(), held.device_id()},
                              .ndim = static_cast<std::int32_t>(held.ndim()),
                              .dtype = held.dtype(),
                              .shape = const_cast<std::int64_t*>(held.shape_ptr()),
                              .strides = const_cast<std::int64_t*>(held.stride_ptr())};
}

}  // namespace kiln::python

#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <vector>

#include "kiln/tensor.hpp"

namespace kiln::python {

/// Views of what `kiln._arrays.lend` gives, valid while the list and this object live. An item is None, a NumPy array,
/// a DLPack capsule, which is read but not consumed, or a tuple (dtype, shape, strides) that has no memory.
class Lent {
 public:
  enum class Access : std::uint8_t { read, write };

  explicit Lent(const nanobind::list& arrays, Access access = Access::read);

  operator Tensors() const { return views_; }  // NOLINT(google-explicit-constructor)

 private:
  TensorView view_of(nanobind::handle array, Access access);

  std::vector<TensorView> views_;
  std::vector<nanobind::ndarray<nanobind::ro>> held_;
};

}  // namespace kiln::python

#pragma once

#include <nanobind/nanobind.h>

namespace kiln::python {

/// Adds `TorchCall`: the common call on PyTorch's tensors, in a fraction of the time that Python takes to prepare it.
void bind_torch_call(nanobind::module_& module);

}  // namespace kiln::python

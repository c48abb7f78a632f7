#pragma once

#include <nanobind/nanobind.h>

namespace kiln::python {

/// Adds `NumPyCall` and `TorchCall`: the common call on each library's arrays, in a fraction of the time that Python
/// takes to prepare it.
void bind_shortcuts(nanobind::module_& module);

}  // namespace kiln::python

// kiln._core: the C++ API as Python sees it. The package around it adds keyword arguments and allocates outputs.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "kiln/kiln.hpp"
#include "python/tuning.h"

namespace nb = nanobind;

namespace kiln::python {
namespace {

using Input = nb::ndarray<nb::ro>;
using Output = nb::ndarray<>;
using Inputs = std::vector<std::optional<Input>>;
using Outputs = std::vector<Output>;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

template <class Array>
TensorView view_of(const Array& array) {
  return nb::dlpack::dltensor{.data = const_cast<void*>(array.data()),
                              .device = {array.device_type(), array.device_id()},
                              .ndim = static_cast<std::int32_t>(array.ndim()),
                              .dtype = array.dtype(),
                              .shape = const_cast<std::int64_t*>(array.shape_ptr()),
                              .strides = const_cast<std::int64_t*>(array.stride_ptr())};
}

TensorView view_of(const std::optional<Input>& array) { return array ? view_of(*array) : TensorView(); }

template <class Array>
std::vector<TensorView> views_of(const std::vector<Array>& arrays) {
  std::vector<TensorView> views;
  views.reserve(arrays.size());
  for (const Array& array : arrays) views.push_back(view_of(array));
  return views;
}

Stream stream_of(const Device& device, std::optional<std::uintptr_t> native) {
  return native ? device.wrap_stream(reinterpret_cast<void*>(*native)) : device.stream();
}

void bind_specs(nb::module_& module) {
  nb::class_<Schedule>(module, "Schedule")
      .def(nb::init<std::string, Knobs>())
      .def_ro("template", &Schedule::template_name)
      .def_ro("knobs", &Schedule::knobs);
  nb::class_<Spec>(module, "Spec")
      .def_static("parse", [](std::string_view json) { return Spec::parse(json); })
      .def_static("load_list", &Spec::load_list)
      .def_rw("schedule", &Spec::schedule)
      .def_rw("group_schedules", &Spec::group_schedules)
      .def_rw("lock", &Spec::lock)
      .def("json", &Spec::json);
  nb::class_<Signature::Argument>(module, "Argument").def_ro("name", &Signature::Argument::name);
  nb::class_<Signature>(module, "Signature")
      .def_ro("name", &Signature::name)
      .def_ro("text", &Signature::text)
      .def_ro("description", &Signature::description)
      .def_ro("inputs", &Signature::inputs)
      .def_ro("outputs", &Signature::outputs);
  nb::class_<TensorInfo>(module, "TensorInfo")
      .def_ro("name", &TensorInfo::name)
      .def_prop_ro("dtype", [](const TensorInfo& tensor) { return name_of(tensor.type.dtype); })
      .def_prop_ro("shape", [](const TensorInfo& tensor) { return tensor.type.shape; })
      .def_prop_ro("strides", [](const TensorInfo& tensor) { return tensor.type.strides; });
  module.def("signature", &signature);
  module.def("library", &library);
}

void bind_devices(nb::module_& module) {
  nb::class_<Device>(module, "Device")
      .def_static("open", &Device::open)
      .def_static("best", &Device::best)
      .def_prop_ro("id", [](const Device& device) { return device.info().id; })
      .def_prop_ro("name", [](const Device& device) { return device.info().name; });
  module.def("devices", [] {
    std::vector<std::string> ids;
    for (const DeviceInfo& device : Device::list()) ids.push_back(device.id);
    return ids;
  });
}

void launch(const Kernel& kernel, std::optional<std::uintptr_t> stream, const Inputs& inputs, const Outputs& outputs,
            const std::optional<Output>& workspace) {
  kernel.launch(stream_of(kernel.device(), stream), views_of(inputs), views_of(outputs),
                workspace ? view_of(*workspace).origin() : MemoryView());
}

void bind_kernels(nb::module_& module) {
  nb::class_<Kernel>(module, "Kernel")
      .def_prop_ro("device", [](const Kernel& kernel) { return kernel.device(); })
      .def_prop_ro("outputs", [](const Kernel& kernel) { return kernel.outputs(); })
      .def_prop_ro("source", &Kernel::source)
      .def_prop_ro("workspace_bytes", &Kernel::workspace_bytes)
      .def("launch", &launch, nb::arg("stream").none(), nb::arg("inputs"), nb::arg("outputs"),
           nb::arg("workspace").none(), WithoutGil())
      .def(
          "run_from_host",
          [](const Kernel& kernel, const Inputs& inputs, const Outputs& outputs) {
            run_from_host(kernel, views_of(inputs), views_of(outputs));
          },
          WithoutGil())
      .def("time", &time_call, WithoutGil());
  module.def("compile", [](const Spec& spec, const Device& device) { return compile(spec, device); }, WithoutGil());
  module.def("candidate_schedules", &candidate_schedules, WithoutGil());
}

void bind_ops(nb::module_& module) {
  nb::class_<Op>(module, "Op")
      .def(nb::init<Spec>())
      .def("infer_outputs", [](const Op& op, const Inputs& inputs) { return op.infer_outputs(views_of(inputs)); })
      .def("specialize",
           [](const Op& op, const Device& device, const Inputs& inputs, const Outputs& outputs) {
             return op.specialize(device, views_of(inputs), views_of(outputs));
           })
      .def(
          "launch",
          [](const Op& op, const Device& device, std::optional<std::uintptr_t> stream, const Inputs& inputs,
             const Outputs& outputs) { op(stream_of(device, stream), views_of(inputs), views_of(outputs)); },
          nb::arg("device"), nb::arg("stream").none(), nb::arg("inputs"), nb::arg("outputs"), WithoutGil());
}

}  // namespace
}  // namespace kiln::python

NB_MODULE(_core, module) {
  const nb::exception<kiln::Error> error(module, "Error", PyExc_RuntimeError);
  const nb::exception<kiln::UserError> user_error(module, "UserError",
                                                  nb::make_tuple(error, nb::handle(PyExc_ValueError)));
  module.def("version", &kiln::version);
  kiln::python::bind_specs(module);
  kiln::python::bind_devices(module);
  kiln::python::bind_kernels(module);
  kiln::python::bind_ops(module);
  kiln::python::bind_tuning(module);
}

// kiln._core: the C++ API as Python sees it. The package around it adds keyword arguments and allocates outputs.

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "kiln/kiln.hpp"
#include "python/arrays.h"
#include "python/shortcuts.h"
#include "python/tuning.h"

namespace nb = nanobind;

namespace kiln::python {
namespace {

using WithoutGil = nb::call_guard<nb::gil_scoped_release>;
using NativeStream = std::optional<std::uintptr_t>;

/// Calls `work` with a stream and the views of the arrays, without the GIL. If the caller has no stream, it is kiln's
/// own, and the work is waited for.
void on_stream(const Device& device, NativeStream native, const nb::list& inputs, const nb::list& outputs,
               const auto& work) {
  const Lent read(inputs);
  const Lent written(outputs, Lent::Access::write);
  const nb::gil_scoped_release released;
  const Stream stream = native ? device.wrap_stream(reinterpret_cast<void*>(*native)) : device.stream();
  work(stream, read, written);
  if (!native) stream.synchronize();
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
      .def_static("open", &Device::open, WithoutGil())
      .def_static("best", &Device::best)
      .def_prop_ro("id", [](const Device& device) { return device.info().id; })
      .def_prop_ro("name", [](const Device& device) { return device.info().name; });
  module.def("devices", [] {
    std::vector<std::string> ids;
    for (const DeviceInfo& device : Device::list()) ids.push_back(device.id);
    return ids;
  });
}

void launch_kernel(const Kernel& kernel, NativeStream native, const nb::list& inputs,
                   const nb::list& outputs_and_workspace) {
  on_stream(kernel.device(), native, inputs, outputs_and_workspace,
            [&](const Stream& stream, Tensors read, Tensors written) {
              kernel.launch(stream, read, written.first(written.size() - 1), written.back().origin());
            });
}

void launch_from_host(const Kernel& kernel, const nb::list& inputs, const nb::list& outputs) {
  on_stream(kernel.device(), std::nullopt, inputs, outputs,
            [&](const Stream&, Tensors read, Tensors written) { run_from_host(kernel, read, written); });
}

void launch_op(const Op& op, const Device& device, NativeStream native, const nb::list& inputs,
               const nb::list& outputs) {
  on_stream(device, native, inputs, outputs, op);
}

void bind_kernels(nb::module_& module) {
  nb::class_<Kernel>(module, "Kernel")
      .def_prop_ro("device", [](const Kernel& kernel) { return kernel.device(); })
      .def("infer_outputs",
           [](const Kernel& kernel, const nb::list& inputs) { return kernel.infer_outputs(Lent(inputs)); })
      .def_prop_ro("source", &Kernel::source)
      .def("workspace_bytes",
           [](const Kernel& kernel, const nb::list& inputs, const nb::list& outputs) {
             return kernel.workspace_bytes(Lent(inputs), Lent(outputs));
           })
      .def("launch", &launch_kernel)
      .def("run_from_host", &launch_from_host)
      .def("time", &time_call, WithoutGil());
  module.def("compile", [](const Spec& spec, const Device& device) { return compile(spec, device); }, WithoutGil());
  module.def("candidate_schedules", &candidate_schedules, WithoutGil());
}

void bind_ops(nb::module_& module) {
  nb::class_<Op>(module, "Op")
      .def(nb::init<Spec>())
      .def_prop_ro("signature", &Op::signature)
      .def("infer_outputs", [](const Op& op, const nb::list& inputs) { return op.infer_outputs(Lent(inputs)); })
      .def("specialize", [](const Op& op, const Device& device, const nb::list& inputs,
                            const nb::list& outputs) { return op.specialize(device, Lent(inputs), Lent(outputs)); })
      .def("launch", &launch_op);
}

}  // namespace
}  // namespace kiln::python

NB_MODULE(_core, module) {
  nb::set_leak_warnings(false);  // PyTorch keeps its custom operators, and so their bindings, past the end.
  const nb::exception<kiln::Error> error(module, "Error", PyExc_RuntimeError);
  const nb::exception<kiln::UserError> user_error(module, "UserError",
                                                  nb::make_tuple(error, nb::handle(PyExc_ValueError)));
  module.def("version", &kiln::version);
  kiln::python::bind_specs(module);
  kiln::python::bind_devices(module);
  kiln::python::bind_kernels(module);
  kiln::python::bind_ops(module);
  kiln::python::bind_shortcuts(module);
  kiln::python::bind_tuning(module);
}

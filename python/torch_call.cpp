#include "python/torch_call.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <map>

#include "kiln/op.hpp"

namespace nb = nanobind;

namespace kiln::python {
namespace {

/// The start of DLPack's table of C functions for exchanging tensors, as of its version 1.2.
struct ExchangeApi {
  std::uint32_t major_version;
  std::uint32_t minor_version;
  const void* older;
  std::array<const void*, 3> owning_functions;
  int (*describe)(PyObject* tensor, nb::dlpack::dltensor* result);
};

class TorchCall {
 public:
  TorchCall(nb::handle torch, nb::dict dtypes)
      : tensor_type_(torch.attr("Tensor")),
        parameter_type_(torch.attr("nn").attr("Parameter")),
        is_grad_enabled_(torch.attr("is_grad_enabled")),
        increment_version_(torch.attr("_C").attr("_increment_version")),
        current_stream_(nb::getattr(torch.attr("_C"), "_cuda_getCurrentRawStream", nb::none())),
        dtypes_(std::move(dtypes)) {
    const nb::object table = nb::getattr(tensor_type_, "__dlpack_c_exchange_api__", nb::none());
    if (!nb::isinstance<nb::capsule>(table)) return;
    const auto* api = static_cast<const ExchangeApi*>(nb::borrow<nb::capsule>(table).data());
    if (api->major_version == 1) describe_ = api->describe;
  }

  /// The result, or None if the call needs more than this: autograd, other kinds of array, or several outputs.
  nb::object operator()(const Op& op, const nb::tuple& inputs, nb::object out) {
    if (describe_ == nullptr || inputs.empty() || inputs[0].is_none() || op.signature().outputs.size() != 1)
      return nb::none();
    std::vector<TensorView> views;
    views.reserve(inputs.size() + 1);
    for (const nb::handle input : inputs) {
      if (!input.is_none() && !is_plain(input)) return nb::none();
      views.push_back(input.is_none() ? TensorView() : view_of(input));
    }
    if (out.is_none()) {
      const TensorType type = op.infer_outputs(views).front().type;
      out = inputs[0].attr(new_empty_strided_)(type.shape, type.strides,
                                               nb::arg("dtype") = dtypes_[nb::cast(name_of(type.dtype))]);
    } else if (is_plain(out)) {
      increment_version_(nb::make_tuple(out));
    } else {
      return nb::none();
    }
    views.push_back(view_of(out));
    const Stream stream = stream_of(views.front().origin().device);
    {
      const nb::gil_scoped_release released;
      op(stream, Tensors(views).first(inputs.size()), Tensors(views).last(1));
    }
    return out;
  }

 private:
  bool is_plain(nb::handle tensor) const {
    return (tensor.type().is(tensor_type_) || tensor.type().is(parameter_type_)) &&
           !(nb::cast<bool>(tensor.attr(requires_grad_)) && nb::cast<bool>(is_grad_enabled_())) &&
           !nb::cast<bool>(tensor.attr(is_neg_)());
  }

  TensorView view_of(nb::handle tensor) const {
    nb::dlpack::dltensor described;
    if (describe_(tensor.ptr(), &described) != 0) nb::raise_python_error();
    return described;
  }

  /// PyTorch's current stream on a CUDA device, or the host's for -1.
  Stream stream_of(int index) {
    if (!devices_.contains(index))
      devices_.emplace(index, Device::open(index < 0 ? "cpu" : "cuda:" + std::to_string(index)));
    const Device& device = devices_.at(index);
    return index < 0 ? device.stream()
                     : device.wrap_stream(reinterpret_cast<void*>(nb::cast<std::uintptr_t>(current_stream_(index))));
  }

  static nb::object interned(const char* name) { return nb::steal(PyUnicode_InternFromString(name)); }

  nb::object tensor_type_;
  nb::object parameter_type_;
  nb::object is_grad_enabled_;
  nb::object increment_version_;
  nb::object current_stream_;
  nb::dict dtypes_;
  nb::object requires_grad_ = interned("requires_grad");
  nb::object is_neg_ = interned("is_neg");
  nb::object new_empty_strided_ = interned("new_empty_strided");
  decltype(ExchangeApi::describe) describe_ = nullptr;
  std::map<int, Device> devices_;  ///< Guarded by the GIL.
};

}  // namespace

void bind_torch_call(nb::module_& module) {
  nb::class_<TorchCall>(module, "TorchCall")
      .def(nb::init<nb::handle, nb::dict>())
      .def("call", &TorchCall::operator(), nb::arg(), nb::arg(), nb::arg().none());
}

}  // namespace kiln::python

#include "python/shortcuts.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "kiln/op.hpp"

namespace nb = nanobind;

namespace kiln::python {
namespace {

/// The arrays that `out` names, or new ones if it is None.
template <class Library, class Program>
nb::tuple outputs_of(Library& library, const Program& program, nb::handle like, Tensors inputs, nb::handle out) {
  if (nb::isinstance<nb::tuple>(out)) return nb::borrow<nb::tuple>(out);
  if (!out.is_none()) return nb::make_tuple(out);
  nb::list made;
  for (const TensorInfo& output : program.infer_outputs(inputs)) made.append(library.empty(like, output.type));
  return nb::tuple(made);
}

template <class Library>
void launch(Library& /*library*/, const Op& op, nb::handle /*like*/, const Stream& stream, Tensors inputs,
            Tensors outputs) {
  const nb::gil_scoped_release released;
  op(stream, inputs, outputs);
}

template <class Library>
void launch(Library& library, const Kernel& kernel, nb::handle like, const Stream& stream, Tensors inputs,
            Tensors outputs) {
  const std::int64_t bytes = kernel.workspace_bytes(inputs, outputs);
  const nb::object array = bytes > 0 ? library.empty(like, TensorType::dense(DType::u8, {bytes})) : nb::none();
  const MemoryView workspace = bytes > 0 ? library.view_of(array).value().origin() : MemoryView();
  const nb::gil_scoped_release released;
  kernel.launch(stream, inputs, outputs, workspace);
}

bool runs_on(const Op& /*op*/, const Device& /*device*/) { return true; }
bool runs_on(const Kernel& kernel, const Device& device) { return kernel.device() == device; }

/// Calls an `Op` or a `Kernel`, and gives the result. It is None if the call needs more than this: there is an array
/// that `library` gives no view of, or that must first be copied to the device.
template <class Library, class Program>
nb::object call(Library& library, const Program& program, const nb::tuple& inputs, nb::handle out) {
  if (inputs.empty() || inputs[0].is_none()) return nb::none();
  std::vector<TensorView> views;
  views.reserve(inputs.size() + 1);
  const auto add_view = [&](nb::handle array) {
    const std::optional<TensorView> view = library.view_of(array);
    if (view) views.push_back(*view);
    return view.has_value();
  };
  for (const nb::handle input : inputs) {
    if (input.is_none()) {
      views.emplace_back();
    } else if (!add_view(input)) {
      return nb::none();
    }
  }
  const Stream stream = library.stream_of(views.front());
  if (!runs_on(program, stream.device())) return nb::none();
  const nb::tuple outputs = outputs_of(library, program, inputs[0], views, out);
  if (outputs.empty()) return nb::none();
  for (const nb::handle output : outputs) {
    if (!add_view(output) || !(out.is_none() || library.overwrite(output))) return nb::none();
  }
  launch(library, program, inputs[0], stream, Tensors(views).first(inputs.size()), Tensors(views).last(outputs.size()));
  return outputs.size() == 1 ? nb::object(outputs[0]) : nb::object(outputs);
}

/// The start of a NumPy array, which is part of NumPy's ABI. DLPack would take as long as all the rest of a call.
struct ArrayObject {
  static constexpr int kAligned = 0x100;
  static constexpr int kWritable = 0x400;

  PyObject head;
  void* data;
  int rank;
  const std::int64_t* shape;
  const std::int64_t* byte_strides;
  PyObject* base;
  PyObject* dtype;
  int flags;
};

class NumPyCall {
 public:
  NumPyCall(nb::handle numpy, const nb::dict& dtypes)
      : array_type_(numpy.attr("ndarray")), empty_(numpy.attr("empty")) {
    for (const auto& [name, dtype] : dtypes)
      dtypes_.emplace(parse_dtype(nb::cast<std::string_view>(name)), nb::borrow(dtype));
  }

  std::optional<TensorView> view_of(nb::handle object) const {
    const ArrayObject* array = as_array(object, ArrayObject::kAligned);
    if (array == nullptr || std::cmp_greater(array->rank, kMaxRank)) return std::nullopt;
    const auto dtype = std::ranges::find(dtypes_, array->dtype, [](const auto& entry) { return entry.second.ptr(); });
    if (dtype == dtypes_.end()) return std::nullopt;
    const auto rank = static_cast<std::size_t>(array->rank);
    std::array<std::int64_t, kMaxRank> strides;
    for (std::size_t d = 0; d < rank; ++d) strides[d] = array->byte_strides[d] / size_of(dtype->first);
    return TensorView(array->data, dtype->first, {array->shape, rank}, {strides.data(), rank});
  }

  /// None for a type that NumPy lacks.
  nb::object empty(nb::handle /*like*/, const TensorType& type) const {
    const auto dtype = dtypes_.find(type.dtype);
    if (dtype == dtypes_.end()) return nb::none();
    if (std::ranges::is_sorted(type.strides, std::greater())) return empty_(type.shape, dtype->second);  // The quicker.
    std::vector<std::int64_t> byte_strides = type.strides;
    for (std::int64_t& stride : byte_strides) stride *= size_of(type.dtype);
    return array_type_(type.shape, dtype->second, /*buffer=*/nb::none(), /*offset=*/0, byte_strides);
  }

  bool overwrite(nb::handle object) const { return as_array(object, ArrayObject::kWritable) != nullptr; }

  Stream stream_of(const TensorView& /*first*/) {
    if (!stream_) stream_ = Device::open("cpu").stream();
    return *stream_;
  }

 private:
  /// Null unless it is an array, of no subclass, that has the flag.
  const ArrayObject* as_array(nb::handle object, int flag) const {
    const auto* array = reinterpret_cast<const ArrayObject*>(object.ptr());
    return object.type().is(array_type_) && (array->flags & flag) != 0 ? array : nullptr;
  }

  nb::object array_type_;
  nb::object empty_;
  std::map<DType, nb::object> dtypes_;
  std::optional<Stream> stream_;  ///< Guarded by the GIL. Importing kiln opens no device.
};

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

  std::optional<TensorView> view_of(nb::handle tensor) const {
    if (describe_ == nullptr || !is_plain(tensor)) return std::nullopt;
    nb::dlpack::dltensor described;
    if (describe_(tensor.ptr(), &described) != 0) nb::raise_python_error();
    return described;
  }

  nb::object empty(nb::handle like, const TensorType& type) const {
    return like.attr(new_empty_strided_)(type.shape, type.strides,
                                         nb::arg("dtype") = dtypes_[nb::cast(name_of(type.dtype))]);
  }

  bool overwrite(nb::handle tensor) const {
    increment_version_(nb::make_tuple(tensor));
    return true;
  }

  /// PyTorch's current stream on a CUDA device, or the host's.
  Stream stream_of(const TensorView& first) {
    const int index = first.origin().device;
    if (!devices_.contains(index))
      devices_.emplace(index, Device::open(index < 0 ? "cpu" : "cuda:" + std::to_string(index)));
    const Device& device = devices_.at(index);
    return index < 0 ? device.stream()
                     : device.wrap_stream(reinterpret_cast<void*>(nb::cast<std::uintptr_t>(current_stream_(index))));
  }

 private:
  /// Whether it has no part in autograd, and is its memory and no more.
  bool is_plain(nb::handle tensor) const {
    return (tensor.type().is(tensor_type_) || tensor.type().is(parameter_type_)) &&
           !(nb::cast<bool>(tensor.attr(requires_grad_)) && nb::cast<bool>(is_grad_enabled_())) &&
           !nb::cast<bool>(tensor.attr(is_neg_)());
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

template <class Library>
void bind_shortcut(nb::module_& module, const char* name) {
  nb::class_<Library>(module, name)
      .def(nb::init<nb::handle, nb::dict>())
      .def("call", &call<Library, Op>, nb::arg(), nb::arg(), nb::arg().none())
      .def("call", &call<Library, Kernel>, nb::arg(), nb::arg(), nb::arg().none());
}

}  // namespace

void bind_shortcuts(nb::module_& module) {
  bind_shortcut<NumPyCall>(module, "NumPyCall");
  bind_shortcut<TorchCall>(module, "TorchCall");
}

}  // namespace kiln::python

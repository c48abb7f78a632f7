#include "runtime/sized_plan.h"

#include <algorithm>

#include "runtime/views.h"
#include "support/error.h"
#include "support/names.h"

namespace kiln::runtime {
namespace {

void check_count(Tensors views, const std::vector<TensorInfo>& expected, std::string_view role) {
  const auto given = std::ranges::count_if(views, &TensorView::present);
  if (given == std::ssize(expected)) return;
  std::string names;
  for (const TensorInfo& tensor : expected) names += (names.empty() ? "" : ", ") + tensor.name;
  refuse("the kernel takes {} ({}) {}, but was given {}", expected.size(), names, role, given);
}

/// Absent views are not counted.
const TensorView* find_view(Tensors inputs, Tensors outputs, int tensor) {
  for (const Tensors views : {inputs, outputs}) {
    for (const TensorView& view : views) {
      if (view.present() && tensor-- == 0) return &view;
    }
  }
  return nullptr;
}

}  // namespace

SizedPlan::SizedPlan(const Plan& plan, Tensors inputs, Tensors outputs) : plan_(plan) {
  check_count(inputs, plan.inputs, "inputs");
  for (std::size_t i = 0; const Sizing::Size& size : plan.sizing.sizes) {
    const TensorView* view = find_view(inputs, outputs, size.tensor);
    const TensorInfo& source = typical(size.tensor);
    if (view == nullptr) refuse("the size {} is taken from the output {}, which is not given", size.name, source.name);
    if (view->rank() != source.type.shape.size())
      refuse("{} has {}, but the kernel was compiled for {}", source.name, counted(view->rank(), "dimension"),
             source.type.shape.size());
    const std::int64_t value = sizes_.at(i++) = view->shape()[size.dimension];
    if (value > size.limit)
      refuse("the size {} of {} is {}, and this kernel's limit is {}", size.name, source.name, value, size.limit);
  }
  for (const auto& [slack, message] : plan.sizing.requirements) {
    if (slack(sizes_) < 0) refuse("{} cannot run{}: {}", plan.name, at_sizes(), message);
  }
}

const TensorInfo& SizedPlan::typical(std::size_t tensor) const {
  return tensor < plan_.inputs.size() ? plan_.inputs[tensor] : plan_.outputs.at(tensor - plan_.inputs.size());
}

TensorInfo SizedPlan::info(std::size_t tensor) const {
  TensorInfo result = typical(tensor);
  for (std::size_t d = 0; d < result.type.shape.size() && !plan_.sizing.sizes.empty(); ++d) {
    result.type.shape[d] = plan_.sizing.tensors[tensor].shape[d](sizes_);
    result.type.strides[d] = plan_.sizing.tensors[tensor].strides[d](sizes_);
  }
  return result;
}

void SizedPlan::check(Tensors inputs, Tensors outputs) const {
  check_count(outputs, plan_.outputs, "outputs");
  std::size_t tensor = 0;
  for (const Tensors views : {inputs, outputs}) {
    for (const TensorView& view : views) {
      if (!view.present() || fits(view, tensor++)) continue;
      const TensorInfo wanted = info(tensor - 1);
      refuse("{} is {}, but the kernel was compiled for {}{}", wanted.name, to_string(view.type()),
             to_string(wanted.type), at_sizes());
    }
  }
}

bool SizedPlan::fits(const TensorView& view, std::size_t tensor) const {
  const TensorType& type = typical(tensor).type;
  if (view.dtype() != type.dtype || view.rank() != type.shape.size()) return false;
  const Sizing::Tensor* dynamic = plan_.sizing.sizes.empty() ? nullptr : &plan_.sizing.tensors[tensor];
  const int bytes = size_of(type.dtype);
  bool lies_alike = (type.offset - misalignment(view.origin()) / bytes) % (kAlignment / bytes) == 0;
  bool is_empty = false;
  for (std::size_t d = 0; d < view.rank(); ++d) {
    const std::int64_t size = dynamic != nullptr ? dynamic->shape[d](sizes_) : type.shape[d];
    const std::int64_t stride = dynamic != nullptr ? dynamic->strides[d](sizes_) : type.strides[d];
    if (view.shape()[d] != size) return false;
    lies_alike = lies_alike && (view.strides()[d] == stride || size == 1);
    is_empty = is_empty || size == 0;
  }
  return lies_alike || is_empty;
}

std::string SizedPlan::at_sizes() const {
  std::string text;
  for (std::size_t i = 0; i < plan_.sizing.sizes.size(); ++i)
    text += fmt::format("{} {} = {}", i == 0 ? " at" : ",", plan_.sizing.sizes[i].name, sizes_[i]);
  return text;
}

}  // namespace kiln::runtime

#include "kiln/spec.hpp"

#include "support/error.h"
#include "support/names.h"

namespace kiln {

Param::Param(double value) : source_(fmt::format("{}", value)) {
  if (source_.find_first_of(".en") == std::string::npos) source_ += ".0";
}

TensorSpec TensorSpec::of(const TensorType& type) {
  TensorSpec tensor{.dtype = type.dtype, .shape = type.shape, .offset = type.offset};
  if (type.strides != TensorType::dense(type.dtype, type.shape).strides) tensor.strides = type.strides;
  return tensor;
}

TensorSpec TensorSpec::parse(std::string_view text) {
  const std::size_t bracket = text.find('[');
  TensorSpec tensor{.dtype = parse_dtype(text.substr(0, bracket))};
  if (bracket == std::string_view::npos) return tensor;
  tensor.shape.emplace();
  std::string_view rest = text.substr(bracket + 1);
  while (rest != "]") {
    const std::size_t end = rest.find_first_of(",]");
    const std::optional<std::int64_t> size = parse_integer(rest.substr(0, end));
    if (!size || end == std::string_view::npos) refuse("'{}' is not a tensor's type, such as f32[8,3,64,64]", text);
    tensor.shape->push_back(*size);
    rest.remove_prefix(rest[end] == ',' ? end + 1 : end);
  }
  return tensor;
}

Spec Spec::load(const std::string& path) {
  std::vector<Spec> specs = load_list(path);
  if (specs.size() != 1) refuse("{} holds {} specs, and only one is wanted here", path, specs.size());
  return std::move(specs.front());
}

void Spec::set_knob(const std::string& knob, const std::string& value) {
  if (knob == "template") {
    schedule.template_name = value;
    for (Schedule& own : group_schedules) own.template_name.clear();
    return;
  }
  const std::optional<std::int64_t> number = parse_integer(value);
  if (!number) refuse("the knob {} takes an integer, not '{}'", knob, value);
  schedule.knobs[knob] = *number;
  for (Schedule& own : group_schedules) own.knobs.erase(knob);
}

}  // namespace kiln

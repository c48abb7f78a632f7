#include "tests/random/writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>

namespace kiln::random {
namespace {

using enum DType;

/// Words that mean something in C, OpenCL C or PTX, or that generated code may want for itself.
constexpr std::array kAwkwardNames = {"kernel",   "float",   "half",    "global", "main",   "local", "int",    "float4",
                                      "constant", "private", "barrier", "char",   "thread", "group", "lane",   "step",
                                      "select",   "void",    "return",  "for",    "size_t", "NAN",   "M_PI",   "item",
                                      "dot",      "fma",     "union",   "uint",   "vload4", "asm",   "struct", "static",
                                      "inline",   "_",       "__x",     "v0",     "exp2"};

template <class Items, class Text>
std::string listed(const Items& items, const Text& text) {
  std::string all;
  for (const auto& item : items) all += (all.empty() ? "" : ", ") + text(item);
  return all;
}

int64_t elements(const Tensor& tensor) { return std::ranges::fold_left(tensor.shape, int64_t{1}, std::multiplies()); }

}  // namespace

Axes operator+(Axes a, const Axes& b) {
  a.append_range(b);
  return a;
}

std::vector<int64_t> shape_of(const Axes& axes) {
  std::vector<int64_t> shape(axes.size());
  std::ranges::transform(axes, shape.begin(), &Axis::extent);
  return shape;
}

int64_t points(const Axes& axes) {
  int64_t count = 1;
  for (const Axis& axis : axes) count *= std::max<int64_t>(axis.extent, 1);
  return count;
}

std::string declared(const Axes& axes) {
  return listed(axes, [](const Axis& axis) { return fmt::format("{} < {}", axis.text, axis.extent); });
}

Writer::Writer(Choices& source)
    : choices(source),
      budget_(choices.among<int64_t>({300, 3000, 3000, 20000, 20000, 20000, 100000, 400000})),
      usual_type_(choices.among({f32, f32, f32, f16, f16, bf16, f64, i32})),
      special_(choices.among({Special::none, Special::none, Special::nan, Special::infinity})),
      plain_layouts_(!choices.one_in(2)),
      awkward_names_(choices.one_in(10)) {}

int64_t Writer::size(int64_t limit) {
  if (choices.one_in(150)) return 0;
  std::vector<int64_t> sizes = {1,  2,  3,  4,  5,  6,   7,   8,   12,  13,  16,   17,   24,   31,    32,
                                33, 48, 64, 67, 96, 127, 128, 200, 256, 257, 1000, 1024, 4099, 20011, 65536};
  std::erase_if(sizes, [&](int64_t each) { return each > std::max<int64_t>(limit, 1); });
  const int64_t first = choices.among(sizes);
  return choices.one_in(2) ? std::max(first, choices.among(sizes)) : first;
}

std::string Writer::fresh_name(std::string_view stem) {
  const int number = names_++;
  return awkward_names_ && number < std::ssize(kAwkwardNames) ? kAwkwardNames[number]
                                                              : fmt::format("{}{}", stem, number);
}

Axis Writer::index(int64_t extent) { return {fresh_name("k"), extent}; }

Axes Writer::indices_of(const Tensor& tensor) {
  Axes axes;
  for (const int64_t extent : tensor.shape) axes.push_back(index(extent));
  return axes;
}

Tensor Writer::subject(int least_rank) {
  std::vector<Tensor> fitting;
  for (auto tensor = tensors_.rbegin(); tensor != tensors_.rend(); ++tensor) {
    const bool has_room = std::ssize(tensor->shape) >= least_rank && elements(*tensor) <= 2 * budget_;
    if (has_room) fitting.push_back(*tensor);
  }
  if (!fitting.empty() && !choices.one_in(8)) return choices.one_in(3) ? choices.among(fitting) : fitting.front();
  std::vector<int64_t> shape(std::max<int64_t>(least_rank, choices.among({1, 2, 2, 2, 3, 3, 4, 4, 5, 0})));
  int64_t room = budget_ / choices.among({1, 8});
  for (std::size_t d = 0; d < shape.size(); ++d) {
    shape[d] = size(room >> (2 * (shape.size() - d - 1)));
    room /= std::max<int64_t>(shape[d], 1);
  }
  return new_input(choices.shuffled(shape));
}

Tensor Writer::new_input(const std::vector<int64_t>& shape, Special most) {
  const DType type = choices.one_in(6)
                         ? choices.among({f32, f16, bf16, f64, i8, u8, i16, u16, i32, u32, i64, u64, boolean})
                         : usual_type_;
  const double bound = type == boolean ? 1 : choices.among({3, 3, 120});
  const Special special = is_real(type) ? std::min(special_, most) : Special::none;
  return tensors_.emplace_back(Tensor{fresh_name("x"), shape, {.bound = bound, .special = special}, type, true});
}

Value Writer::read(const Tensor& tensor, const Axes& subscripts) {
  std::ranges::find(tensors_, tensor.name, &Tensor::name)->is_read = true;
  const std::string text = tensor.name + "[" + listed(subscripts, [](const Axis& axis) { return axis.text; }) + "]";
  const DType type = tensor.dtype.value_or(f32);
  const Value value = tensor.is_input || !tensor.dtype ? tensor.value : stored(type, tensor.value);
  return value.written(type == u32 || type == u64 || type == boolean ? "i32(" + text + ")" : text);
}

Value Writer::operand(const Axes& subscripts, Special most) {
  const Axes ordered = choices.one_in(2) ? choices.shuffled(subscripts) : subscripts;
  return read(new_input(shape_of(ordered), most), ordered);
}

std::string Writer::subscript(int64_t size, const Axes& scope, std::vector<std::string>& guards) {
  Axes same = scope;
  std::erase_if(same, [&](const Axis& axis) { return axis.extent != size; });
  if (!same.empty() && !choices.one_in(5)) return choices.among(same).text;
  if (scope.empty()) return std::to_string(choices.below(size));
  const Axis axis = choices.among(scope);
  const int64_t step = choices.among({1, 1, 2, 3, -1});
  const int64_t shift = choices.between(0, 4) - (step > 0 ? 2 : -size + 2);
  std::string linear = fmt::format("{} * {} + {}", step, axis.text, shift);
  if (choices.one_in(4)) linear += " + " + choices.among(scope).text;
  if (choices.one_in(4)) linear = fmt::format("({}) // {}", linear, choices.between(2, 4));
  if (choices.one_in(5)) linear = "i64(" + operand({axis}).text + ") + " + std::to_string(size / 2);
  switch (choices.below(4)) {
    case 0:
      return fmt::format("clamp({}, 0, {})", linear, size - 1);
    case 1:
      return fmt::format("({}) % {}", linear, size);
    case 2:
      guards.push_back(fmt::format("0 <= {} < {}", linear, size));
      return linear;
    default:
      return std::to_string(choices.below(size));
  }
}

Value Writer::fitted_read(const Tensor& tensor, const Axes& scope) {
  std::vector<std::string> guards;
  Axes subscripts;
  for (const int64_t size : tensor.shape) subscripts.push_back({subscript(size, scope, guards), size});
  const Value value = read(tensor, subscripts);
  return guards.empty() ? value : choice(fmt::to_string(fmt::join(guards, " and ")), value, {"0"});
}

Value Writer::leaf(const Axes& scope) {
  const int64_t kind = choices.below(8);
  if (kind == 0) return choices.among<Value>({{"1", 1}, {"2.0", 2}, {"0.25", 1, 0.25}, {"(-3)", 3}});
  if (kind == 1 && !scope.empty()) return {"(" + choices.among(scope).text + " % 5)", 4};
  if (kind >= 5 && !tensors_.empty()) {
    const Tensor tensor = choices.among(tensors_);
    if (elements(tensor) > 0) return fitted_read(tensor, scope);
  }
  Axes some;
  const bool all = choices.one_in(2);
  for (const Axis& axis : scope) {
    if ((all || choices.one_in(2)) && points(some) * axis.extent <= budget_) some.push_back(axis);
  }
  return operand(some);
}

std::string Writer::condition(const Axes& scope) {
  const int64_t kind = scope.empty() ? 3 : choices.below(6);
  if (kind == 3) {
    const Value data = leaf(scope);
    return data.exact() ? data.text + choices.among({" > 0", " != 1", " <= -1"}) : "true";
  }
  if (kind == 5) {
    const std::string first = condition(scope);
    const char* form = choices.among({"({} and {})", "({} or {})", "({} and not {})"});
    return fmt::format(fmt::runtime(form), first, condition(scope));
  }
  const Axis a = choices.among(scope);
  const Axis b = choices.among(scope);
  const int64_t number = choices.below(a.extent + 1);
  const std::array forms = {"{0} < {2}", "{0} + 1 >= {1}", "({0} + {1}) % 3 != 1", "", "{0} == 2 * {1} + {2} % 3"};
  return fmt::format(fmt::runtime(forms[kind]), a.text, b.text, number);
}

Value Writer::expression(const Axes& scope, int64_t depth) {
  const int64_t kind = depth == 0 ? 0 : choices.below(12);
  if (kind < 4) return leaf(scope);
  if (kind == 11 && points(scope) * 2 <= budget_) {
    const Axes own = {index(size(std::min<int64_t>(budget_ / points(scope), 40)))};
    const Head head{declared(own), static_cast<double>(own[0].extent), true, own[0].extent == 0};
    const Value term = expression(scope + own, depth - 1);
    return reduced(choices, head, term);
  }
  const Value a = expression(scope, depth - 1);
  if (kind < 6) return unary(choices, a);
  const Value b = expression(scope, depth - 1);
  return kind < 8 ? choice(condition(scope), a, b) : binary(choices, a, b);
}

Value Writer::decorated(Value core, const Axes& scope) {
  for (int64_t layers = choices.among({0, 0, 1, 1, 2, 3}); layers > 0; --layers) {
    const int64_t kind = choices.below(6);
    const Value other = kind < 2 ? Value() : expression(scope, choices.below(3));
    core = kind < 2   ? unary(choices, core)
           : kind < 5 ? binary(choices, core, other)
                      : choice(condition(scope), core, other);
  }
  return core;
}

Tensor Writer::define(const Axes& indices, const Value& value) {
  Tensor tensor{fresh_name("t"), shape_of(indices), value};
  if (choices.one_in(4)) tensor.dtype = output_type(choices, value);
  if (tensor.dtype && is_integer(*tensor.dtype)) tensor.value = bounded(value);
  const std::string text = tensor.dtype == boolean ? value.text + " > 0" : tensor.value.text;
  body_ += fmt::format("  {}[{}] = {}\n", tensor.name, declared(indices), text);
  return tensors_.emplace_back(tensor);
}

void Writer::call(const std::string& callee, const Tensor& argument, const Value& value) {
  read(argument, {});
  tensors_.push_back({fresh_name("t"), argument.shape, value});
  body_ += fmt::format("  {} = {}({})\n", tensors_.back().name, callee, argument.name);
}

TensorSpec Writer::layout(const Tensor& tensor) {
  TensorSpec spec{.dtype = tensor.dtype, .shape = tensor.shape};
  if (plain_layouts_ || !choices.one_in(2)) return spec;
  std::vector<int> order(tensor.shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (choices.one_in(2)) order = choices.shuffled(order);
  std::vector<int64_t> strides(order.size());
  int64_t stride = choices.among({1, 1, 1, 1, 2, 3});
  for (auto d = order.rbegin(); d != order.rend(); ++d) {
    strides[*d] = stride * choices.among({1, 1, 1, 1, 1, 1, -1, tensor.is_input ? 0 : 1});
    stride *= std::max<int64_t>(tensor.shape[*d], 1);
    stride += choices.among({0, 0, 0, 1, 8});
  }
  spec.strides = strides;
  spec.offset = choices.among({0, 0, 1, 3}) % (kAlignment / size_of(*tensor.dtype));
  return spec;
}

Case Writer::finish() && {
  Case result;
  std::array<std::vector<std::string>, 2> declarations;
  std::vector<Tensor> overwritable;
  const auto last = std::ranges::find(tensors_.rbegin(), tensors_.rend(), false, &Tensor::is_input);
  for (Tensor& tensor : tensors_) {
    if (!tensor.dtype && tensor.is_read && tensor.name != last->name) continue;
    if (!tensor.dtype) tensor.dtype = output_type(choices, {.bound = tensor.value.bound, .error = 1});
    TensorSpec spec = layout(tensor);
    const auto twin = std::ranges::find_if(overwritable, [&](const Tensor& input) {
      return !tensor.is_input && input.shape == tensor.shape && input.dtype == tensor.dtype;
    });
    if (twin != overwritable.end() && choices.one_in(2)) {
      spec = result.spec.tensors[twin->name];
      spec.same_as = twin->name;
      overwritable.erase(twin);
    }
    if (tensor.is_input && (!spec.strides || !std::ranges::contains(*spec.strides, 0))) overwritable.push_back(tensor);
    result.spec.tensors[tensor.name] = spec;
    result.values[tensor.name] = tensor.value;
    declarations[tensor.is_input ? 0 : 1].push_back(
        fmt::format("{}: {}[{}]", tensor.name, name_of(*tensor.dtype), fmt::join(tensor.shape, ", ")));
  }
  result.spec.source = fmt::format("{}def {}({}) -> ({}) {{\n{}}}\n", kPrelude, awkward_names_ ? "main" : "f",
                                   fmt::join(declarations[0], ", "), fmt::join(declarations[1], ", "), body_);
  return result;
}

}  // namespace kiln::random

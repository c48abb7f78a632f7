// The kinds of statement in a random program. Each has the structure that one template or one rule of fusion looks for.

#include <fmt/format.h>

#include <utility>

#include "tests/random/writer.h"

namespace kiln::random {
namespace {

Axes sometimes_shuffled(Writer& writer, const Axes& axes) {
  return writer.choices.one_in(3) ? writer.choices.shuffled(axes) : axes;
}

void define_decorated(Writer& writer, const Axes& indices, const Value& core) {
  const Value value = writer.decorated(core, indices);
  writer.define(sometimes_shuffled(writer, indices), value);
}

struct Partition {
  Axes kept;
  Axes reduced;
};

/// At least one axis is reduced, and most often it is the last.
Partition partition(Writer& writer, const Axes& axes) {
  Partition parts;
  for (const Axis& axis : axes) (writer.choices.one_in(3) ? parts.reduced : parts.kept).push_back(axis);
  if (parts.reduced.empty()) {
    parts.reduced = {parts.kept.back()};
    parts.kept.pop_back();
  }
  return parts;
}

Head head_of(Writer& writer, const Partition& parts) {
  const bool is_empty = std::ranges::contains(parts.reduced, 0, &Axis::extent);
  Head head{declared(parts.reduced), static_cast<double>(points(parts.reduced)), parts.reduced.size() == 1, is_empty};
  if (writer.choices.one_in(5)) {
    head.text += " where " + writer.condition(parts.kept + parts.reduced);
    head.may_be_empty = true;
  }
  return head;
}

/// A view of the subject: axes are reversed, sliced, split in two or merged.
void write_map(Writer& writer) {
  Choices& choices = writer.choices;
  const Tensor x = writer.subject(0);
  Axes indices;
  Axes subscripts;
  for (std::size_t d = 0; d < x.shape.size(); ++d) {
    const int64_t size = x.shape[d];
    const int64_t kind = size == 0 || !choices.one_in(3) ? -1 : choices.below(4);
    const int64_t factor = kind < 1 ? 1 : choices.between(2, 4);
    const auto add = [&](int64_t extent) { return indices.emplace_back(writer.index(extent)).text; };
    if (kind == 0) {
      subscripts.push_back({fmt::format("{} - {}", size - 1, add(size))});
    } else if (kind == 1) {
      subscripts.push_back(
          {fmt::format("{} * {} + {}", factor - 1, add((size - 1) / factor + 1), (size - 1) % factor)});
    } else if (kind == 2 && size % factor == 0 && indices.size() < 5) {
      const std::string high = add(size / factor);
      subscripts.push_back({fmt::format("{} * {} + {}", high, factor, add(factor))});
    } else if (kind == 3 && d + 1 < x.shape.size() && x.shape[d + 1] > 0) {
      const std::string merged = add(size * x.shape[++d]);
      for (const char* op : {"//", "%"}) subscripts.push_back({fmt::format("{} {} {}", merged, op, x.shape[d])});
    } else {
      subscripts.push_back({add(size)});
    }
  }
  if (indices.size() < 5 && choices.one_in(6))
    indices.push_back(writer.index(writer.size(writer.budget() / points(indices))));
  define_decorated(writer, indices, writer.read(x, subscripts));
}

void write_reduction(Writer& writer) {
  const Tensor x = writer.subject(1);
  const Axes axes = writer.indices_of(x);
  const Partition parts = partition(writer, axes);
  const Head head = head_of(writer, parts);
  const Value term = writer.decorated(writer.read(x, axes), axes);
  Value result = reduced(writer.choices, head, term);
  if (writer.choices.one_in(4)) {
    const Value second = reduced(writer.choices, head, writer.read(x, axes));
    result = binary(writer.choices, result, second);
  }
  define_decorated(writer, parts.kept, result);
  if (writer.choices.one_in(4)) define_decorated(writer, axes, term);  // The reduction may be this one's totals.
}

/// A sum over the same points as some rows, as the gradient of a norm's scale is.
void write_totals(Writer& writer, const Partition& parts, const Value& term) {
  if (!parts.reduced.empty()) define_decorated(writer, parts.kept, summed(head_of(writer, parts), term));
}

/// Statistics of rows, each of which may need the last, and then mostly a result that is spread over the row.
void write_rows(Writer& writer) {
  Choices& choices = writer.choices;
  const Tensor x = writer.subject(1);
  const Axes axes = writer.indices_of(x);
  Partition parts = partition(writer, axes);
  const Partition across = choices.one_in(2) ? Partition{parts.reduced, parts.kept} : partition(writer, axes);
  Axes row = parts.kept;  // As the last statement subscripts it.
  Axes along = axes;      // As the reductions subscript the subject.
  if (!row.empty() && row[0].extent % 2 == 0 && choices.one_in(4)) {
    const int64_t members = row[0].extent % 4 == 0 ? 4 : 2;
    parts.kept[0] = writer.index(row[0].extent / members);
    parts.reduced.insert(parts.reduced.begin(), writer.index(members));
    std::ranges::find(along, row[0].text, &Axis::text)->text =
        fmt::format("{} * {} + {}", parts.kept[0].text, members, parts.reduced[0].text);
    row[0].text += fmt::format(" // {}", members);
  }
  Value term = writer.read(x, along);
  Value spread = writer.read(x, axes);
  for (int64_t count = choices.among({1, 1, 2, 2, 3}); count > 0; --count) {
    const Head head = head_of(writer, parts);
    Value statistic = reduced(choices, head, term);
    if (choices.one_in(3)) statistic = writer.decorated(statistic, parts.kept);
    const Tensor tensor = writer.define(parts.kept, statistic);
    if (choices.one_in(2)) term = binary(choices, term, writer.read(tensor, parts.kept));
    spread = binary(choices, spread, writer.read(tensor, row));
  }
  if (choices.one_in(3)) write_totals(writer, across, spread);
  if (!choices.one_in(6)) define_decorated(writer, axes, spread);
}

void write_contraction(Writer& writer) {
  Choices& choices = writer.choices;
  const Tensor x = writer.subject(2);
  const Axes axes = writer.indices_of(x);
  const Partition parts = partition(writer, axes);
  const Axes columns = {writer.index(writer.size(std::min<int64_t>(8 * writer.budget() / points(axes), 300)))};
  const Axes batch = !parts.kept.empty() && choices.one_in(4) ? Axes{parts.kept[0]} : Axes();
  Value a = writer.read(x, axes);
  if (choices.one_in(5)) a = writer.decorated(a, axes);
  const Value b = writer.operand(batch + parts.reduced + columns);
  const Head head = head_of(writer, parts);
  const Value result = choices.one_in(5) ? reduced(choices, head, binary(choices, a, b)) : summed(head, product(a, b));
  define_decorated(writer, parts.kept + columns, result);
}

/// A sum of products that is being put together, axis by axis.
struct Window {
  Axes output;
  Axes reduced;
  Axes weights;
  std::vector<std::string> constraints;
  double terms = 1;
  bool has_two_images = false;  ///< Whether the weights have padding too, or are about as large as the image.

  Head head() const {
    const std::string where = fmt::format(" where {}", fmt::join(constraints, " and "));
    return {declared(reduced) + (constraints.empty() ? "" : where), terms, false, true};
  }
};

/// `wide == stride * narrow + dilation * tap - pad`, where the subject's axis is one of the two positions, and the
/// output has the other or the tap: a convolution, a deconvolution or a weight gradient.
void slide(Writer& writer, const Axis& axis, int64_t direction, Window& window) {
  Choices& choices = writer.choices;
  const int64_t stride = choices.among({1, 1, 2, 2, 3});
  const int64_t dilation = choices.among({1, 1, 1, 2});
  const Axis tap = writer.index(choices.among({3, 3, 1, 2, 4, 5}));
  const int64_t pad = choices.below(tap.extent + 1);
  const int64_t reach = dilation * (tap.extent - 1) + 1 - 2 * pad + choices.among({0, 0, 1});
  const int64_t extent = direction == 1 ? (axis.extent - 1) * stride + reach : (axis.extent - reach) / stride + 1;
  const Axis other = writer.index(std::max<int64_t>(extent, 1));
  const auto& [wide, narrow] = direction == 1 ? std::pair(other, axis) : std::pair(axis, other);
  window.constraints.push_back(
      fmt::format("{} == {} * {} + {} * {} - {}", wide.text, stride, narrow.text, dilation, tap.text, pad));
  const auto& [kept, summed] = direction == 2 ? std::pair(tap, other) : std::pair(other, tap);
  window.output.push_back(kept);
  window.reduced = window.reduced + Axes{axis, summed};
  window.weights.push_back(summed);
  window.has_two_images = window.has_two_images || 2 * axis.extent <= 3 * summed.extent || direction == 2;
  window.terms *= static_cast<double>(summed.extent);
}

/// A tap outside the image may count as 0 times the other factor, so that one is finite.
Value convolved(Writer& writer, const Value& element, const Window& window) {
  const Value weight = writer.operand(window.weights, window.constraints.empty() ? Special::infinity : Special::none);
  return summed(window.head(), product(window.has_two_images ? finite(element) : element, weight));
}

void write_window(Writer& writer) {
  Choices& choices = writer.choices;
  const Tensor x = writer.subject(1);
  const Axes axes = writer.indices_of(x);
  const int64_t direction = choices.among({0, 0, 1, 1, 2});
  // The reference tries every value of an index that a constraint decides, so long axes do not slide.
  int64_t room = 16 * writer.budget() / points(axes);
  Window window;
  bool mixed = false;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    if (window.constraints.size() < 3 && axis->extent <= room && room >= 6 && axis->extent < 300 &&
        !choices.one_in(3)) {
      slide(writer, *axis, direction, window);
      room /= 6;
    } else if (choices.one_in(3)) {  // Channels that are mixed, or a weight gradient's batch.
      window.reduced.push_back(*axis);
      window.weights.push_back(*axis);
      window.terms *= static_cast<double>(axis->extent);
      if (!std::exchange(mixed, true)) {
        window.weights.push_back(window.output.emplace_back(writer.index(writer.size(std::min<int64_t>(room, 70)))));
      }
    } else {
      window.output.push_back(*axis);
      if (choices.one_in(2)) window.weights.push_back(*axis);
    }
  }
  for (Axes* list : {&window.output, &window.weights}) std::ranges::reverse(*list);
  const Value element = writer.read(x, axes);
  if (window.reduced.empty()) return define_decorated(writer, axes, element);
  const bool pools = !mixed && choices.one_in(4);
  define_decorated(writer, window.output,
                   pools ? reduced(choices, window.head(), element) : convolved(writer, element, window));
}

/// A matrix product, or a convolution in any direction, that is large enough for tensor cores.
void write_dense(Writer& writer) {
  Choices& choices = writer.choices;
  const auto channels = [&] { return writer.index(choices.among({16, 8, 24, 32, 19, 40, 64})); };
  const Axis inner = channels();
  const Axis outer = channels();
  Axes image = {writer.index(choices.among({1, 2, 3}))};
  const int64_t rank = choices.below(3);
  if (rank == 0) image.push_back(writer.index(choices.among({16, 33, 64, 130})));
  for (int64_t d = 0; d < rank; ++d) image.push_back(writer.index(choices.between(3, 8) * (rank == 1 ? 4 : 1)));
  const int64_t direction = rank == 0 ? 0 : choices.below(3);
  Window window{.output = {image[0]}, .reduced = {inner}, .weights = {outer, inner}};
  if (direction == 2) window = {.output = {inner}, .reduced = {image[0]}, .weights = {image[0], outer}};
  window.terms = static_cast<double>(window.reduced[0].extent);
  for (const Axis& axis : Axes(image.begin() + 1, image.end())) {
    rank == 0 ? window.output.push_back(axis) : slide(writer, axis, direction, window);
  }
  const bool channels_last = choices.one_in(2);
  image.insert(channels_last ? image.end() : image.begin() + 1, inner);
  window.output.insert(channels_last ? window.output.end() : window.output.begin() + 1, outer);
  const Value element =
      writer.read(writer.new_input(shape_of(image), window.has_two_images ? Special::none : Special::infinity), image);
  define_decorated(writer, window.output, convolved(writer, element, window));
}

/// A reduction whose condition ties it to one more index: a running one, or one into bins that data name.
void write_scan_or_scatter(Writer& writer) {
  Choices& choices = writer.choices;
  const Tensor x = writer.subject(1);
  const Axes axes = writer.indices_of(x);
  Axes indices = axes;
  Axis& place = choices.one_in(3) ? indices[choices.below(std::ssize(axes))]
                                  : *std::ranges::max_element(indices, {}, &Axis::extent);
  const Axis along = place;
  const int64_t room = std::min<int64_t>(1'000'000 / points(axes), 300);
  std::string condition;
  if (along.extent <= room && choices.one_in(2)) {
    place = writer.index(along.extent + choices.among({0, 0, 2}));
    const char* order = choices.among({"<=", "<", ">=", ">"});
    condition = fmt::format("{} {} {} + {}", along.text, order, place.text, choices.among({0, 0, 3, -2}));
  } else {
    place = writer.index(writer.size(std::min<int64_t>(room, 130)));
    const Value key = writer.operand(choices.one_in(3) ? axes : Axes{along});
    condition = fmt::format("i64({}) + {} == {}", key.text, place.extent / 2, place.text);
  }
  const Head head{declared({along}) + " where " + condition, static_cast<double>(along.extent), true, true};
  const Value term = writer.decorated(writer.read(x, axes), axes);
  define_decorated(writer, indices, reduced(choices, head, term));
}

void write_call(Writer& writer) {
  const Tensor x = writer.subject(2);
  const Value element = writer.read(x, {});
  const DType type = x.dtype.value_or(DType::f32);
  const bool is_tame = x.dtype && is_real(type) && element.bound <= 4 && element.exact();
  const bool is_number = type != DType::boolean && type != DType::u32 && type != DType::u64;
  if (is_tame)
    return writer.call("softmax", x,
                       stored(type, {.bound = 1, .error = 1e-5, .special = std::min(element.special, Special::nan)}));
  if (!is_number) return define_decorated(writer, {}, {"1", 1});
  writer.call(writer.choices.among({"tril", "triu"}), x, element);
}

}  // namespace

Case generate(Choices& choices) {
  Writer writer(choices);
  for (int64_t count = choices.among({1, 1, 1, 1, 2, 2, 2, 3, 4}); count > 0; --count) {
    choices.among({write_map, write_map, write_reduction, write_reduction, write_rows, write_rows, write_window,
                   write_window, write_window, write_contraction, write_dense, write_dense, write_scan_or_scatter,
                   write_scan_or_scatter, write_call})(writer);
  }
  return std::move(writer).finish();
}

}  // namespace kiln::random

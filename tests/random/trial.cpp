#include "tests/random/trial.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "support/arithmetic.h"
#include "tests/guarded_block.h"

namespace kiln::random {
namespace {

/// Repeated, it is NaN in every real type, so a stray read spoils a result and a missing write shows.
constexpr std::byte kPoison{0xff};
constexpr int64_t kFenceBytes = 512;

using Bytes = std::vector<std::byte>;

/// A tensor's storage between two fences, on the host and on a device. A fence shows a stray write, but not a read
/// whose value is dropped. So `seed` may leave one out, and the device's memory ends there.
class Fenced {
 public:
  Fenced(const Device& device, TensorType type, std::uint64_t seed)
      : type_(std::move(type)),
        first_fence_(seed % 3 == 0 ? 0 : kFenceBytes),
        bytes_(first_fence_ + round_up(type_.storage_bytes(), kAlignment) + (seed % 3 == 1 ? 0 : kFenceBytes), kPoison),
        block_(device, std::ssize(bytes_), /*guard_start=*/first_fence_ == 0) {}

  TensorView on_host() const {
    return {bytes_.data() + first_fence_ + type_.origin_bytes(), type_.dtype, type_.shape, type_.strides};
  }
  TensorView on_device() const { return block_.view(type_, first_fence_); }
  void upload(const Stream& stream) const { stream.write(block_.memory(), bytes_.data(), std::ssize(bytes_)); }

  /// Fetches the device's copy, and says whether it is as it was, apart from its elements if those may be `written`.
  bool download(const Stream& stream, bool written) {
    Fenced before = *this;
    stream.read(bytes_.data(), block_.memory(), std::ssize(bytes_));
    if (written) copy_elements(before.on_host(), on_host());
    return before.bytes_ == bytes_;
  }

 private:
  TensorType type_;
  int64_t first_fence_;
  Bytes bytes_;
  testing::GuardedBlock block_;
};

TensorView view_of(const std::vector<double>& values, const TensorType& type) {
  return {values.data(), DType::f64, type.shape};
}

/// Whole numbers. Few are large, so that the largest of a long row is not always the bound, and up to three are not
/// finite, so that some results still are.
std::vector<double> random_values(const TensorType& type, const Value& known, std::mt19937_64& engine) {
  const bool has_sign = type.dtype != DType::boolean && !is_unsigned(type.dtype);
  std::vector<double> values(type.elements());
  for (double& value : values) {
    const std::uint64_t bits = engine();
    const auto limit = static_cast<std::uint64_t>(bits % 64 == 0 ? known.bound : std::min(known.bound, 3.0));
    value = static_cast<double>((bits >> 8U) % (limit + 1));
    if (has_sign && (bits & 128U) != 0) value = -value;
  }
  if (known.special == Special::none || values.empty()) return values;
  constexpr std::array<double, 3> kSpecials = {NAN, INFINITY, -INFINITY};
  for (std::uint64_t count = engine() % 4; count > 0; --count) {
    const double special = kSpecials[known.special == Special::nan ? 0 : engine() % kSpecials.size()];
    // The first element is often a pivot, or what a masked load falls back on.
    values[engine() % 4 == 0 ? 0 : engine() % values.size()] = special;
  }
  return values;
}

std::string compare(const TensorInfo& output, const TensorView& result, std::vector<double> expected, double error) {
  const TensorType& type = output.type;
  std::vector<double> actual(expected.size());
  copy_elements(view_of(actual, type), result);
  if (error == 0) {
    const HostTensor rounded(TensorType::dense(type.dtype, type.shape), view_of(expected, type));
    copy_elements(view_of(expected, type), rounded.view());
  }
  const auto is_wrong = [&](std::size_t i) {
    if (!std::isfinite(expected[i])) return std::isnan(expected[i]) ? !std::isnan(actual[i]) : actual[i] != expected[i];
    const double allowed = error == 0 ? 0 : error + 2 * precision_of(type.dtype) * std::abs(expected[i]) + 0x1p-24;
    return !(std::abs(actual[i] - expected[i]) <= allowed);
  };
  std::vector<std::size_t> wrong;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (is_wrong(i)) wrong.push_back(i);
  }
  if (wrong.empty()) return "";
  return fmt::format("wrong values: element {} of {} is {}, not {} within {}; {} of {} differ", wrong[0], output.name,
                     actual[wrong[0]], expected[wrong[0]], error, wrong.size(), actual.size());
}

/// Mostly one of the default's template: the general templates offer so many that they would crowd out the others.
Schedule any_offer(Choices& choices, std::vector<Schedule> offers) {
  const std::string usual = offers.front().template_name;
  if (!choices.one_in(4)) std::erase_if(offers, [&](const Schedule& offer) { return offer.template_name != usual; });
  return choices.one_in(3) ? offers.front() : choices.among(offers);
}

/// A request for `offer`'s template with one knob forced, for another vector width, or for the fallback. That
/// computes a row's reductions again for each of its points, and would take hours over a long one.
Schedule unlikely_request(Choices& choices, const Schedule& offer, bool is_small) {
  const bool has_rows =
      offer.template_name == "rows" || offer.template_name == "columns" || offer.template_name == "totals";
  const int64_t kind = choices.below(8);
  if (kind == 7 && (is_small || !has_rows)) return {.template_name = "map"};
  if (kind < 3) return {.knobs = {{"vector_width", choices.among({1, 2, 4, 8, 16})}}};
  const std::string knob = std::next(offer.knobs.begin(), choices.below(std::ssize(offer.knobs)))->first;
  return {offer.template_name,
          {{knob, knob == "threads" ? choices.among({32, 64, 96, 8}) : choices.among({2, 3, 4, 8})}}};
}

}  // namespace

bool ask_for_template(const std::string& name, Spec& spec, const Device& device) {
  spec.schedule.template_name = name;
  try {
    return !candidate_schedules(spec, device).empty();
  } catch (const UserError&) {
    return false;
  }
}

void choose_schedules(Choices& choices, Spec& spec, const Device& device) {
  std::vector<std::vector<Schedule>> offers = candidate_schedules(spec, device);
  if (choices.one_in(2)) {
    Spec forced = spec;
    const bool is_small =
        std::ranges::all_of(infer(spec).inputs, [](const TensorInfo& input) { return input.type.elements() <= 5000; });
    for (const auto& own : offers)
      forced.group_schedules.push_back(unlikely_request(choices, any_offer(choices, own), is_small));
    try {
      offers = candidate_schedules(forced, device);
    } catch (const UserError&) {  // NOLINT(bugprone-empty-catch): a template may refuse, and then the offers stand.
    }
  }
  for (const auto& own : offers) spec.group_schedules.push_back(any_offer(choices, own));
}

std::string find_difference(const Case& tested, std::uint64_t seed, const Device& device) {
  const Kernel kernel = compile(tested.spec, device, {.cache = false});
  const Stream stream = device.new_stream();
  std::mt19937_64 engine(seed);
  std::vector<Fenced> tensors;
  std::vector<TensorView> on_host;
  std::vector<TensorView> inputs;
  std::vector<TensorView> outputs;
  for (const TensorInfo& input : kernel.inputs()) {
    const Fenced& tensor = tensors.emplace_back(device, input.type, seed);
    const std::vector<double> values = random_values(input.type, tested.values.at(input.name), engine);
    copy_elements(on_host.emplace_back(tensor.on_host()), view_of(values, input.type));
    inputs.push_back(tensor.on_device());
  }
  const std::vector<std::vector<double>> expected = reference(tested.spec, on_host);
  std::vector<std::size_t> written;
  for (const TensorInfo& output : kernel.outputs()) {
    if (output.same_as < 0) tensors.emplace_back(device, output.type, seed);
    outputs.push_back(
        tensors[written.emplace_back(output.same_as < 0 ? tensors.size() - 1 : output.same_as)].on_device());
  }
  written.push_back(tensors.size());
  tensors.emplace_back(device, TensorType::dense(DType::u8, {kernel.workspace_bytes()}), seed);

  for (const Fenced& tensor : tensors) tensor.upload(stream);
  kernel.launch(stream, inputs, outputs, tensors.back().on_device().origin());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].download(stream, std::ranges::contains(written, i))) continue;
    return fmt::format("stray write: argument {} of {}, the last being the workspace", i, tensors.size());
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const TensorInfo& output = kernel.outputs()[i];
    const double error = tested.values.at(output.name).error;
    if (std::string fault = compare(output, tensors[written[i]].on_host(), expected[i], error); !fault.empty())
      return fault;
  }
  return "";
}

}  // namespace kiln::random

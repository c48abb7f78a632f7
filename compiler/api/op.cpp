#include "kiln/op.hpp"

#include <algorithm>
#include <array>

#include "compiler/api/specializer.h"
#include "compiler/dimension_order.h"
#include "runtime/loaded_plan.h"
#include "runtime/views.h"
#include "support/arithmetic.h"
#include "support/error.h"
#include "support/names.h"
#include "support/shared_cache.h"

namespace kiln {
namespace {

using compiler::order_of;
using compiler::SizedKernel;
using runtime::Footprint;
using runtime::kMaxArguments;
using runtime::Place;

/// How many layouts an `Op` keeps loaded. The others are a lookup in the caches away.
constexpr std::size_t kRemembered = 512;

/// Where an output is written: the number of an input that it overwrites, or one of these.
using Destination = std::int8_t;
constexpr Destination kOwnMemory = -1;
constexpr Destination kTemporary = -2;

/// All that the choice of a kernel depends on, as bytes. A thread builds one at a time, in memory that it reuses.
class CallKey {
 public:
  CallKey() { bytes_.clear(); }

  template <class Plain>
  void add(std::span<const Plain> values) {
    bytes_.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
  }

  void add_layouts(Tensors views) {
    for (const TensorView& view : views) {
      std::array<std::int64_t, 2 * kMaxRank + 1> words;
      const auto rank = static_cast<std::int64_t>(view.rank());
      words[0] =
          view.present() ? rank << 16 | static_cast<int>(view.dtype()) << 8 | runtime::misalignment(view.origin()) : -1;
      for (std::int64_t d = 0; d < rank; ++d) {
        words[1 + 2 * d] = view.shape()[d];
        words[2 + 2 * d] = view.strides()[d];
      }
      add(std::span<const std::int64_t>(words.data(), 1 + 2 * rank));
    }
  }

  std::string_view bytes() const { return bytes_; }

 private:
  static std::string& reused() {
    thread_local std::string bytes;
    return bytes;
  }

  std::string& bytes_ = reused();
};

void check_inputs(const Signature& signature, Tensors inputs) {
  if (inputs.size() > signature.inputs.size()) {
    refuse("{} takes at most {}, but was given {}", signature.text, counted(signature.inputs.size(), "input"),
           inputs.size());
  }
}

/// The tensors of one call, checked, and what their overlaps demand.
class Call {
 public:
  Call(const Signature& signature, Tensors inputs, Tensors outputs, const runtime::Driver& driver) {
    check_inputs(signature, inputs);
    if (outputs.size() != signature.outputs.size() || !std::ranges::all_of(outputs, &TensorView::present)) {
      refuse("{} needs a tensor for each of its {} outputs", signature.text, signature.outputs.size());
    }
    const std::size_t count = inputs.size() + outputs.size();
    if (count > kMaxArguments) refuse("{} has {} tensors, and the limit is {}", signature.name, count, kMaxArguments);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      footprints_[i] = inputs[i].present() ? Footprint::of(driver, inputs[i], signature.inputs[i].name) : Footprint{};
    }
    Footprint* const written = footprints_.data() + inputs.size();
    for (; outputs_ < outputs.size(); ++outputs_) {
      written[outputs_] = Footprint::of(driver, outputs[outputs_], signature.outputs[outputs_]);
      for (std::size_t other = 0; other < outputs_; ++other) {
        if (!written[outputs_].overlaps(written[other])) continue;
        refuse("the outputs {} and {} overlap", signature.outputs[other], signature.outputs[outputs_]);
      }
      destinations_[outputs_] = destination_of(written[outputs_], inputs.size());
    }
  }

  std::span<const Destination> destinations() const { return {destinations_.data(), outputs_}; }

 private:
  Destination destination_of(const Footprint& output, std::size_t inputs) const {
    Destination destination = kOwnMemory;
    for (std::size_t input = 0; input < inputs; ++input) {
      if (footprints_[input].first == footprints_[input].end || output.first == output.end) continue;
      if (destination == kOwnMemory && output.coincides(footprints_[input])) {
        destination = static_cast<Destination>(input);
      } else if (output.overlaps(footprints_[input])) {
        return kTemporary;
      }
    }
    return destination;
  }

  std::array<Footprint, kMaxArguments> footprints_;
  std::array<Destination, kMaxArguments> destinations_;
  std::size_t outputs_ = 0;
};

void launch(const SizedKernel& sized, const Stream& stream, std::span<const Place> tensors, Place workspace) {
  const runtime::LoadedPlan& loaded = sized.kernel.loaded();
  loaded.executable->run(stream.native(), {tensors, workspace, &loaded.plan->sizing, &sized.sizes});
}

/// What runs for one kind of call.
struct Prepared {
  struct Copy {
    std::size_t output;
    std::int64_t offset;  ///< Of its temporary, in the scratch memory. The workspace is first.
    SizedKernel kernel;
  };

  SizedKernel kernel;
  std::vector<Copy> copies;
  std::int64_t scratch_bytes;

  void run(const Stream& stream, Tensors inputs, Tensors outputs) const {
    const runtime::Handle scratch =
        scratch_bytes > 0 ? stream.device().driver().borrow(stream.native(), scratch_bytes) : nullptr;
    const Place workspace{scratch.get(), 0};
    std::array<Place, kMaxArguments> places;
    Place* end = places.data();
    for (const Tensors views : {inputs, outputs}) {
      for (const TensorView& view : views) {
        if (view.present()) *end++ = Place::of(view.origin());
      }
    }
    for (const Copy& copy : copies) (end - outputs.size())[copy.output] = workspace + copy.offset;
    launch(kernel, stream, {places.data(), end}, workspace);
    for (const Copy& copy : copies) {
      const std::array pair = {workspace + copy.offset, Place::of(outputs[copy.output].origin())};
      launch(copy.kernel, stream, pair, workspace);
    }
  }
};

Spec copy_spec(const TensorType& to, const TensorType& from) {
  return {.source = "def copy(x: T[S...]) -> (y: T[S...]) { y[s...] = x[s...] }",
          .tensors = {{"x", TensorSpec::of(from)}, {"y", TensorSpec::of(to)}}};
}

}  // namespace

struct Op::State {
  Spec spec;
  Signature signature;
  SharedCache<std::vector<TensorInfo>> inferred{kRemembered};
  SharedCache<Prepared> prepared{kRemembered};
  compiler::Specializer kernels;
  compiler::Specializer copies;

  Spec with_inputs(Tensors inputs) const {
    check_inputs(signature, inputs);
    Spec result = spec;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].present()) result.tensors[signature.inputs[i].name] = TensorSpec::of(inputs[i].type());
    }
    return result;
  }

  std::vector<TensorInfo> infer_outputs(Tensors inputs) const {
    const Spec typed = with_inputs(inputs);
    auto [given, outputs] = infer(typed);
    for (auto& [name, type, same_as] : outputs) {
      if (given.empty() || (typed.tensors.contains(name) && typed.tensors.at(name).order)) continue;
      const TensorType& first = given.front().type;
      if (type.shape == first.shape || (type.shape.size() == first.shape.size() && type.shape.size() >= 4)) {
        type = TensorType::dense(type.dtype, type.shape, order_of(first));
      }
    }
    return outputs;
  }

  Spec specialize(Tensors inputs, Tensors outputs, const Call& call) const {
    Spec result = with_inputs(inputs);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Destination destination = call.destinations()[i];
      const TensorType type = outputs[i].type();
      TensorSpec& tensor = result.tensors[signature.outputs[i]];
      tensor =
          TensorSpec::of(destination == kTemporary ? TensorType::dense(type.dtype, type.shape, order_of(type)) : type);
      if (destination >= 0) tensor.same_as = signature.inputs[destination].name;
    }
    return result;
  }

  Prepared prepare(Tensors inputs, Tensors outputs, const Call& call, const Device& device) {
    Prepared result{.kernel = kernels.kernel_for(specialize(inputs, outputs, call), device)};
    for (std::size_t i = 0; i < signature.inputs.size(); ++i) {
      // A gradient's `d_y` is inferred, so compiling does not miss it.
      const std::string& name = signature.inputs[i].name;
      const bool is_read = std::ranges::contains(result.kernel.tensors.inputs, name, &TensorInfo::name);
      if (is_read != (i < inputs.size() && inputs[i].present()))
        refuse("{} {} the input {}", signature.text, is_read ? "needs" : "cannot use", name);
    }
    std::int64_t& bytes = result.scratch_bytes = result.kernel.workspace_bytes;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (call.destinations()[i] != kTemporary) continue;
      const TensorType& temporary = result.kernel.tensors.outputs[i].type;
      result.copies.push_back(
          {i, round_up(bytes, kAlignment), copies.kernel_for(copy_spec(outputs[i].type(), temporary), device)});
      ensure(result.copies.back().kernel.workspace_bytes == 0, "a copy needs a workspace");
      bytes = result.copies.back().offset + temporary.storage_bytes();
    }
    return result;
  }
};

Op::Op(Spec spec) : state_(std::make_shared<State>()) {
  state_->signature = kiln::signature(spec);
  for (const Signature::Argument& input : state_->signature.inputs) spec.tensors.erase(input.name);
  for (auto& [name, tensor] : spec.tensors) tensor = {.dtype = tensor.dtype, .order = tensor.order};
  state_->spec = std::move(spec);
}

Op Op::library(std::string name, Params params) { return Op({.op = std::move(name), .params = std::move(params)}); }
Op Op::define(std::string source, Params params) {
  return Op({.source = std::move(source), .params = std::move(params)});
}

const Spec& Op::spec() const { return state_->spec; }
const Signature& Op::signature() const { return state_->signature; }

std::vector<TensorInfo> Op::infer_outputs(Tensors inputs) const {
  CallKey key;
  key.add_layouts(inputs);
  return *state_->inferred.get(
      key.bytes(), [&] { return std::make_shared<std::vector<TensorInfo>>(state_->infer_outputs(inputs)); });
}

Spec Op::specialize(const Device& device, Tensors inputs, Tensors outputs) const {
  return state_->specialize(inputs, outputs, Call(signature(), inputs, outputs, device.driver()));
}

void Op::operator()(const Stream& stream, Tensors inputs, Tensors outputs) const {
  const runtime::Driver* const driver = &stream.device().driver();
  const Call call(signature(), inputs, outputs, *driver);
  CallKey key;
  key.add(std::span(&driver, 1));
  key.add(call.destinations());
  key.add_layouts(outputs);
  key.add_layouts(inputs);
  const auto prepare = [&] {
    return std::make_shared<Prepared>(state_->prepare(inputs, outputs, call, stream.device()));
  };
  state_->prepared.get(key.bytes(), prepare)->run(stream, inputs, outputs);
}

}  // namespace kiln

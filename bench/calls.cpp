// The part of interfaces.py that C++ and C do: for each spec, prints the microseconds of a call of an op from each.
//   kiln_calls_bench SPECS.json DEVICE

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <memory>
#include <vector>

#include "bench/clock.h"
#include "kiln/kiln.h"
#include "kiln/kiln.hpp"

namespace {

using namespace kiln;

// The method and its constants are those of interfaces.py.
constexpr std::int64_t kRotationBytes = 256 << 20;
constexpr std::int64_t kMostSets = 64;
constexpr double kPassMicroseconds = 3e3;
constexpr int kPasses = 7;

/// Repeats a run of small values, of prime length so that no two rows are alike.
Buffer varied_buffer(const Stream& stream, const TensorType& type) {
  constexpr std::int64_t kPeriod = 65521;
  const double scale = is_real(type.dtype) || type.dtype == DType::boolean ? 1 : 100;
  std::vector<double> values(kPeriod);
  for (int i = 0; i < kPeriod; ++i) {
    const double wave = std::sin(1.0 * i * i);
    values[i] = is_real(type.dtype) ? wave : std::round(scale * std::abs(wave));
  }
  const HostTensor run(TensorType::dense(type.dtype, {kPeriod}), {values.data(), DType::f64, {kPeriod}});

  Buffer buffer(stream.device(), type.storage_bytes());
  std::int64_t done = std::min(buffer.size(), std::ssize(run.storage()));
  stream.write(buffer, run.storage().data(), done);
  for (; done < buffer.size(); done *= 2) stream.copy(buffer.at(done), buffer, std::min(done, buffer.size() - done));
  return buffer;
}

/// The inputs or the outputs of one call, as each language takes them.
struct Arguments {
  std::vector<Buffer> buffers;
  std::vector<TensorView> views;
  std::vector<kiln_tensor> c_views;

  /// One for each name, which is absent if no tensor has that name. The tensors must outlive the result.
  Arguments(const Stream& stream, const std::vector<std::string>& names, const std::vector<TensorInfo>& tensors)
      : views(names.size()), c_views(names.size(), {.rank = KILN_ABSENT}) {
    for (const auto& [name, type, same_as] : tensors) {
      const auto place = std::ranges::find(names, name) - names.begin();
      views[place] = buffers.emplace_back(varied_buffer(stream, type)).view(type);
      const MemoryView& origin = views[place].origin();
      c_views[place] = {{static_cast<kiln_device_kind>(origin.kind), origin.handle, origin.offset, origin.size},
                        static_cast<kiln_dtype>(type.dtype),
                        static_cast<int>(type.shape.size()),
                        type.shape.data(),
                        type.strides.data()};
    }
  }
};

struct Set {
  Arguments inputs;
  Arguments outputs;
};

std::vector<Set> rotation(const Stream& stream, const Signature& def, const Interface& tensors) {
  std::vector<std::string> input_names;
  for (const Signature::Argument& input : def.inputs) input_names.push_back(input.name);
  std::vector<Set> sets;
  std::int64_t bytes = 0;
  do {
    sets.push_back({{stream, input_names, tensors.inputs}, {stream, def.outputs, tensors.outputs}});
    for (const Buffer& buffer : sets.back().inputs.buffers) bytes += buffer.size();
    for (const Buffer& buffer : sets.back().outputs.buffers) bytes += buffer.size();
  } while (stream.device().info().is_gpu && bytes < kRotationBytes && std::ssize(sets) < kMostSets);
  return sets;
}

double call_microseconds(const Stream& stream, const std::vector<Set>& sets, const auto& call) {
  const auto pass = [&](int rounds) {
    const auto work = [&] {
      for (int round = 0; round < rounds; ++round) std::ranges::for_each(sets, call);
      stream.synchronize();
    };
    return bench::microseconds(work) / static_cast<double>(rounds * std::ssize(sets));
  };
  pass(1);
  const int rounds = static_cast<int>(kPassMicroseconds / pass(1) / static_cast<double>(sets.size())) + 1;
  double least = pass(rounds);
  for (int count = 1; count < kPasses; ++count) least = std::min(least, pass(rounds));
  return least;
}

void check(kiln_status status) {
  if (status != KILN_OK) throw Error(kiln_last_error());
}

/// The handle that `create` writes after its other arguments, owned.
template <class Handle>
auto c_handle(void (*release)(Handle*), const auto& create, auto... arguments) {
  Handle* handle = nullptr;
  check(create(arguments..., &handle));
  return std::unique_ptr<Handle, void (*)(Handle*)>(handle, release);
}

void measure(const Spec& spec, const Stream& stream, const kiln_stream* c_stream) {
  const Op op(spec);
  const auto c_op = c_handle(kiln_op_release, kiln_op_create, spec.json().c_str());
  const Interface tensors = infer(spec);
  const std::vector<Set> sets = rotation(stream, op.signature(), tensors);
  const auto from_cpp = [&](const Set& set) { op(stream, set.inputs.views, set.outputs.views); };
  const auto from_c = [&](const Set& set) {
    const std::vector<kiln_tensor>& inputs = set.inputs.c_views;
    const std::vector<kiln_tensor>& outputs = set.outputs.c_views;
    check(kiln_op_call(c_op.get(), c_stream, inputs.data(), inputs.size(), outputs.data(), outputs.size()));
  };
  fmt::print(R"({{"C++": {}, "C": {}}})"
             "\n",
             call_microseconds(stream, sets, from_cpp), call_microseconds(stream, sets, from_c));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw UserError("usage: kiln_calls_bench SPECS.json DEVICE");
  const Stream stream = Device::open(argv[2]).stream();
  const auto c_device = c_handle(kiln_device_release, kiln_device_open, argv[2]);
  const auto c_stream = c_handle(kiln_stream_release, kiln_stream_wrap, c_device.get(), stream.native());
  for (const Spec& spec : Spec::load_list(argv[1])) measure(spec, stream, c_stream.get());
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}

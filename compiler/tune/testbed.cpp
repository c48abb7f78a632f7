#include "compiler/tune/testbed.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "support/arithmetic.h"
#include "support/error.h"

namespace kiln::tuner {
namespace {

/// Five times a GPU's largest cache, so that no call finds its data there. A CPU is timed on one set of tensors, since
/// its inputs have mostly just been made, and whether they fit its caches decides what is best.
constexpr int64_t kRotationBytes = int64_t{256} << 20;
constexpr int64_t kMostSets = 64;
/// What starting a lone call can add to its time.
constexpr double kLaunchSeconds = 20e-6;
constexpr double kLongestStall = 50e-3;
constexpr int kMoreChances = 2;
constexpr double kPassSeconds = 1e-3;
constexpr double kRoundSeconds = 10e-3;

/// The same values at every call: reals between -2 and 2, and small integers.
HostTensor random_tensor(const TensorType& type, unsigned seed) {
  // One run of values is repeated, which is quick. Its length is prime, so that no two rows or planes are alike.
  constexpr int64_t kPeriod = 65521;
  HostTensor tensor(type);
  const std::span<std::byte> storage = tensor.storage();
  const int64_t count = std::min<int64_t>(kPeriod, std::ssize(storage) / size_of(type.dtype));

  std::mt19937 engine(seed);
  std::uniform_real_distribution<double> reals(-2, 2);
  std::uniform_int_distribution<int> integers(0, type.dtype == DType::boolean ? 1 : 100);
  std::vector<double> values(count);
  for (double& value : values) value = is_real(type.dtype) ? reals(engine) : integers(engine);
  copy_elements({storage.data(), type.dtype, {count}}, {values.data(), DType::f64, {count}});

  const std::size_t period = count * size_of(type.dtype);
  for (std::size_t at = period; at < storage.size(); at += period) {
    std::memcpy(&storage[at], storage.data(), std::min(period, storage.size() - at));
  }
  return tensor;
}

Buffer upload(const Stream& stream, std::span<const std::byte> bytes) {
  Buffer buffer(stream.device(), std::ssize(bytes));
  stream.write(buffer, bytes.data(), buffer.size());
  return buffer;
}

Buffer copy_of(const Stream& stream, const Buffer& original) {
  Buffer copy(stream.device(), original.size());
  stream.copy(copy, original, original.size());
  return copy;
}

/// A small block is doubled on the device, which is quicker than sending it all.
void poison(const Stream& stream, const Buffer& buffer) {
  const std::vector block(std::min<int64_t>(buffer.size(), 1 << 16), kPoison);
  stream.write(buffer, block.data(), std::ssize(block));
  for (int64_t done = std::ssize(block); done < buffer.size(); done *= 2)
    stream.copy(buffer.at(done), buffer, std::min(done, buffer.size() - done));
}

std::vector<TensorView> views_of(const std::vector<Buffer>& buffers, const std::vector<TensorInfo>& tensors) {
  std::vector<TensorView> views;
  for (std::size_t i = 0; i < tensors.size(); ++i) views.push_back(buffers[i].view(tensors[i].type));
  return views;
}

}  // namespace

void require_room(const DeviceInfo& device, const Interface& tensors) {
  double bytes = 0;
  for (const auto* list : {&tensors.inputs, &tensors.outputs}) {
    for (const TensorInfo& tensor : *list) bytes += 2 * static_cast<double>(tensor.type.storage_bytes());
  }
  if (bytes > static_cast<double>(device.memory_bytes)) {
    refuse("cannot allocate {:.0f} bytes of scratch tensors on {}, which has {}", bytes, device.id,
           device.memory_bytes);
  }
}

Testbed::Testbed(const Device& device, Interface tensors) : stream_(device.stream()), tensors_(std::move(tensors)) {
  require_room(device.info(), tensors_);
  Set& set = sets_.emplace_back();
  for (const TensorInfo& input : tensors_.inputs) {
    host_inputs_.push_back(random_tensor(input.type, host_inputs_.size()));
    set.inputs.push_back(upload(stream_, host_inputs_.back().storage()));
  }
  for (const auto& [name, type, same_as] : tensors_.outputs) {
    set.outputs.push_back(same_as < 0 ? Buffer(device, type.storage_bytes()) : set.inputs[same_as]);
    if (same_as >= 0) originals_.emplace(same_as, copy_of(stream_, set.inputs[same_as]));
  }
}

const std::vector<Buffer>& Testbed::run(const Kernel& kernel) {
  const Set& set = sets_.front();
  reserve_workspace(kernel);
  for (const Buffer& output : set.outputs) poison(stream_, output);
  for (const auto& [input, original] : originals_) stream_.copy(set.inputs[input], original, original.size());
  launch(kernel, set);
  stream_.synchronize();
  return set.outputs;
}

std::vector<double> Testbed::time(const Kernel& kernel, int samples, double cutoff_seconds) {
  int64_t bytes = 1;
  for (const Buffer& buffer : sets_.front().inputs) bytes += buffer.size();
  for (const Buffer& buffer : sets_.front().outputs) bytes += buffer.size();
  const int64_t sets = kernel.device().info().is_gpu ? std::min(kMostSets, ceil_div(kRotationBytes, bytes)) : 1;
  while (std::ssize(sets_) < sets) sets_.push_back(another_set());
  reserve_workspace(kernel);

  // Other programs can hold up one call for many milliseconds, so a short one that seems slow has more chances.
  const double slow = cutoff_seconds + kLaunchSeconds;
  double once = time_passes(kernel, 1, 1).front();
  for (int chance = 0; chance < kMoreChances && once > slow && once < kLongestStall; ++chance) {
    once = std::min(once, time_passes(kernel, 1, 1).front());
  }
  if (once > slow || samples == 1) return {once};
  // A pass is long enough to hide its start, and is made of whole rounds of the sets unless one would take too long.
  const auto fitting = static_cast<int64_t>(kPassSeconds / std::max(once, kLaunchSeconds)) + 1;
  const int64_t round = std::ssize(sets_);
  return time_passes(kernel, once * static_cast<double>(round) < kRoundSeconds ? round_up(fitting, round) : fitting,
                     samples);
}

std::vector<double> Testbed::time_passes(const Kernel& kernel, int64_t calls, int passes) {
  const auto pass = [&] {
    for (int64_t call = 0; call < calls; ++call) launch(kernel, sets_[++turn_ % sets_.size()]);
  };
  std::vector<double> seconds = stream_.time(pass, passes);
  for (double& sample : seconds) sample /= static_cast<double>(calls);
  return seconds;
}

Testbed::Set Testbed::another_set() const {
  const Set& first = sets_.front();
  Set set;
  for (const Buffer& input : first.inputs) set.inputs.push_back(copy_of(stream_, input));
  for (std::size_t i = 0; i < tensors_.outputs.size(); ++i) {
    const int same_as = tensors_.outputs[i].same_as;
    set.outputs.push_back(same_as < 0 ? copy_of(stream_, first.outputs[i]) : set.inputs[same_as]);
  }
  return set;
}

void Testbed::launch(const Kernel& kernel, const Set& set) const {
  kernel.launch(stream_, views_of(set.inputs, tensors_.inputs), views_of(set.outputs, tensors_.outputs), workspace_);
}

void Testbed::reserve_workspace(const Kernel& kernel) {
  if (workspace_.size() < kernel.workspace_bytes()) workspace_ = Buffer(stream_.device(), kernel.workspace_bytes());
}

double lower_quartile(std::vector<double> samples) {
  const auto quartile = samples.begin() + std::ssize(samples) / 4;
  std::ranges::nth_element(samples, quartile);
  return *quartile;
}

}  // namespace kiln::tuner

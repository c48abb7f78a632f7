#pragma once

#include <map>
#include <vector>

#include "kiln/host_tensor.hpp"
#include "kiln/inspect.hpp"

namespace kiln::tuner {

/// What an output holds before a kernel writes it. Repeated, it is huge in every real type but `f16`, where it is NaN.
inline constexpr std::byte kPoison{0x7e};

/// Refuses tensors that a `Testbed` has no room for. It asks for twice their size, since copies are kept.
void require_room(const DeviceInfo& device, const Interface& tensors);

/// Scratch tensors on a device, filled with random data, for any kernel that has this interface.
class Testbed {
 public:
  Testbed(const Device& device, Interface tensors);

  const Interface& tensors() const { return tensors_; }
  const std::vector<HostTensor>& host_inputs() const { return host_inputs_; }

  /// Launches once, on fresh inputs and poisoned outputs, and gives the outputs' buffers. The next call reuses them.
  const std::vector<Buffer>& run(const Kernel& kernel);

  /// The seconds of one call, for each of `samples` passes, which on a GPU go over tensors that are in no cache. If
  /// the first call takes longer than `cutoff_seconds`, or one sample is enough, that call is the only sample.
  std::vector<double> time(const Kernel& kernel, int samples, double cutoff_seconds);

 private:
  struct Set {
    std::vector<Buffer> inputs;
    std::vector<Buffer> outputs;
  };

  Set another_set() const;
  std::vector<double> time_passes(const Kernel& kernel, std::int64_t calls, int passes);
  void launch(const Kernel& kernel, const Set& set) const;
  void reserve_workspace(const Kernel& kernel);

  Stream stream_;
  Interface tensors_;
  std::vector<HostTensor> host_inputs_;
  std::map<int, Buffer> originals_;  ///< Of the inputs that an output overwrites, by their numbers.
  std::vector<Set> sets_;
  std::size_t turn_ = 0;  ///< Counts timed launches, which take the sets in turn.
  Buffer workspace_;
};

/// What stands for a kernel's times: other programs only ever add to them, and the very least may be a fluke.
double lower_quartile(std::vector<double> samples);

}  // namespace kiln::tuner

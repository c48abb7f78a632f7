#pragma once

#include <memory>
#include <string>
#include <vector>

#include "kiln/inspect.hpp"

namespace kiln {

/// A program with its parameters, which specializes itself to the tensors that it is called with. If a size keeps
/// changing it moves to kernels with run-time sizes, as it does from the start for those in the spec's `dynamic`.
///
/// Inputs are passed in the order declared. An optional one is left out by an absent view, `{}`, or by ending the list.
class KILN_API Op {
 public:
  /// Of the spec's tensors it keeps only the outputs' types and orders, for `infer_outputs`.
  explicit Op(Spec spec);
  static Op library(std::string name, Params params = {});
  /// The last `def` of the source.
  static Op define(std::string source, Params params = {});

  const Spec& spec() const;
  const Signature& signature() const;

  /// The outputs to allocate for these inputs. They take the first input's order of dimensions if they have its shape,
  /// or its rank and that is 4 or more, so that channels-last stays so. The answer is remembered, so asking at every
  /// call is cheap.
  std::vector<TensorInfo> infer_outputs(Tensors inputs) const;

  /// Puts the work on the stream, after compiling if these layouts are new. It finds its own workspace, and goes
  /// through a temporary where an output overlaps an input. Outputs that overlap each other are refused.
  void operator()(const Stream& stream, Tensors inputs, Tensors outputs) const;

  /// The spec of such a call, for tensors on this device.
  Spec specialize(const Device& device, Tensors inputs, Tensors outputs) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace kiln

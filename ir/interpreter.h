#pragma once

#include <memory>
#include <vector>

#include "ir/program.h"

namespace kiln::ir {

/// The reference for what a program means. It computes reals in `f64`, rounding only where the program converts, and
/// integers exactly. It tries every term of a reduction and relies on no pass, so it can judge them.
///
/// Elements are computed when they are asked for, so a sample of a large output costs only what it depends on. They are
/// numbered in row-major order, whatever the tensor's layout. An access out of range is an internal error.
class Interpreter {
 public:
  /// `inputs` has the address of element 0 of each input, in host memory, laid out as its type says. That memory and
  /// the program must stay as they are while this lives.
  Interpreter(const Program& program, std::vector<const void*> inputs);
  ~Interpreter();
  Interpreter(const Interpreter&) = delete;
  Interpreter& operator=(const Interpreter&) = delete;

  /// The element as a tensor of its type holds it.
  Scalar element(TensorId tensor, int64_t number);
  /// The element before the last conversion from a real, if it has one: what an error should be measured from.
  double unrounded(TensorId tensor, int64_t number);
  /// What a kernel's element is compared with: a real unrounded, and an integer as stored.
  double expected(TensorId tensor, int64_t number);

 private:
  class Routine;
  Routine& routine(TensorId tensor);

  const Program& program_;
  std::vector<const void*> inputs_;
  std::vector<std::unique_ptr<Routine>> routines_;  ///< None for an input.
};

}  // namespace kiln::ir

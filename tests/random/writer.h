#pragma once

#include <map>
#include <string>
#include <vector>

#include "kiln/spec.hpp"
#include "tests/random/value.h"

namespace kiln::random {

/// An index that is in scope, or any subscript with a known extent.
struct Axis {
  std::string text;
  int64_t extent = 1;
};
using Axes = std::vector<Axis>;

Axes operator+(Axes a, const Axes& b);
std::vector<int64_t> shape_of(const Axes& axes);
int64_t points(const Axes& axes);
/// `i < 4, j < 3`.
std::string declared(const Axes& axes);

struct Tensor {
  std::string name;
  std::vector<int64_t> shape;
  Value value;                 ///< Its text is not used.
  std::optional<DType> dtype;  ///< Of an input or an output.
  bool is_input = false;
  bool is_read = false;
};

/// A valid program, and what a test of it needs to know.
struct Case {
  Spec spec;
  std::map<std::string, Value> values;  ///< Of the inputs and outputs. An output's is before it is rounded.
};

/// Keeps the tensors of a program that is being written, and makes up expressions that read them in range.
class Writer {
 public:
  explicit Writer(Choices& source);

  Choices& choices;

  /// A size, often awkward, of at most `limit`.
  int64_t size(int64_t limit);
  /// The most points that one statement should have.
  int64_t budget() const { return budget_; }
  Axis index(int64_t extent);
  Axes indices_of(const Tensor& tensor);

  /// The tensor that the next statement is about: mostly the last one, or else a new input.
  Tensor subject(int least_rank);
  Tensor new_input(const std::vector<int64_t>& shape, Special most = Special::infinity);
  Value read(const Tensor& tensor, const Axes& subscripts);
  /// Reads a new input with these subscripts, in any order.
  Value operand(const Axes& subscripts, Special most = Special::infinity);

  Value expression(const Axes& scope, int64_t depth);
  /// `core` with some operations around it.
  Value decorated(Value core, const Axes& scope);
  std::string condition(const Axes& scope);

  Tensor define(const Axes& indices, const Value& value);
  /// A statement that calls a `def`, whose result has the shape and the type of its argument.
  void call(const std::string& callee, const Tensor& argument, const Value& value);

  Case finish() &&;

 private:
  std::string fresh_name(std::string_view stem);
  Value leaf(const Axes& scope);
  Value fitted_read(const Tensor& tensor, const Axes& scope);
  std::string subscript(int64_t size, const Axes& scope, std::vector<std::string>& guards);
  TensorSpec layout(const Tensor& tensor);

  int64_t budget_;
  DType usual_type_;
  Special special_;
  bool plain_layouts_;
  bool awkward_names_;
  int names_ = 0;
  std::vector<Tensor> tensors_;
  std::string body_;
};

/// Maps, guards, gathers, reductions, rows, strided windows, contractions and calls, over any types, sizes and views.
Case generate(Choices& choices);

}  // namespace kiln::random

#pragma once

#include <doctest/doctest.h>

#include <cmath>
#include <limits>
#include <map>
#include <string>
#include <vector>

#include "compiler/language/bind.h"
#include "ir/interpreter.h"
#include "kiln/host_tensor.hpp"

/// Runs kiln source through the reference interpreter.
namespace kiln::language::testing {

using Values = std::vector<double>;
using Params = std::map<std::string, std::string>;

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

/// A row-major input. Without values it counts up from 0.
struct Input {
  std::vector<int64_t> shape;
  Values values;
  DType dtype = DType::f32;
};
using Inputs = std::map<std::string, Input>;

inline Input vector(const Values& values, DType dtype = DType::f32) { return {{std::ssize(values)}, values, dtype}; }

/// `program` is source, or the name of a library operation.
inline Request request(const std::string& program, const Inputs& inputs = {}, const Params& params = {}) {
  const bool is_name = !program.contains(' ');
  Request result{
      .source = is_name ? "" : program, .file_name = "test.kiln", .op = is_name ? program : "", .params = params};
  for (const auto& [name, input] : inputs) result.tensors[name] = {.dtype = input.dtype, .shape = input.shape};
  return result;
}

/// The elements of each output, by name.
inline std::map<std::string, Values> interpret(const ir::Program& program, const Inputs& inputs) {
  ir::verify(program);
  std::vector<std::vector<char>> memory;
  std::vector<const void*> addresses;
  for (const ir::Tensor& tensor : program.tensors) {
    if (tensor.role != ir::Role::input) continue;
    const int64_t count = tensor.type.elements();
    Values values = inputs.at(tensor.name).values;
    for (int64_t i = std::ssize(values); i < count; ++i) values.push_back(static_cast<double>(i));
    char* data = memory.emplace_back(count * size_of(tensor.type.dtype)).data();
    copy_elements({data, tensor.type.dtype, {count}}, {values.data(), DType::f64, {count}});
    addresses.push_back(data);
  }
  ir::Interpreter interpreter(program, addresses);
  std::map<std::string, Values> outputs;
  for (const ir::TensorId id : program.outputs) {
    Values& values = outputs[program.tensors[id].name];
    for (int64_t i = 0; i < program.tensors[id].type.elements(); ++i) {
      values.push_back(std::visit([](auto value) { return static_cast<double>(value); }, interpreter.element(id, i)));
    }
  }
  return outputs;
}

/// The elements of the first output.
inline Values run(const std::string& source, const Inputs& inputs = {}, const Params& params = {}) {
  const ir::Program program = language::bind(request(source, inputs, params));
  return interpret(program, inputs).at(program.tensors[program.outputs[0]].name);
}

/// The message with which a request is refused.
inline std::string refusal(const Request& refused) {
  try {
    language::bind(refused);
  } catch (const UserError& error) {
    return error.what();
  }
  return "it was accepted";
}

inline void check_contains(const std::string& message, const std::string& part) {
  CHECK_MESSAGE(message.contains(part), message, "\nlacks: ", part);
}

/// The tolerance is relative, and absolute below `floor`. NaN matches NaN.
inline void check_close(const Values& actual, const Values& expected, double tolerance = 1e-6, double floor = 0) {
  REQUIRE(actual.size() == expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double allowed = std::isinf(expected[i]) ? 0 : tolerance * std::max(std::abs(expected[i]), floor);
    const bool matches = std::isnan(expected[i])
                             ? std::isnan(actual[i])
                             : actual[i] == expected[i] || std::abs(actual[i] - expected[i]) <= allowed;
    CHECK_MESSAGE(matches, "element ", i, " is ", actual[i], ", not ", expected[i]);
  }
}

}  // namespace kiln::language::testing

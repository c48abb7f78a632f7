#include "tests/codegen/harness.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <map>

#include "codegen/compile.h"
#include "codegen/opencl_c.h"
#include "kiln/host_tensor.hpp"
#include "plan/known_targets.h"
#include "runtime/driver.h"
#include "support/files.h"

namespace kiln::testing {
namespace {

DType widest(DType type) { return is_real(type) ? DType::f64 : DType::i64; }

std::vector<char> encode(const Array& array) {
  const int size = size_of(array.type);
  std::vector<char> bytes(array.values.size() * size);
  for (std::size_t place = 0; place < array.values.size(); ++place) {
    const ir::Scalar& value = array.values[place];
    char* element = &bytes[place * size];
    if (array.type == DType::f32) {
      const auto single = static_cast<float>(std::get<double>(value));
      std::memcpy(element, &single, size);
    } else if (is_real(array.type) && size == 2) {
      copy_elements({element, array.type, {}}, {&std::get<double>(value), DType::f64, {}});
    } else {
      std::visit([&](auto number) { std::memcpy(element, &number, size); }, value);
    }
  }
  return bytes;
}

ir::Scalar decode(DType type, const char* element) {
  const auto read = [&](auto number) {
    std::memcpy(&number, element, size_of(type));
    return number;
  };
  if (type == DType::f32) return double{read(0.0F)};
  if (type == DType::f64) return read(0.0);
  if (is_real(type)) {
    double number = 0;
    copy_elements({&number, DType::f64, {}}, {element, type, {}});
    return number;
  }
  const ir::Scalar bits = read(int64_t{0});
  return type == DType::boolean ? bits : ir::compute(ir::Operator::cast, type, widest(type), {&bits, 1});
}

/// For each type of result, in order, the formulas that have it.
std::map<DType, std::vector<int>> by_result(std::span<const Formula> formulas) {
  std::map<DType, std::vector<int>> places;
  for (int place = 0; place < std::ssize(formulas); ++place) places[formulas[place].result].push_back(place);
  return places;
}

}  // namespace

const Target& target_of(const Device& device) { return device.driver().target(); }

std::string source_of(const kir::Kernel& kernel, const Target& target) {
  kir::verify(kernel);
  return codegen::print_opencl_c({&kernel, 1}, target, "");
}

kir::BufferId add_parameter(kir::Builder& builder, std::string name, DType type, bool written) {
  builder.kernel().name = "test";
  return builder.add_buffer({.name = std::move(name), .element = type, .written = written});
}

std::vector<Array> run(const Device& device, const kir::Kernel& kernel, std::vector<Array> arrays) {
  const Target& target = target_of(device);
  return run(device, source_of(kernel, target), {kernel.name, codegen::launch_grid(kernel, target)}, std::move(arrays));
}

std::vector<Array> run(const Device& device, const std::string& source, Launch launch, std::vector<Array> arrays) {
  Plan plan{.target = target_of(device), .source = source};
  plan.code = codegen::compile(plan.source, plan.target);
  std::vector<Buffer> buffers;
  std::vector<runtime::Place> places;
  for (const Array& array : arrays) {
    launch.arguments.emplace_back(TensorArgument{static_cast<int>(places.size())});
    places.push_back(runtime::Place::of(buffers.emplace_back(upload(device, encode(array)))));
  }
  plan.launches.push_back(std::move(launch));
  const auto executable = device.driver().load(plan);
  executable->run(device.stream().native(), {.tensors = places});
  for (std::size_t place = 0; place < arrays.size(); ++place) {
    auto& [type, values] = arrays[place];
    const std::vector bytes = download<char>(device.stream(), buffers[place]);
    for (std::size_t element = 0; element < values.size(); ++element)
      values[element] = decode(type, &bytes[element * size_of(type)]);
  }
  return arrays;
}

void check_ptx(const std::function<kir::Kernel(const Target&)>& make_kernel) {
  static const bool has_ptxas = std::filesystem::exists(KILN_PTXAS) || std::puts("[skipped] ptxas: not found") < 0;
  // The ptxas of CUDA 13 starts at sm_75, which runs the PTX of sm_70.
  for (const auto& [architecture, assembled] : {std::pair{"sm_70", "sm_75"}, {"sm_90a", "sm_90a"}}) {
    const Target target = ptx_target(architecture);
    const std::string ptx = codegen::compile(source_of(make_kernel(target), target), target);
    CHECK(!ptx.contains(".extern .func"));
    if (!has_ptxas) continue;
    const auto path = std::filesystem::temp_directory_path() / fmt::format("kiln_test_{}.ptx", getpid());
    write_file(path, ptx);
    const std::string command =
        fmt::format("'{}' -O0 -arch {} -o /dev/null '{}'", KILN_PTXAS, assembled, path.string());
    CHECK_MESSAGE(std::system(command.c_str()) == 0, command);  // NOLINT(cert-env33-c,concurrency-mt-unsafe)
    std::filesystem::remove(path);
  }
}

kir::Kernel tabulating_kernel(const Target& target, std::span<const Array> columns, std::span<const Formula> formulas,
                              int lanes) {
  const int64_t rows = std::ssize(columns[0].values);
  const int threads = target.is_simt() ? 64 : 1;
  kir::Builder builder({.groups = rows / lanes / threads, .threads = threads});
  const ir::Index row = (builder.group_id() * threads + builder.thread_id()) * lanes;
  kir::Values loaded;
  for (const Array& column : columns)
    loaded.push_back(builder.load(builder.address(add_parameter(builder, "x", column.type, false), row, lanes), lanes));
  for (const auto& [type, places] : by_result(formulas)) {
    const kir::BufferId output = add_parameter(builder, "y", type, true);
    for (int64_t slot = 0; slot < std::ssize(places); ++slot) {
      const Formula& formula = formulas[places[slot]];
      kir::Values operands;
      for (const int column : formula.columns) operands.push_back(loaded[column]);
      if (formula.constant)
        operands.push_back(builder.constant(columns[formula.columns.back()].type, *formula.constant));
      const bool converts = formula.op == ir::Operator::cast || formula.op == ir::Operator::convert;
      const kir::Value value =
          converts ? builder.cast(type, operands[0], formula.op) : builder.apply(formula.op, operands);
      builder.store(builder.address(output, row + slot * rows, lanes), builder.broadcast(value, lanes));
    }
  }
  return std::move(builder).finish();
}

std::vector<Scalars> tabulate(const Device& device, std::span<const Array> columns, std::span<const Formula> formulas,
                              int lanes) {
  const int64_t rows = std::ssize(columns[0].values);
  std::vector<Array> arrays(columns.begin(), columns.end());
  for (const auto& [type, places] : by_result(formulas))
    arrays.push_back({type, Scalars(places.size() * rows, ir::lowest(type))});
  arrays = run(device, tabulating_kernel(target_of(device), columns, formulas, lanes), std::move(arrays));

  std::vector<Scalars> results(formulas.size());
  auto output = arrays.begin() + std::ssize(columns);
  for (const auto& [type, places] : by_result(formulas)) {
    auto next = output++->values.begin();
    for (const int place : places) {
      results[place].assign(next, next + rows);
      next += rows;
    }
  }
  return results;
}

}  // namespace kiln::testing

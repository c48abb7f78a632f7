#pragma once

#include <concepts>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kiln/schedule.hpp"
#include "kiln/tensor_type.hpp"

namespace kiln {

/// The value of a parameter, held as kiln source. A string is taken as source: "relu", "v => v * v", "[2, 1]", "0.5".
class KILN_API Param {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Param() = default;
  Param(std::string source) : source_(std::move(source)) {}
  Param(const char* source) : source_(source) {}
  Param(bool value) : source_(value ? "true" : "false") {}
  Param(std::integral auto value) : source_(std::to_string(value)) {}
  Param(double value);
  template <class Number>
  Param(const std::vector<Number>& list) : source_("[") {
    for (const Number& item : list) source_ += (source_.size() > 1 ? ", " : "") + Param(item).source_;
    source_ += ']';
  }
  // NOLINTEND(google-explicit-constructor)

  const std::string& source() const { return source_; }
  bool operator==(const Param&) const = default;

 private:
  std::string source_;
};

using Params = std::map<std::string, Param>;

/// What a spec says about one tensor. An input needs `dtype` and `shape`; an output's are inferred, and checked if
/// given. The layout is row-major unless `order` or `strides` is given.
struct KILN_API TensorSpec {
  std::optional<DType> dtype;
  std::optional<std::vector<std::int64_t>> shape;
  std::optional<std::vector<int>> order;             ///< Dimensions, outermost first.
  std::optional<std::vector<std::int64_t>> strides;  ///< In elements.
  std::int64_t offset = 0;                           ///< The elements by which element 0 lies past an aligned address.
  std::string same_as;                               ///< For an output: the input that it overwrites.

  static TensorSpec of(const TensorType& type);
  /// From text such as `f32[8,3,64,64]`, or a type's name alone.
  static TensorSpec parse(std::string_view text);

  bool operator==(const TensorSpec&) const = default;
};

enum class Precision : std::uint8_t { exact, tf32 };

struct TuneSpec {
  std::map<std::string, std::vector<std::int64_t>> space;  ///< The values to try for some knobs.
  std::optional<double> budget_seconds;

  bool operator==(const TuneSpec&) const = default;
};

/// One specialization: a program, its parameters, and the type and layout of its tensors.
struct KILN_API Spec {
  std::string op;         ///< A `def` of `source` or of the library. Empty for the last one of `source`.
  std::string source;     ///< May be empty.
  std::string file_name;  ///< What messages call `source`.
  Params params;
  std::map<std::string, TensorSpec> tensors;  ///< An optional input that is not here is absent.
  std::vector<std::string> dynamic;           ///< Sizes that stay run-time values.
  std::vector<std::string> grad;              ///< Inputs: compile the gradient with respect to these instead.
  /// For higher derivatives: each list names inputs of the gradient so far, which is differentiated again.
  std::vector<std::vector<std::string>> grad_again;
  Precision precision = Precision::exact;
  Schedule schedule;                      ///< Fixes each of its knobs in every group that has that knob.
  std::vector<Schedule> group_schedules;  ///< None, or one for each group. They take precedence over `schedule`.
  TuneSpec tune;
  /// The lock file to take tuned schedules from: empty for none, and by default the one that KILN_LOCK names. It is no
  /// part of the JSON.
  std::optional<std::string> lock;

  /// From JSON text. A `file` that it names is looked up from `directory`.
  static Spec parse(std::string_view json, const std::string& directory = ".");
  /// From a `.kiln` file, or else a JSON one.
  static Spec load(const std::string& path);
  /// From a file that holds one spec or a list of them.
  static std::vector<Spec> load_list(const std::string& path);

  /// Sets a knob of `schedule`, or its template if `knob` is "template", from text.
  void set_knob(const std::string& knob, const std::string& value);

  /// Canonical and self-contained: equal specs give equal text, which `parse` reads back.
  std::string json() const;

  bool operator==(const Spec&) const = default;
};

}  // namespace kiln

// A spec as JSON, in both directions.

#include <strings.h>

#include <algorithm>
#include <filesystem>

#include "compiler/json.h"
#include "compiler/language/limits.h"
#include "compiler/schedules.h"
#include "kiln/spec.hpp"
#include "support/error.h"
#include "support/files.h"

namespace kiln {
namespace {

using compiler::Json;
using compiler::JsonField;
using language::kMaxSourceBytes;

constexpr int kSpecVersion = 1;
constexpr std::size_t kMaxSpecBytes = std::size_t{4} << 20;
constexpr std::array<std::string_view, 2> kPrecisionNames = {"exact", "tf32"};

/// How to read one key of an object into a `Value`, and to write it back. Null is not written.
template <class Value>
struct Key {
  const char* name;
  void (*read)(Value&, const JsonField&);
  Json (*write)(const Value&);
};

template <class Value, std::size_t kCount>
Value read_object(const Key<Value> (&keys)[kCount], const JsonField& object) {
  std::vector<std::string> names;
  for (const Key<Value>& key : keys) names.emplace_back(key.name);
  Value value;
  for (const auto& [name, field] : object.members(names)) {
    keys[std::ranges::find(names, name) - names.begin()].read(value, field);
  }
  return value;
}

template <class Value, std::size_t kCount>
Json write_object(const Key<Value> (&keys)[kCount], const Value& value) {
  Json object = Json::object();
  for (const Key<Value>& key : keys) {
    if (Json json = key.write(value); !json.is_null()) object[key.name] = std::move(json);
  }
  return object;
}

template <class Value>
Json unless_empty(const Value& value) {
  return value.empty() ? Json() : Json(value);
}

template <class Value>
Json if_given(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

std::optional<Param> param_of(const Json& json) {
  if (json.is_number_float()) return Param(json.get<double>());
  if (json.is_number() || json.is_boolean()) return Param(json.dump());
  if (!json.is_array() || !std::ranges::all_of(json, &Json::is_number)) return std::nullopt;
  std::vector<Param> items;
  for (const Json& item : json) items.push_back(*param_of(item));
  return Param(items);
}

void read_params(Spec& spec, const JsonField& params) {
  for (const auto& [name, field] : params.members()) {
    const auto param = field.json().is_string() ? Param(field.text()) : param_of(field.json());
    if (!param) field.must_be("a number, a boolean, a list of numbers or a string");
    spec.params[name] = *param;
  }
}

Json write_params(const Spec& spec) {
  Json params;
  for (const auto& [name, param] : spec.params) {
    Json literal = Json::parse(param.source(), nullptr, /*allow_exceptions=*/false);
    params[name] = param_of(literal) == param ? std::move(literal) : Json(param.source());
  }
  return params;
}

void read_order(TensorSpec& tensor, const JsonField& field) {
  const std::vector<std::int64_t> order = field.integers();
  if (std::ranges::any_of(order, [](std::int64_t dimension) { return dimension < 0 || dimension >= kMaxRank; })) {
    field.must_be("a list of dimensions, counted from 0");
  }
  tensor.order.emplace(order.begin(), order.end());
}

constexpr Key<TensorSpec> kTensorKeys[] = {
    {"dtype", [](TensorSpec& tensor, const JsonField& field) { tensor.dtype = parse_dtype(field.text()); },
     [](const TensorSpec& tensor) { return tensor.dtype ? Json(name_of(*tensor.dtype)) : Json(); }},
    {"shape", [](TensorSpec& tensor, const JsonField& field) { tensor.shape = field.integers(); },
     [](const TensorSpec& tensor) { return if_given(tensor.shape); }},
    {"order", read_order, [](const TensorSpec& tensor) { return if_given(tensor.order); }},
    {"strides", [](TensorSpec& tensor, const JsonField& field) { tensor.strides = field.integers(); },
     [](const TensorSpec& tensor) { return if_given(tensor.strides); }},
    {"offset", [](TensorSpec& tensor, const JsonField& field) { tensor.offset = field.integer(); },
     [](const TensorSpec& tensor) { return tensor.offset != 0 ? Json(tensor.offset) : Json(); }},
    {"same_as", [](TensorSpec& tensor, const JsonField& field) { tensor.same_as = field.text(); },
     [](const TensorSpec& tensor) { return unless_empty(tensor.same_as); }},
};

void read_tensors(Spec& spec, const JsonField& tensors) {
  for (const auto& [name, field] : tensors.members()) spec.tensors[name] = read_object(kTensorKeys, field);
}

Json write_tensors(const Spec& spec) {
  Json tensors;
  for (const auto& [name, tensor] : spec.tensors) tensors[name] = write_object(kTensorKeys, tensor);
  return tensors;
}

void read_precision(Spec& spec, const JsonField& field) {
  const auto* const found = std::ranges::find(kPrecisionNames, field.text());
  if (found == kPrecisionNames.end()) field.must_be(R"("exact" or "tf32")");
  spec.precision = static_cast<Precision>(found - kPrecisionNames.begin());
}

void read_schedules(Spec& spec, const JsonField& field) {
  if (field.json().is_array()) {
    std::ranges::transform(field.items(), back_inserter(spec.group_schedules), compiler::read_schedule);
  } else {
    spec.schedule = compiler::read_schedule(field);
  }
}

void read_space(TuneSpec& tune, const JsonField& space) {
  for (const auto& [knob, field] : space.members()) {
    tune.space[knob] = field.integers();
    if (field.json().empty()) field.must_be("a list of at least one value");
  }
}

void read_budget(TuneSpec& tune, const JsonField& field) {
  if (field.number() <= 0) field.must_be("positive");
  tune.budget_seconds = field.number();
}

constexpr Key<TuneSpec> kTuneKeys[] = {
    {"space", read_space, [](const TuneSpec& tune) { return unless_empty(tune.space); }},
    {"budget_seconds", read_budget, [](const TuneSpec& tune) { return if_given(tune.budget_seconds); }},
};

Json write_schedules(const Spec& spec) {
  if (spec.group_schedules.empty()) return unless_empty(compiler::json_of(spec.schedule));
  Json list;
  for (const Schedule& own : spec.group_schedules)
    list.push_back(compiler::json_of(compiler::overlay(spec.schedule, own)));
  return list;
}

constexpr Key<Spec> kSpecKeys[] = {
    {"version", [](Spec&, const JsonField& field) { field.integer(); }, [](const Spec&) { return Json(kSpecVersion); }},
    {"op", [](Spec& spec, const JsonField& field) { spec.op = field.text(); },
     [](const Spec& spec) { return unless_empty(spec.op); }},
    {"file", [](Spec& spec, const JsonField& field) { spec.file_name = field.text(); },
     [](const Spec&) { return Json(); }},
    {"source", [](Spec& spec, const JsonField& field) { spec.source = field.text(); },
     [](const Spec& spec) { return unless_empty(spec.source); }},
    {"params", read_params, write_params},
    {"tensors", read_tensors, write_tensors},
    {"dynamic", [](Spec& spec, const JsonField& field) { spec.dynamic = field.texts(); },
     [](const Spec& spec) { return unless_empty(spec.dynamic); }},
    {"grad", [](Spec& spec, const JsonField& field) { spec.grad = field.texts(); },
     [](const Spec& spec) { return unless_empty(spec.grad); }},
    {"grad_again",
     [](Spec& spec, const JsonField& field) {
       std::ranges::transform(field.items(), back_inserter(spec.grad_again), &JsonField::texts);
     },
     [](const Spec& spec) { return unless_empty(spec.grad_again); }},
    {"precision", read_precision,
     [](const Spec& spec) { return Json(kPrecisionNames[static_cast<int>(spec.precision)]); }},
    {"schedule", read_schedules, write_schedules},
    {"tune", [](Spec& spec, const JsonField& field) { spec.tune = read_object(kTuneKeys, field); },
     [](const Spec& spec) { return unless_empty(write_object(kTuneKeys, spec.tune)); }},
};

Spec read_spec(const JsonField& field, const std::filesystem::path& directory) {
  const Json& json = field.json();
  // Before the keys, since a later version may have others.
  if (json.contains("version") && json["version"] != kSpecVersion) {
    refuse("the spec has version {}, and this kiln reads version {}", json["version"].dump(), kSpecVersion);
  }
  Spec spec = read_object(kSpecKeys, field);
  if (json.contains("file")) {
    if (json.contains("source")) refuse("the spec has both a file and a source; give one of them");
    spec.file_name = directory / spec.file_name;
    spec.source = read_file(spec.file_name, kMaxSourceBytes);
  }
  if (spec.op.empty() && spec.source.empty()) refuse("the spec needs an op, a file or a source");
  return spec;
}

}  // namespace

Spec Spec::parse(std::string_view json, const std::string& directory) {
  if (json.size() > kMaxSpecBytes) refuse("the spec is longer than the limit of {} bytes", kMaxSpecBytes);
  return read_spec({compiler::parse_json(json), "spec"}, directory);
}

std::vector<Spec> Spec::load_list(const std::string& path) {
  if (strcasecmp(std::filesystem::path(path).extension().c_str(), ".kiln") == 0) {
    return {Spec{.source = read_file(path, kMaxSourceBytes), .file_name = path}};
  }
  return parse_file(path, kMaxSpecBytes, [&](std::string_view text) {
    const Json json = compiler::parse_json(text);
    const JsonField root(json, "spec");
    std::vector<Spec> specs;
    for (const JsonField& field : json.is_array() ? root.items() : std::vector{root}) {
      specs.push_back(read_spec(field, std::filesystem::path(path).parent_path()));
    }
    if (specs.empty()) refuse("the list of specs is empty");
    return specs;
  });
}

std::string Spec::json() const {
  // A source may have comments in another encoding.
  return write_object(kSpecKeys, *this).dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

}  // namespace kiln

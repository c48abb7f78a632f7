#include "compiler/json.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "support/error.h"
#include "support/names.h"

namespace kiln::compiler {
namespace {

/// Finds the faults that building the document would hide or choke on.
class Checker final : public Json::json_sax_t {
 public:
  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(std::int64_t /*value*/) override { return true; }
  bool number_unsigned(std::uint64_t /*value*/) override { return true; }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return true; }
  bool string(std::string& /*value*/) override { return true; }
  bool binary(Json::binary_t& /*value*/) override { return true; }

  bool start_object(std::size_t /*size*/) override {
    constexpr std::size_t kMaxDepth = 16;
    if (keys_.size() == kMaxDepth) refuse("the JSON is nested deeper than the limit of {}", kMaxDepth);
    keys_.emplace_back();
    return true;
  }
  bool end_object() override {
    keys_.pop_back();
    return true;
  }
  bool start_array(std::size_t size) override { return start_object(size); }
  bool end_array() override { return end_object(); }

  bool key(std::string& name) override {
    if (!keys_.back().insert(name).second) refuse("the key \"{}\" is repeated", name);
    return true;
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/, const Json::exception& error) override {
    const std::string_view message = error.what();
    refuse("invalid JSON: {:.300}", message.substr(message.find("] ") + 2));
  }

 private:
  std::vector<std::set<std::string>> keys_;  ///< For each open object or array.
};

}  // namespace

Json parse_json(std::string_view text) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) refuse("the text is UTF-16; save it as UTF-8");
  Checker checker;
  Json::sax_parse(text, &checker, Json::input_format_t::json, /*strict=*/true, /*ignore_comments=*/true);
  return Json::parse(text, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true);
}

void JsonField::must_be(std::string_view expected) const {
  refuse("{} must be {}, not {:.60}", path_, expected, value_->dump());
}

std::string JsonField::text() const {
  if (!value_->is_string()) must_be("a string");
  return value_->get<std::string>();
}

std::int64_t JsonField::integer() const {
  // Some programs write 64 as 64.0. Up to 2^53, nothing can have been lost.
  if (value_->is_number_float() && std::abs(number()) <= 0x1p53 && number() == std::trunc(number())) {
    return static_cast<std::int64_t>(number());
  }
  const bool too_large = value_->is_number_unsigned() && value_->get<std::uint64_t>() > INT64_MAX;
  if (!value_->is_number_integer() || too_large) must_be("an integer of at most 64 bits");
  return value_->get<std::int64_t>();
}

double JsonField::number() const {
  if (!value_->is_number()) must_be("a number");
  return value_->get<double>();
}

std::vector<JsonField> JsonField::items() const {
  if (!value_->is_array()) must_be("a list");
  std::vector<JsonField> fields;
  for (const Json& item : *value_) fields.emplace_back(item, fmt::format("{:.80}[{}]", path_, fields.size()));
  return fields;
}

std::vector<std::int64_t> JsonField::integers() const {
  std::vector<std::int64_t> values;
  std::ranges::transform(items(), back_inserter(values), &JsonField::integer);
  return values;
}

std::vector<std::string> JsonField::texts() const {
  std::vector<std::string> values;
  std::ranges::transform(items(), back_inserter(values), &JsonField::text);
  return values;
}

std::vector<std::pair<std::string, JsonField>> JsonField::members(const std::vector<std::string>& known) const {
  if (!value_->is_object()) must_be("an object");
  std::vector<std::pair<std::string, JsonField>> fields;
  for (const auto& [key, value] : value_->items()) {
    if (!known.empty() && !std::ranges::contains(known, key)) {
      refuse("{} has no key \"{}\"{}\nits keys are {}", path_, key, suggestion(key, known), fmt::join(known, ", "));
    }
    fields.emplace_back(key, JsonField(value, fmt::format("{:.80}.{}", path_, key)));
  }
  return fields;
}

Schedule read_schedule(const JsonField& field) {
  Schedule schedule;
  for (const auto& [name, value] : field.members()) {
    if (name == "template") {
      schedule.template_name = value.text();
    } else {
      schedule.knobs[name] = value.integer();
    }
  }
  return schedule;
}

Json json_of(const Schedule& schedule) {
  Json json = schedule.knobs;
  if (!schedule.template_name.empty()) json["template"] = schedule.template_name;
  return json;
}

}  // namespace kiln::compiler

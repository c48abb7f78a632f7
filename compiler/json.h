#pragma once

#include <nlohmann/json.hpp>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/schedule.hpp"

/// Reading the JSON that people write. This header is slow to compile: include it only where a format is defined.
namespace kiln::compiler {

using Json = nlohmann::json;

/// Accepts comments and a byte-order mark. Refuses a repeated key, and nesting that no format of kiln's has.
Json parse_json(std::string_view text);

/// A value, and the path to it for messages. Each accessor refuses a value of another kind.
class JsonField {
 public:
  JsonField(const Json& value, std::string path) : value_(&value), path_(std::move(path)) {}

  const Json& json() const { return *value_; }

  std::string text() const;
  std::int64_t integer() const;
  double number() const;
  std::vector<JsonField> items() const;
  std::vector<std::int64_t> integers() const;
  std::vector<std::string> texts() const;
  /// Of an object. If `known` is not empty, any other key is refused, with the nearest one suggested.
  std::vector<std::pair<std::string, JsonField>> members(const std::vector<std::string>& known = {}) const;

  [[noreturn]] void must_be(std::string_view expected) const;

 private:
  const Json* value_;
  std::string path_;
};

/// A schedule is an object of knobs, and perhaps a "template".
Schedule read_schedule(const JsonField& field);
Json json_of(const Schedule& schedule);

}  // namespace kiln::compiler

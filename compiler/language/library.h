#pragma once

#include <optional>
#include <string>
#include <vector>

namespace kiln::language {

/// A `def` or a `fn` of the library in `ops/`.
struct LibraryEntry {
  std::string name;
  bool is_def = false;
  std::string comment;  ///< The comment lines just above it, without their `#`. The first line is a summary.
  std::string source;   ///< From `def` or `fn` to its end.
};

/// Sorted by name.
const std::vector<LibraryEntry>& library_entries();

/// What a caller must know of a `def` before any shape is known. Everything is in the order declared.
struct Signature {
  struct Input {
    std::string name;
    bool optional = false;
  };
  struct Parameter {
    std::string name;
    std::optional<std::string> default_value;  ///< As kiln source. None if the parameter is required.
  };

  std::string name;
  std::vector<Input> inputs;
  std::vector<std::string> outputs;
  std::vector<std::string> real_outputs;  ///< Those that are not declared as integers or booleans.
  std::vector<Parameter> parameters;
};

/// The signature of the `def` that a `Request` with these three fields names. Refuses a syntax error or an unknown
/// name.
Signature signature(const std::string& source, const std::string& file_name, const std::string& op);

}  // namespace kiln::language

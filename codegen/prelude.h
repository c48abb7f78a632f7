#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "codegen/syntax.h"
#include "codegen/text.h"
#include "plan/target.h"

namespace kiln::codegen {

/// The helper functions at the top of a file: those that its kernels use, each after those that it uses itself.
class Prelude {
 public:
  explicit Prelude(const Target& target);

  const Target& target() const { return target_; }
  /// Whether the tables in helpers.h have a row for this name and type.
  bool has(std::string_view name, kir::Type type) const;
  /// Defines a helper from the tables, unless that is done, and returns what to call.
  std::string use(std::string_view name, kir::Type type, kir::Space space = kir::Space::global);
  /// The same for a helper whose text, in the notation of the tables, the caller has composed.
  std::string define(std::string_view name, kir::Type type, std::string_view text,
                     kir::Space space = kir::Space::global);
  /// Defines an array of these constants, unless that is done, and returns its name.
  std::string table(DType type, const std::string& entries);

  std::string text() const { return definitions_.text(); }

 private:
  struct Instance {
    std::string self;
    kir::Type type;
    kir::Space space;
  };

  std::optional<std::string> find(std::string_view name, kir::Type type) const;
  std::string expand(std::string_view text, const Instance& instance);
  /// Takes what follows a `$` off the front of `text`.
  std::string expand_placeholder(std::string_view& text, const Instance& instance);
  std::string expand_lanes(std::string_view text, int group, const Instance& instance);

  const Target& target_;
  std::set<std::string> defined_;
  std::map<std::string, std::string> tables_;  ///< Their names, by their types and entries.
  Writer definitions_;
};

}  // namespace kiln::codegen

#pragma once

#include <map>
#include <string>
#include <vector>

#include "kiln/spec.hpp"

namespace kiln::compiler {

/// The tuned schedules of one specialization on one device.
struct LockEntry {
  std::string op;
  std::string target;                          ///< Such as "ptx sm_90a".
  std::string device;                          ///< Its name.
  std::map<std::string, std::string> tensors;  ///< Such as "f32[8,3]".
  std::map<std::string, std::string> params;
  /// A digest of all but sizes and parameters. Within a family, a schedule may be borrowed.
  std::string family;
  /// A digest of the bound program, its layouts and its precision. It does not depend on kiln's build.
  std::string program;
  std::vector<Schedule> schedules;
  double microseconds = 0;
  double default_microseconds = 0;

  bool same_subject(const LockEntry& other) const {
    return program == other.program && target == other.target && device == other.device;
  }
};

/// Sorted, with one entry on each line.
std::string format_lock(const std::vector<LockEntry>& entries);
/// Refuses text that is damaged, or of another version.
std::vector<LockEntry> parse_lock(std::string_view text);
std::vector<LockEntry> read_lock(const std::string& path);

/// Adds entries, in place of any for the same subject. Neither another writer nor a kill can lose one.
void extend_lock(const std::string& path, const std::vector<LockEntry>& entries);

}  // namespace kiln::compiler

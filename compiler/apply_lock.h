#pragma once

#include "compiler/lock_file.h"
#include "plan/target.h"

namespace kiln::compiler {

/// The entry that tuning this spec would make, without schedules or times.
LockEntry subject_of(const Spec& spec, const Target& target, const std::string& device_name);

struct LockedSpec {
  Spec spec;
  std::string origin;  ///< Where its schedules came from; empty if no lock file is in use.
};

/// Afterwards the spec itself holds the schedules that its lock file has for it, or for the nearest entry whose
/// schedules suit it, so nothing later needs to know of the file. The device's name is empty where there is no device.
LockedSpec apply_lock(const Spec& spec, const Target& target, const std::string& device_name = {});

}  // namespace kiln::compiler

#include "compiler/apply_lock.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "compiler/dimension_order.h"
#include "compiler/pipeline.h"
#include "support/digest.h"
#include "support/error.h"
#include "support/files.h"

namespace kiln::compiler {
namespace {

constexpr std::size_t kKeyLength = 12;
constexpr std::size_t kMostBorrowings = 8;

std::string name_of(const Target& target) {
  constexpr std::array kBackends = {"opencl", "ptx", "host"};
  const std::string kind = target.backend != Backend::opencl ? target.architecture : target.is_simt() ? "gpu" : "cpu";
  return fmt::format("{} {}", kBackends[static_cast<int>(target.backend)], kind);
}

/// The stride of a dimension of size 1 means nothing, and libraries differ on it. Here it spans all that follows.
TensorType canonical(TensorType type) {
  std::vector<int64_t>& strides = type.strides;
  int64_t span = 1;
  for (std::size_t d = strides.size(); d-- > 0;) {
    if (type.shape[d] == 1) strides[d] = span;
    span = std::max(span, std::abs(strides[d]) * type.shape[d]);
  }
  return type;
}

LockEntry subject_of(const Spec& spec, const ir::Program& program, const Target& target, const std::string& device) {
  LockEntry entry{.op = program.name, .target = name_of(target), .device = device};
  for (const auto& [name, value] : spec.params) entry.params[name] = value.source();
  std::string family =
      fmt::format("{} {} {}", program.name, static_cast<int>(spec.precision), fmt::join(spec.grad, ","));
  std::string details = fmt::format("{} {}", to_string(program), fmt::join(spec.dynamic, ","));
  const Interface tensors = interface_of(program);
  for (const auto* list : {&tensors.inputs, &tensors.outputs}) {
    for (const auto& [name, type, same_as] : *list) {
      entry.tensors[name] = fmt::format("{}[{}]", kiln::name_of(type.dtype), fmt::join(type.shape, ","));
      family += fmt::format(" {} {} {}", name, kiln::name_of(type.dtype), fmt::join(order_of(canonical(type)), ","));
      details += fmt::format(" {} {} {}", fmt::join(canonical(type).strides, ","), type.offset, same_as);
    }
  }
  // A search under the spec's constraints must not displace a free one.
  details += Spec{.schedule = spec.schedule, .group_schedules = spec.group_schedules}.json();
  entry.family = digest(family).substr(0, kKeyLength);
  entry.program = digest(family + details).substr(0, kKeyLength);
  return entry;
}

/// Roughly, in doublings of one size. It is 0 only for the same program.
double distance(const LockEntry& entry, const LockEntry& wanted) {
  constexpr double kOtherDevice = 8;
  constexpr double kOtherParameters = 4;
  constexpr double kOtherProgram = 0.01;
  double total = wanted.device.empty() || entry.device == wanted.device ? 0 : kOtherDevice;
  if (entry.program == wanted.program) return total;
  total += kOtherProgram + (entry.params == wanted.params ? 0 : kOtherParameters);
  for (const auto& [name, type] : wanted.tensors) {
    if (!entry.tensors.contains(name)) continue;
    const std::vector<int64_t> ours = *TensorSpec::parse(type).shape;
    const std::vector<int64_t> theirs = *TensorSpec::parse(entry.tensors.at(name)).shape;
    for (std::size_t d = 0; d < std::min(ours.size(), theirs.size()); ++d) {
      total += std::abs(std::log2((static_cast<double>(ours[d]) + 1) / (static_cast<double>(theirs[d]) + 1)));
    }
  }
  return total;
}

/// A knob that the spec both fixes and lists in `tune.space` is only fixed until it is tuned.
bool keeps_request(const Spec& spec, const std::vector<Schedule>& schedules) {
  for (std::size_t group = 0; group < schedules.size(); ++group) {
    const Schedule& tuned = schedules[group];
    const Schedule request =
        overlay(spec.schedule, group < spec.group_schedules.size() ? spec.group_schedules[group] : Schedule{});
    if (!request.template_name.empty() && request.template_name != tuned.template_name) return false;
    for (const auto& [knob, value] : request.knobs) {
      const auto found = tuned.knobs.find(knob);
      if (!spec.tune.space.contains(knob) && (found == tuned.knobs.end() || found->second != value)) return false;
    }
  }
  return true;
}

bool suits(const LockEntry& entry, const Spec& spec, const Target& target) {
  if (!keeps_request(spec, entry.schedules)) return false;
  try {
    run_pipeline(scheduled(spec, entry.schedules), target, Stage::groups);
  } catch (const UserError&) {
    return false;  // Its schedules are for other sizes, or for another version's templates.
  }
  return true;
}

}  // namespace

LockEntry subject_of(const Spec& spec, const Target& target, const std::string& device_name) {
  return subject_of(spec, run_pipeline(spec, target, Stage::tensor).program, target, device_name);
}

LockedSpec apply_lock(const Spec& spec, const Target& target, const std::string& device_name) {
  const std::string path = spec.lock.value_or(environment("KILN_LOCK"));
  if (path.empty()) return {spec};
  Spec unlocked = spec;
  unlocked.lock = "";

  const LockEntry wanted = subject_of(spec, target, device_name);
  std::multimap<double, LockEntry> nearest;
  for (LockEntry& entry : read_lock(path)) {
    if (entry.family != wanted.family || entry.target != wanted.target) continue;
    const double away = distance(entry, wanted);
    nearest.emplace(away, std::move(entry));
  }
  std::size_t tried = 0;
  for (const auto& [away, entry] : nearest) {
    if (tried++ == kMostBorrowings) break;
    if (!suits(entry, unlocked, target)) continue;
    const Spec locked = scheduled(unlocked, entry.schedules);
    if (away == 0) return {locked, fmt::format("tuned, from {}", path)};
    std::vector<std::string> tensors;
    for (const auto& [name, type] : entry.tensors) tensors.push_back(name + "=" + type);
    return {locked,
            fmt::format("borrowed from the entry of {} for {} on {}", path, fmt::join(tensors, " "), entry.device)};
  }
  const bool free = spec.schedule == Schedule{} && spec.group_schedules.empty();
  return {unlocked, fmt::format("{}; {} has nothing that suits", free ? "default" : "spec", path)};
}

}  // namespace kiln::compiler

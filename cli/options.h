#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "kiln/tune.hpp"

namespace kiln::cli {

/// Where `tune` writes, and the other commands look, unless a flag or KILN_LOCK says otherwise.
inline constexpr const char* kDefaultLock = "kiln.lock.json";

inline const std::vector<std::pair<std::string, Stage>> kStages = {
    {"tensor", Stage::tensor}, {"groups", Stage::groups}, {"kernel", Stage::kernel}, {"opencl", Stage::opencl},
    {"llvm", Stage::llvm},     {"ptx", Stage::ptx},       {"launch", Stage::launch}};

/// The arguments of all commands, as typed. A list holds one `NAME=VALUE` for each use of its flag.
struct Options {
  std::string spec;
  std::string op;
  std::vector<std::string> params;
  std::vector<std::string> tensors;
  std::vector<std::string> knobs;
  std::vector<std::string> grad;
  std::vector<std::string> dynamic;
  std::string precision;
  std::string device;
  std::optional<std::string> lock;

  std::vector<std::string> inputs;
  std::vector<std::string> outputs;

  std::string target = "opencl";
  std::string architecture;
  std::string stage;
  std::string output_path;

  std::optional<double> budget_seconds;
  double timeout_seconds = TuneOptions().timeout_seconds;
  std::string report_path;
  std::string results_path;

  bool force = false;
  bool json = false;
  bool clear = false;
};

/// Splits each `NAME=VALUE` that `flag` was given. Refuses a name that is given twice.
std::map<std::string, std::string> assignments(std::string_view flag, const std::vector<std::string>& texts);

/// The specs that SPEC names, each changed as the flags say.
std::vector<Spec> load_specs(const Options& options);
/// The same, for a command that takes no list.
Spec load_spec(const Options& options);

Device open_device(const Options& options);

}  // namespace kiln::cli

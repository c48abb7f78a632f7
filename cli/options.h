#pragma once

#include <map>
#include <string>
#include <vector>

#include "kiln/device.hpp"
#include "kiln/spec.hpp"

namespace kiln::cli {

/// The arguments of all commands, as typed. A list holds one `NAME=VALUE` for each use of its flag.
struct Options {
  std::string spec;
  std::string op;
  std::vector<std::string> params;
  std::vector<std::string> tensors;
  std::vector<std::string> knobs;
  std::string precision;
  std::string device;

  std::vector<std::string> inputs;
  std::vector<std::string> outputs;

  std::string target = "opencl";
  std::string architecture;
  std::string stage;
  std::string output_path;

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

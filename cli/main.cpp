#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include "cli/commands.h"
#include "kiln/inspect.hpp"

namespace kiln::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kBadInput = 2;

/// A flag that may be repeated, with one value each time.
void add_list(CLI::App& command, const std::string& flag, std::vector<std::string>& values, const std::string& form,
              const std::string& help) {
  command.add_option(flag, values, help)->allow_extra_args(false)->type_name(form);
}

void add_spec(CLI::App& command, Options& options) {
  command.add_option("SPEC", options.spec, "A .json spec, a .kiln file or a library operation's name")->required();
  command.add_option("--op", options.op, "The def to take from the file, if not the last")->type_name("NAME");
  add_list(command, "--set", options.params, "NAME=VALUE", "Set a parameter, such as stride=2");
  add_list(command, "--tensor", options.tensors, "NAME=TYPE", "Set a tensor's type, such as x=f32[8,3,64,64]");
  add_list(command, "--schedule", options.knobs, "KNOB=VALUE", "Fix a knob, such as vector_width=4");
  add_list(command, "--dynamic", options.dynamic, "SIZE", "Keep this size, or pack of sizes, a run-time value");
  add_list(command, "--grad", options.grad, "NAME", "Take the gradient with respect to this input instead");
  command.add_option("--precision", options.precision, "Whether f32 products may be rounded to tf32")
      ->check(CLI::IsMember({"exact", "tf32"}));
  command
      .add_option_function<std::string>(
          "--lock", [&options](const std::string& path) { options.lock = path; },
          fmt::format("The file of tuned schedules: {} by default, '' for none", kDefaultLock))
      ->envname("KILN_LOCK")
      ->type_name("FILE");
}

void add_spec_and_device(CLI::App& command, Options& options) {
  add_spec(command, options);
  command.add_option("--device", options.device, "cuda[:N], opencl[:N] or cpu; the best one present by default")
      ->type_name("DEVICE");
}

void add_run(CLI::App& command, Options& options) {
  add_spec_and_device(command, options);
  add_list(command, "--in", options.inputs, "NAME=FILE", "Read an input from a .npy or .png file");
  add_list(command, "--out", options.outputs, "NAME=FILE", "Write an output to a .npy or .png file");
}

void add_spec_and_target(CLI::App& command, Options& options) {
  add_spec(command, options);
  command.add_option("--target", options.target, "The back end")
      ->check(CLI::IsMember({"opencl", "ptx", "host"}))
      ->capture_default_str();
  command.add_option("--arch", options.architecture,
                     "For ptx: sm_70 to sm_90a, the default. For host: x86-64, x86-64-v3, x86-64-v4 or aarch64");
}

void add_export(CLI::App& command, Options& options) {
  add_spec_and_target(command, options);
  command.add_option("-o,--output", options.output_path, "The bundle to write")->type_name("FILE")->required();
}

void add_emit(CLI::App& command, Options& options) {
  add_spec_and_target(command, options);
  auto* stage = command.add_option("--stage", options.stage, "Print this stage instead of the last")
                    ->check(CLI::IsMember(kStages));
  command.add_option("-o,--output", options.output_path, "Write every stage to this folder")
      ->type_name("DIR")
      ->excludes(stage);
}

void add_bench(CLI::App& command, Options& options) {
  add_spec_and_device(command, options);
  command.add_flag("--json", options.json, "Print one line of JSON for each spec");
}

void add_tune(CLI::App& command, Options& options) {
  add_spec_and_device(command, options);
  command.add_option("--budget", options.budget_seconds, "For each spec, in place of its own; 10 if it has none")
      ->type_name("SECONDS");
  command.add_option("--timeout", options.timeout_seconds, "For compiling one candidate, and for running it")
      ->type_name("SECONDS")
      ->capture_default_str();
  command.add_flag("--force", options.force, "Also tune what the lock file has already");
  command.add_option("--report", options.report_path, "Write a web page with tables and plots")->type_name("FILE");
  command.add_option("--results", options.results_path, "Write every measurement in the T4 format")->type_name("FILE");
}

void add_ops(CLI::App& command, Options& options) {
  command.add_option("NAME", options.op, "Show this operation's heading and description");
}

void add_cache(CLI::App& command, Options& options) { command.add_flag("--clear", options.clear, "Empty the cache"); }

struct Command {
  const char* name;
  const char* summary;
  void (*add_arguments)(CLI::App&, Options&);
  void (*execute)(const Options&);
};

constexpr Command kCommands[] = {
    {"run", "Run a program, or a bundle, on files", add_run, run_command},
    {"emit", "Print the generated code; needs no device", add_emit, emit_command},
    {"export", "Compile ahead of time, to a bundle; needs no device", add_export, export_command},
    {"explain", "Show what was fused and how each kernel is scheduled", add_spec_and_device, explain_command},
    {"check", "Compare with the reference interpreter on random data", add_spec_and_device, check_command},
    {"bench", "Time a call and its compilation", add_bench, bench_command},
    {"tune", "Search schedules, and record the best in a lock file", add_tune, tune_command},
    {"grad", "Print the gradient as kiln source", add_spec, grad_command},
    {"ops", "List the library's operations", add_ops, ops_command},
    {"devices", "List the devices", [](CLI::App&, Options&) {}, devices_command},
    {"cache", "Show or clear the cache of compiled kernels", add_cache, cache_command},
};

int report(std::string_view message, int status) {
  // An error in a program already starts with its place, as compilers print it.
  const bool placed = message.substr(0, message.find('\n')).contains(": error: ");
  fmt::print(stderr, "{}{}\n", placed ? "" : "kiln: error: ", message);
  return status;
}

int execute(int argc, char** argv) {
  CLI::App app("kiln compiles tensor expressions to OpenCL C, PTX or host code, and runs them.", "kiln");
  app.set_version_flag("--version", fmt::format("kiln {}", version()));
  app.require_subcommand(0, 1);
  Options options;
  for (const Command& command : kCommands)
    command.add_arguments(*app.add_subcommand(command.name, command.summary), options);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    return report(fmt::format("{} (see --help)", error.what()), kBadInput);
  }
  for (const Command& command : kCommands) {
    if (!app.got_subcommand(command.name)) continue;
    command.execute(options);
    return std::fflush(stdout) == 0 ? 0 : report("cannot write to standard output", kFailure);
  }
  fmt::print(stderr, "{}", app.help());
  return kBadInput;
}

}  // namespace
}  // namespace kiln::cli

int main(int argc, char** argv) {
  using namespace kiln::cli;
  try {
    return execute(argc, argv);
  } catch (const kiln::UserError& error) {
    return report(error.what(), kBadInput);
  } catch (const std::bad_alloc&) {
    return report("the tensors do not fit in the host's memory", kFailure);
  } catch (const std::exception& error) {
    return report(error.what(), kFailure);
  }
}

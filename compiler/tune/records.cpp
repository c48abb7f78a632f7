// The tuner's data as JSON: for its workers, for other processes, and in the T4 format.

#include "compiler/json.h"
#include "compiler/tune/protocol.h"
#include "support/error.h"

namespace kiln {

using compiler::Json;

// The library finds these by their names.
static void to_json(Json& json, const Schedule& schedule) { json = compiler::json_of(schedule); }
static void from_json(const Json& json, Schedule& schedule) { schedule = compiler::read_schedule({json, "schedule"}); }
static void to_json(Json& json, const Spec& spec) { json = spec.json(); }
static void from_json(const Json& json, Spec& spec) { spec = Spec::parse(json.get<std::string>()); }
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Trial, schedules, outcome, message, compile_ms, samples, final_samples)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Tuning, title, device, status, trials, best, untried, seconds, floor_microseconds,
                                   source, lock)

namespace {

/// A driver's message, or a comment in a program, may be in any encoding.
std::string text_of(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

Json t4_result(const Tuning& tuning, const Trial& trial) {
  constexpr std::array kInvalidities = {"correct", "compile", "runtime", "timeout", "correctness"};
  Json configuration = {{"kernel", tuning.title}};
  for (std::size_t group = 0; group < trial.schedules.size(); ++group) {
    const Json settings = trial.schedules[group];
    for (const auto& [knob, value] : settings.items()) configuration[trial.label(group, knob)] = value;
  }
  const bool correct = trial.outcome == Trial::Outcome::correct;
  std::vector<double> milliseconds;
  for (const auto* samples : {&trial.samples, &trial.final_samples}) {
    for (const double microseconds : *samples) milliseconds.push_back(microseconds / 1e3);
  }
  const Json time = correct ? Json(trial.microseconds() / 1e3) : Json(trial.message);
  return {{"configuration", configuration},
          {"times", {{"compilation_time", trial.compile_ms}, {"runtimes", milliseconds}}},
          {"invalidity", kInvalidities[static_cast<std::size_t>(trial.outcome)]},
          {"correctness", correct ? 1 : 0},
          {"measurements", Json::array({{{"name", "time"}, {"value", time}, {"unit", "ms"}}})},
          {"objectives", {"time"}}};
}

}  // namespace

std::string Tuning::json() const { return text_of(*this); }

Tuning Tuning::parse(std::string_view json) {
  try {
    return Json::parse(json).get<Tuning>();
  } catch (const Json::exception& error) {
    refuse("this is not a tuning's result: {}", error.what());
  }
}

std::string tuning_results(List<Tuning> tunings) {
  Json results = Json::array();
  for (const Tuning& tuning : tunings) {
    for (const Trial& trial : tuning.trials) results.push_back(t4_result(tuning, trial));
  }
  return text_of({{"schema_version", "1.0.0"}, {"metadata", {{"timeunit", "milliseconds"}}}, {"results", results}}, 1) +
         "\n";
}

namespace tuner {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Request, action, device, spec, samples, cutoff_microseconds)

std::string encode(const Request& request) { return text_of(request); }
Request decode_request(std::string_view line) { return Json::parse(line).get<Request>(); }
std::string encode(const Trial& trial) { return text_of(trial); }
Trial decode_trial(std::string_view line) { return Json::parse(line).get<Trial>(); }

}  // namespace tuner
}  // namespace kiln

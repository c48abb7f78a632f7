#include "python/tuning.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "kiln/tune.hpp"

namespace nb = nanobind;

namespace kiln::python {
namespace {

/// Ctrl-C ends the search, which keeps its best so far, and is raised afterwards.
std::vector<Tuning> tune_until_signal(const std::vector<Spec>& specs, const Device& device, const std::string& lock,
                                      bool force, std::optional<double> budget_seconds, double timeout_seconds) {
  std::optional<nb::python_error> raised;
  const auto no_signal = [&](const TuneProgress&) {
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) raised.emplace();
    return !raised;
  };
  std::vector<Tuning> tunings;
  {
    const nb::gil_scoped_release released;
    tunings = tune(specs, device, {lock, force, budget_seconds, timeout_seconds, no_signal});
  }
  if (raised) throw nb::python_error(std::move(*raised));
  return tunings;
}

}  // namespace

void bind_tuning(nb::module_& module) {
  nb::enum_<Trial::Outcome>(module, "Outcome")
      .value("correct", Trial::Outcome::correct)
      .value("not_compiled", Trial::Outcome::not_compiled)
      .value("crashed", Trial::Outcome::crashed)
      .value("timed_out", Trial::Outcome::timed_out)
      .value("wrong", Trial::Outcome::wrong);
  nb::enum_<Tuning::Status>(module, "Status")
      .value("tuned", Tuning::Status::tuned)
      .value("interrupted", Tuning::Status::interrupted)
      .value("locked", Tuning::Status::locked)
      .value("failed", Tuning::Status::failed);
  nb::class_<Trial>(module, "Trial")
      .def_ro("schedules", &Trial::schedules)
      .def_ro("outcome", &Trial::outcome)
      .def_ro("message", &Trial::message)
      .def_prop_ro("microseconds", [](const Trial& trial) {
        return trial.outcome == Trial::Outcome::correct ? std::optional(trial.microseconds()) : std::nullopt;
      });
  nb::class_<Tuning>(module, "Tuning")
      .def_ro("title", &Tuning::title)
      .def_ro("status", &Tuning::status)
      .def_ro("trials", &Tuning::trials)
      .def_ro("best", &Tuning::best)
      .def_ro("untried", &Tuning::untried)
      .def_ro("seconds", &Tuning::seconds)
      .def_ro("lock", &Tuning::lock)
      .def("summary", &Tuning::summary)
      .def("json", &Tuning::json)
      .def_static("parse", &Tuning::parse);
  module.def("tune", &tune_until_signal, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
  module.def("add_to_lock", &add_to_lock, nb::call_guard<nb::gil_scoped_release>());
  module.def("tuning_report", [](const std::vector<Tuning>& tunings) { return tuning_report(tunings); });
  module.def("tuning_results", [](const std::vector<Tuning>& tunings) { return tuning_results(tunings); });
}

}  // namespace kiln::python

// The HTML report. It has no script, and refers to no other file.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "kiln/tune.hpp"

namespace kiln {
namespace {

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>kiln tuning report</title>
<style>
:root { color-scheme: light dark; --faint: #8885; --trial: #3b7dd8; --best: #1a9850; --default: #e08214; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem; }
h2 { font-size: 1.15rem; margin-top: 2.5rem; padding-top: 1rem; border-top: 1px solid var(--faint); }
summary { cursor: pointer; margin: .6rem 0; font-weight: 600; }
.scroll, pre { max-height: 26rem; overflow: auto; border: 1px solid var(--faint); border-radius: 4px; }
pre { padding: .75rem; font-size: 13px; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { padding: .15rem .7rem; text-align: left; border-bottom: 1px solid var(--faint); }
th:nth-child(-n+3), td:nth-child(-n+3) { text-align: right; white-space: nowrap; }
svg { width: 340px; max-width: 100%; margin-right: 1rem; font-size: 11px; fill: currentColor; }
line { stroke: var(--faint); }
.trial { color: var(--trial); } .best { color: var(--best); } .default { color: var(--default); }
circle { fill: currentColor; } circle.trial { opacity: .5; }
</style>
<h1>kiln tuning report</h1>
)";

std::string escaped(std::string_view text) {
  std::string html;
  for (const char letter : text) {
    html += letter == '<' ? "&lt;" : letter == '>' ? "&gt;" : letter == '&' ? "&amp;" : std::string(1, letter);
  }
  return html;
}

double to_three_figures(double value) {
  const double unit = std::pow(10, std::floor(std::log10(value)) - 2);
  return std::round(value / unit) * unit;
}

struct Point {
  double microseconds;
  std::string_view kind;  ///< Its class in the style sheet.
};

/// The trials at each value of one knob.
using Columns = std::map<std::int64_t, std::vector<Point>>;

/// Times on a logarithmic scale, which all of a tuning's plots share.
class Plot {
 public:
  Plot(double fastest, double slowest) : bottom_(std::log(fastest * 0.95)), top_(std::log(slowest * 1.05)) {}

  std::string svg(const std::string& knob, const Columns& columns) const {
    constexpr int kGridLines = 5;
    constexpr std::size_t kMostLabels = 10;
    std::string shapes;
    for (int line = 0; line < kGridLines; ++line) {
      const double time = to_three_figures(std::exp(std::lerp(bottom_, top_, line / (kGridLines - 1.0))));
      shapes += fmt::format(R"(<line x1="{0}" x2="{1}" y1="{2:.1f}" y2="{2:.1f}"/>)"
                            R"(<text x="{3}" y="{2:.1f}" dy="4" text-anchor="end">{4:.{5}f}</text>)",
                            kLeft, kWidth, y_of(time), kLeft - 5, time, time < 100 ? 1 : 0);
    }
    std::size_t place = 0;
    for (const auto& [value, points] : columns) {
      const double x =
          kLeft + (kWidth - kLeft) * (static_cast<double>(place) + 0.5) / static_cast<double>(columns.size());
      if (place++ % (1 + columns.size() / kMostLabels) == 0) {
        shapes += fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{}</text>)", x, kBottom + 15, value);
      }
      for (const auto& [time, kind] : points) {
        shapes += fmt::format(R"(<circle class="{}" cx="{:.1f}" cy="{:.1f}" r="{}"><title>{:.1f} µs</title></circle>)",
                              kind, x, y_of(time), kind == "trial" ? 3 : 5, time);
      }
    }
    return fmt::format(R"(<svg viewBox="0 0 {0} {1}" role="img"><title>Time against {2}</title>{3})"
                       R"(<text x="{4}" y="{5}" text-anchor="middle" font-weight="bold">{2}</text></svg>)"
                       "\n",
                       kWidth, kBottom + 45, escaped(knob), shapes, (kLeft + kWidth) / 2, kBottom + 32);
  }

 private:
  static constexpr int kWidth = 340;
  static constexpr int kLeft = 50;
  static constexpr int kTop = 10;
  static constexpr int kBottom = 170;

  double y_of(double microseconds) const {
    return std::lerp(kBottom, kTop, (std::log(microseconds) - bottom_) / (top_ - bottom_));
  }

  double bottom_;
  double top_;
};

std::string plots_of(const Tuning& tuning) {
  std::map<std::string, Columns> knobs;
  std::vector<double> times;
  const auto add = [&](const Trial& trial, std::string_view kind) {
    if (trial.outcome != Trial::Outcome::correct || trial.microseconds() <= 0) return;
    times.push_back(trial.microseconds());
    for (std::size_t group = 0; group < trial.schedules.size(); ++group) {
      for (const auto& [knob, value] : trial.schedules[group].knobs) {
        knobs[trial.label(group, knob)][value].push_back({times.back(), kind});
      }
    }
  };
  for (const Trial& trial : tuning.trials) add(trial, "trial");
  add(tuning.trials.front(), "default");
  add(tuning.trials[tuning.best], "best");
  std::erase_if(knobs, [](const auto& knob) { return knob.second.size() < 2; });
  if (knobs.empty()) return "";

  const Plot plot(std::ranges::min(times), std::ranges::max(times));
  std::string html = R"(<p>Microseconds against each knob that varied: <span class="best">● best</span> &nbsp;
<span class="default">● default</span> &nbsp; <span class="trial">● others</span></p>)";
  for (const auto& [knob, columns] : knobs) html += plot.svg(knob, columns);
  return html;
}

std::string table_of(const Tuning& tuning) {
  std::string html;
  for (const std::vector<std::string>& row : tuning.table()) {
    const std::string_view tag = html.empty() ? "th" : "td";
    html += "<tr>";
    for (const std::string& cell : row) html += fmt::format("<{0}>{1}</{0}>", tag, escaped(cell));
    html += "</tr>\n";
  }
  return fmt::format("<div class=\"scroll\"><table>\n{}</table></div>\n", html);
}

}  // namespace

std::string tuning_report(List<Tuning> tunings) {
  std::string html(kHead);
  for (const Tuning& tuning : tunings) {
    html += fmt::format("<h2>{}</h2>\n<p>On {}. {}</p>\n", escaped(tuning.title), escaped(tuning.device),
                        escaped(tuning.summary()));
    if (!tuning.trials.empty()) html += plots_of(tuning) + table_of(tuning);
    if (tuning.source.empty()) continue;
    html += fmt::format("<details open><summary>The winning kernel</summary><pre>{}</pre></details>\n",
                        escaped(tuning.source));
  }
  return html + "</html>\n";
}

}  // namespace kiln

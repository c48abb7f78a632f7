#include "templates/contraction/search.h"

#include <algorithm>
#include <array>
#include <map>

#include "templates/candidates.h"
#include "templates/contraction/boxes.h"
#include "templates/contraction/cost.h"
#include "templates/contraction/forms.h"
#include "templates/contraction/knobs.h"

namespace kiln::templates::contraction {
namespace {

constexpr std::size_t kMostCandidates = 32;
constexpr int64_t kMostSums = 48 * 1024;  // More would not fit in a processor's registers.

/// Schedules of one family differ only in their steps and in the layout of their units. The best stands for all.
using Family = std::pair<Form, std::array<int64_t, 8>>;

Family family_of(const Tiling& tiling) {
  return {tiling.gemm.form,
          {tiling.atom->threads, tiling.packed, tiling.threads, tiling.resident, tiling.batches, tiling.rows,
           tiling.columns, tiling.splits > 1}};
}

class Search {
 public:
  Search(const Problem& problem, const Knobs& fixed)
      : problem_(problem), fixed_(fixed), candidates_(fixed, problem.target) {}

  void add(const Gemm& gemm) {
    const auto [fold, swap, merge, stack] = gemm.form;
    if (!allows("fold", fold) || !allows("swap", swap) || !allows("merge", merge) || !allows("stack", stack)) return;
    const std::size_t before = found_.size();
    for (bool asynchronous : {true, false}) {
      const kir::MultiplyAtom* atom = find_atom(problem_.target, gemm.type, asynchronous);
      // The older atoms are never faster where both kinds fit.
      if (atom && allows("warpgroups", asynchronous) && found_.size() == before) add_tiles(gemm, *atom);
    }
  }

  std::vector<Knobs> ranked() && {
    for (const auto& [family, found] : found_) {
      candidates_.add(knobs_of(Tiling(problem_, *found.gemm, found.settings)), found.cycles);
    }
    std::vector<Knobs> result = std::move(candidates_).best_first();
    result.resize(std::min(result.size(), kMostCandidates));
    return result;
  }

 private:
  struct Found {
    double cycles;
    const Gemm* gemm;
    Settings settings;
  };

  bool allows(std::string_view name, int64_t value) const {
    const auto knob = fixed_.find(name);
    return knob == fixed_.end() || knob->second == value;
  }

  static void place(Tiles& tiles, const std::vector<AxisId>& axes, const Box& box) {
    for (std::size_t i = 0; i < axes.size(); ++i) tiles[axes[i]] = box[i];
  }

  void add_tiles(const Gemm& gemm, const kir::MultiplyAtom& atom) {
    std::vector<Tiles> outputs = {Tiles(gemm.axes.size(), 1)};
    for (Role role : {Role::batch, Role::row, Role::column}) {
      std::vector<Tiles> extended;
      for (const Box& box : promising_boxes(gemm, role, atom, fixed_)) {
        for (Tiles tiles : outputs) {
          place(tiles, gemm.axes_of(role), box);
          extended.push_back(std::move(tiles));
        }
      }
      outputs = std::move(extended);
    }
    depth_axes_ = gemm.axes_of(Role::depth);
    depth_boxes_ = promising_boxes(gemm, Role::depth, atom, fixed_);
    for (Tiles& tiles : outputs) add_units(gemm, {.atom = &atom, .tiles = std::move(tiles)});
  }

  void add_units(const Gemm& gemm, Settings settings) {
    const kir::MultiplyAtom& atom = *settings.atom;
    settings.vector_width = candidates_.values("vector_width", {16}).front();
    for (int threads : candidates_.threads({128, 256, 384, 512})) {
      for (int units : candidates_.values("column_units", {1, 2, atom.asynchronous() ? 0 : 4})) {
        if (threads % (atom.threads * units) != 0) continue;
        settings.threads = threads;
        settings.column_units = units;
        if (is_promising(Tiling(problem_, gemm, settings))) add_steps(gemm, settings);
      }
    }
  }

  /// Whether the units have neither too much to hold nor, unless the user insists, mostly padding.
  bool is_promising(const Tiling& tiling) const {
    const int64_t sums = tiling.sums();
    const int64_t used = tiling.batches * tiling.size(Role::row) * tiling.size(Role::column);
    const bool is_least = tiling.threads == 128 && tiling.column_units == 1;
    return sums <= std::min(kMostSums, int64_t{200} * tiling.threads) &&
           (5 * used >= 3 * sums || is_least || fixed_.contains("threads") || fixed_.contains("column_units"));
  }

  void add_steps(const Gemm& gemm, Settings settings) {
    for (bool packed : {false, true}) {
      if (!allows("pack", packed) || (packed && !has_filter(gemm) && !fixed_.contains("pack"))) continue;
      settings.packed = packed;
      for (const Box& box : depth_boxes_) {
        place(settings.tiles, depth_axes_, box);
        Tiling tiling(problem_, gemm, settings);
        if (tiling.stage_bytes() > problem_.target.local_bytes) break;
        add_launches(tiling);
      }
    }
  }

  void add_launches(Tiling& tiling) {
    const int64_t all_steps = tiling.count(Role::depth);
    tiling.splits = 1;
    const int64_t tiles = tiling.jobs();
    for (int resident : candidates_.values("resident", {1, 2, 3, 4})) {
      tiling.resident = resident;
      if (!choose_stages(tiling)) return;
      const int64_t filling = std::clamp<int64_t>(problem_.target.processors * resident / tiles, 1, all_steps);
      const auto even = static_cast<int>(ceil_div(all_steps, ceil_div(all_steps, filling)));
      for (int splits : candidates_.values("splits", {1, even})) {
        if (splits > all_steps) continue;
        tiling.splits = splits;
        tiling.steps = ceil_div(all_steps, splits);
        record(tiling);
      }
    }
  }

  bool choose_stages(Tiling& tiling) const {
    for (int stages : candidates_.values("stages", {4, 3, 2})) {
      tiling.stages = stages;
      if (stages >= 2 && fits(tiling, problem_.target)) return true;
    }
    return false;
  }

  void record(const Tiling& tiling) {
    const double cycles = estimate_cycles(problem_, tiling);
    const auto [entry, is_new] = found_.try_emplace(family_of(tiling));
    if (is_new || cycles < entry->second.cycles) entry->second = {cycles, &tiling.gemm, static_cast<Settings>(tiling)};
  }

  const Problem& problem_;
  const Knobs& fixed_;
  Candidates candidates_;
  std::vector<AxisId> depth_axes_;
  std::vector<Box> depth_boxes_;
  std::map<Family, Found> found_;
};

}  // namespace

std::vector<Knobs> search_schedules(const Problem& problem, const Knobs& fixed) {
  const std::vector<Gemm> forms = useful_forms(problem);
  Search search(problem, fixed);
  for (const Gemm& gemm : forms) search.add(gemm);
  return std::move(search).ranked();
}

}  // namespace kiln::templates::contraction

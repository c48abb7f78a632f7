#include "templates/contraction/search.h"

#include <algorithm>
#include <array>
#include <map>

#include "templates/candidates.h"
#include "templates/contraction/boxes.h"
#include "templates/contraction/cost.h"
#include "templates/contraction/forms.h"
#include "templates/contraction/knobs.h"
#include "templates/contraction/resources.h"

namespace kiln::templates::contraction {
namespace {

constexpr std::size_t kMostShapes = 24;
constexpr std::size_t kMostCandidates = 96;
constexpr int64_t kMostSums = 48 * 1024;  // More would not fit in a processor's registers.

/// The ways to share out loading, multiplying and finishing.
struct Tasks {
  bool relays;
  int teams;
  TrayHolds tray_holds;
};
constexpr Tasks kTasks[] = {{false, 1, TrayHolds::nothing}, {true, 1, TrayHolds::nothing},
                            {true, 2, TrayHolds::nothing},  {false, 1, TrayHolds::sums},
                            {true, 1, TrayHolds::sums},     {true, 1, TrayHolds::results}};

/// Schedules of one family differ only in their steps and in the layout of their units. The best stands for all.
using Family = std::pair<Form, std::array<int64_t, 13>>;

Family family_of(const Tiling& tiling) {
  return {tiling.gemm.form,
          {tiling.atom->threads, tiling.packed, tiling.threads, tiling.resident, tiling.batches, tiling.rows,
           tiling.columns, tiling.splits > 1, tiling.relays, tiling.patch_is_box, tiling.panel_is_boxes, tiling.teams,
           static_cast<int>(tiling.tray_holds)}};
}

/// Lists the shapes that a tile of the output and its units can have, and then tries every way to run the likeliest.
class Search {
 public:
  Search(const Problem& problem, const Knobs& fixed)
      : problem_(problem), fixed_(fixed), candidates_(fixed, problem.target) {}

  void add(const Gemm& gemm) {
    const auto [fold, swap, merge, spread] = gemm.form;
    if (!allows("fold", fold) || !allows("swap", swap) || !allows("merge", merge) || !allows("spread", spread)) return;
    const std::size_t before = shapes_.size();
    for (bool asynchronous : {true, false}) {
      const kir::MultiplyAtom* atom = find_atom(problem_.target, gemm.type, asynchronous);
      // The older atoms are never faster where both kinds fit.
      if (atom && allows("warpgroups", asynchronous) && shapes_.size() == before) add_tiles(gemm, *atom);
    }
  }

  std::vector<Knobs> ranked() && {
    std::ranges::sort(shapes_, {}, &Found::cycles);
    for (std::size_t tried = 0; const Found& shape : shapes_) {
      const int64_t before = recorded_;
      add_steps(*shape.gemm, shape.settings);
      if (recorded_ > before && ++tried == kMostShapes) break;
    }
    std::vector<const Found*> best;
    for (const auto& [family, found] : found_) best.push_back(&found);
    std::ranges::sort(best, {}, &Found::cycles);
    best.resize(std::min(best.size(), kMostCandidates));
    for (const Found* found : best) candidates_.add(knobs_of(*found->gemm, found->settings), found->cycles);
    return std::move(candidates_).best_first();
  }

 private:
  struct Found {
    double cycles;
    const Gemm* gemm;
    Settings settings;
  };

  bool allows(std::string_view knob, int64_t value) const { return templates::allows(fixed_, knob, value); }

  static void place(Tiles& tiles, const std::vector<AxisId>& axes, const Box& box) {
    for (std::size_t i = 0; i < axes.size(); ++i) tiles[axes[i]] = box[i];
  }

  void add_tiles(const Gemm& gemm, const kir::MultiplyAtom& atom) {
    const std::vector<Box>& depths = depth_boxes_[&gemm] = promising_boxes(gemm, Role::depth, atom, fixed_);
    if (depths.empty()) return;
    std::vector<Tiles> outputs = {Tiles(gemm.axes.size(), 1)};
    place(outputs.front(), gemm.axes_of(Role::depth), depths[std::min<std::size_t>(depths.size() - 1, 3)]);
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
    for (Tiles& tiles : outputs)
      add_units(gemm, {.atom = &atom, .tiles = std::move(tiles), .packed = has_filter(gemm)});
  }

  void add_units(const Gemm& gemm, Settings settings) {
    const kir::MultiplyAtom& atom = *settings.atom;
    settings.vector_width = candidates_.values("vector_width", {16}).front();
    for (int threads : candidates_.threads({128, 256, 384, 512})) {
      for (int units : candidates_.values("column_units", {1, 2, atom.asynchronous() ? 0 : 4})) {
        if (threads % (atom.threads * units) != 0) continue;
        settings.threads = threads;
        settings.column_units = units;
        const Tiling tiling(problem_, gemm, settings);
        if (is_promising(tiling)) shapes_.push_back({Estimate(tiling).least_cycles(tiling), &gemm, settings});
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
    for (int ways = 0; ways < 8; ++ways) {
      const bool packed = settings.packed = (ways & 1) != 0;
      const bool left = settings.patch_is_box = (ways & 2) != 0;
      const bool right = settings.panel_is_boxes = (ways & 4) != 0;
      if (!allows("pack", packed) || (packed && !has_filter(gemm) && !fixed_.contains("pack"))) continue;
      if (!allows("box_left", left) || (left && !gemm.left.array)) continue;
      if (!allows("box_right", right) || (right && (packed || !gemm.right.array))) continue;
      for (const Box& box : depth_boxes_[&gemm]) {
        place(settings.tiles, gemm.axes_of(Role::depth), box);
        Tiling tiling(problem_, gemm, settings);
        if (2 * tiling.stage_bytes() > problem_.target.local_bytes) break;
        if (tiling.patch_is_box == left && tiling.panel_is_boxes == right) add_tasks(tiling);
      }
    }
  }

  bool suits(const Tasks& tasks, const Tiling& tiling) const {
    const auto [relays, teams, holds] = tasks;
    if (!allows("relay", relays) || !allows("teams", teams) || !allows("tray", static_cast<int>(holds))) return false;
    if (relays ? !can_relay(tiling) : tiling.patch_is_box || tiling.panel_is_boxes) return false;
    if (!tiling.gemm.spreads.empty()) return holds == TrayHolds::sums;
    const std::vector<ir::Store>& stores = problem_.group.stores;
    const bool has_narrow_results =
        stores.size() == 1 && size_of(stores[0].value.type()) < size_of(tiling.gemm.sum.type());
    return holds == TrayHolds::nothing ||
           (holds == TrayHolds::sums ? relays || fixed_.contains("tray") : has_narrow_results);
  }

  void add_tasks(Tiling& tiling) {
    const Estimate estimate(tiling);
    for (const Tasks& tasks : kTasks) {
      if (!suits(tasks, tiling)) continue;
      tiling.relays = tasks.relays;
      tiling.teams = tasks.teams;
      tiling.split(1);
      tiling.use_tray(tasks.tray_holds);
      for (bool keeps : {false, true}) {
        tiling.keeps_panels = keeps;
        if (allows("keep", keeps) && (!keeps || tiling.jobs_across() <= problem_.target.processors))
          add_launches(tiling, estimate);
      }
    }
  }

  void add_launches(Tiling& tiling, const Estimate& estimate) {
    const int64_t all_steps = tiling.count(Role::depth);
    const bool may_split = !tiling.keeps_panels && !tiling.has_tray();
    for (int resident : candidates_.values("resident", {1, 2, 3, 4})) {
      tiling.resident = resident;
      tiling.split(1);
      const std::vector<int> stage_counts = choose_stages(tiling);
      if (stage_counts.empty()) return;
      const int64_t filling = std::clamp<int64_t>(problem_.target.processors * resident / tiling.jobs(), 1, all_steps);
      const auto even = static_cast<int>(ceil_div(all_steps, ceil_div(all_steps, filling)));
      for (int splits : candidates_.values("splits", {1, even})) {
        if (splits > (may_split ? all_steps : 1)) continue;
        tiling.split(splits);
        for (int stages : stage_counts) {
          tiling.stages = stages;
          record(tiling, estimate.cycles(tiling));
        }
      }
    }
  }

  /// Fewer than fit leave more of the first cache to the copies that pass through it.
  std::vector<int> choose_stages(const Tiling& tiling) const {
    const int most = most_stages(tiling);
    const int usual = std::min(most, tiling.relays ? 6 : 4);
    std::vector<int> counts =
        candidates_.values("stages", {usual, tiling.threads_copy() && usual == most ? usual - 1 : 0});
    std::erase_if(counts, [&](int count) { return count < 2 || count > most; });
    return counts;
  }

  void record(const Tiling& tiling, double cycles) {
    ++recorded_;
    const auto [entry, is_new] = found_.try_emplace(family_of(tiling));
    if (is_new || cycles < entry->second.cycles) entry->second = {cycles, &tiling.gemm, static_cast<Settings>(tiling)};
  }

  const Problem& problem_;
  const Knobs& fixed_;
  Candidates candidates_;
  std::map<const Gemm*, std::vector<Box>> depth_boxes_;
  std::vector<Found> shapes_;
  std::map<Family, Found> found_;
  int64_t recorded_ = 0;
};

}  // namespace

std::vector<Knobs> search_schedules(const Problem& problem, const Knobs& fixed) {
  const std::vector<Gemm> forms = useful_forms(problem);
  Search search(problem, fixed);
  for (const Gemm& gemm : forms) search.add(gemm);
  return std::move(search).ranked();
}

}  // namespace kiln::templates::contraction

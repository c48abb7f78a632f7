#include <algorithm>
#include <cmath>
#include <random>
#include <unordered_set>

#include "templates/arranger.h"
#include "templates/candidates.h"
#include "templates/cells.h"
#include "templates/evaluator.h"
#include "templates/staging.h"

namespace kiln::templates {
namespace {

constexpr int kSubgroup = 32;
constexpr double kLineBytes = 128;
constexpr double kSectorBytes = 32;
/// What a processor can issue in the time that memory takes for one byte.
constexpr double kInstructionsPerByte = 10;
constexpr double kInstructionsPerDivision = 5;
constexpr double kInstructionsPerGather = 16;
constexpr double kInstructionsToStart = 15;
/// The value of the knob `prefetch`: what each processor writes between two bursts of reads.
constexpr int kKibibytesInBurst = 512;

/// The innermost axis that has more than one cell.
template <class Axes>
auto& innermost(Axes& axes) {
  const auto found =
      std::find_if(axes.rbegin(), axes.rend(), [](const AxisTiling& tiled) { return tiled.cells() > 1; });
  return found == axes.rend() ? axes.back() : *found;
}

/// The cache lines that one access of a subgroup touches.
double lines(const Touch& touch, const Tiling& tiling) {
  double count = 1;
  int64_t threads = kSubgroup;
  for (const bool among_neighbours : {true, false}) {
    for (auto tiled = tiling.axes.rbegin(); tiled != tiling.axes.rend(); ++tiled) {
      const int64_t along =
          std::min(threads, among_neighbours ? tiled->neighbours : ceil_div(tiled->cells(), tiled->neighbours));
      if (along == 1) continue;
      const double apart = touch.stride(tiled->axis.variable()) * tiled->cell_size() * size_of(touch.type->dtype);
      count *= std::clamp(static_cast<double>(along) * apart / kLineBytes, 1.0, static_cast<double>(along));
      threads = ceil_div(threads, along);
    }
  }
  return count;
}

/// The share of all points at which some comparisons of indices hold, from a sample of them.
double share_passing(const std::vector<ir::Condition>& guards, std::span<const ir::Variable> variables) {
  constexpr int kSamples = 64;
  std::minstd_rand random;  // NOLINT(cert-msc32-c,cert-msc51-cpp): the same on every run.
  int passed = 0;
  for (int sample = 0; sample < kSamples; ++sample) {
    ir::Substitution point;
    for (const ir::Variable& variable : variables)
      point.emplace_back(variable, static_cast<int64_t>(random()) % variable.extent());
    const auto fails = [&](const ir::Condition& guard) { return guard.substitute(point).decide() == false; };
    passed += std::ranges::none_of(guards, fails) ? 1 : 0;
  }
  return static_cast<double>(passed) / kSamples;
}

/// Whether a map writes more than the cache holds, while guards leave it little to read. Memory loses time whenever it
/// turns from writing to reading, so such reads are best made in a few bursts.
bool mostly_writes(const Anchor& anchor) {
  constexpr double kLeastBytes = 64 << 20;
  const double written = anchor.survey.largest_store().bytes;
  if (written < kLeastBytes || !anchor.survey.has_guards()) return false;
  double read = 0;
  for (const Touch* input : row_inputs(anchor))
    read += input->bytes * share_passing(anchor.guards_of(*input), anchor.kept);
  return 6 * read <= written;
}

/// The instructions that the terms of a cell take, for each of them. What does not vary along some of the cell's axes
/// is computed once for those, and what depends only on a place in the image is shared by the windows that overlap
/// there.
double term_instructions(const Anchor& anchor, const Cells& cells) {
  std::vector<ir::Expr> terms;
  for (const Stage& stage : anchor.stages)
    std::ranges::transform(stage.reductions, back_inserter(terms), &ir::Reduce::term);
  const double overlap = cells.distinct_share(anchor.lead());
  std::unordered_set<ir::Expr> sliding;
  double instructions = 0;
  for (const ir::Expr& node : ir::post_order(terms)) {
    const auto* apply = node.as<ir::Apply>();
    const auto* access = node.as<ir::Access>();
    const auto slides = [&](const ir::Expr& operand) { return sliding.contains(operand); };
    if (apply    ? std::ranges::all_of(apply->operands, slides)
        : access ? access->tensor == anchor.lead().tensor && node.uses_any(anchor.reduced)
                 : node.as<ir::Test>() || node.free_variables().empty())
      sliding.insert(node);
    if (apply == nullptr) continue;
    // These ride along with the instruction that uses them.
    const bool is_fused = apply->op == ir::Operator::abs || apply->op == ir::Operator::negate ||
                          (apply->op == ir::Operator::multiply && std::ranges::contains(terms, node));
    if (!is_fused)
      instructions += info(apply->op).cost * std::min(cells.varying_share(node), slides(node) ? overlap : 1);
  }
  return 1 + instructions;
}

/// The arrangements that share one shape of cell.
class Options {
 public:
  Options(const Target& target, const Anchor& anchor, int vector_width, int patch)
      : target_(target), anchor_(anchor), cells_(anchor, target, anchor.survey.largest_store(), vector_width, false) {
    cells_.grow(patch);
    aligned_ = cells_.align();
    accesses_ = cells_.accesses_by_touch();
    work_ = is_map() ? anchor.survey.instructions() : term_instructions(anchor, cells_);
    across_ = second_axis();
    if (across_) {
      const Touch& output = anchor.survey.largest_store();
      const double pitch = output.stride(cells_.kept()[*across_].axis.variable()) * size_of(output.type->dtype);
      splits_sectors_ = pitch > kLineBytes && std::fmod(pitch, kSectorBytes) != 0;
    }
  }

  int points() const { return cells_.points(); }

  std::optional<Arrangement> arrange(const Knobs& knobs) const {
    Arrangement arrangement{.kept = {cells_.kept(), knob(knobs, "threads"), knob(knobs, "items")},
                            .reduced = {cells_.reduced()},
                            .members_adjacent = false,
                            .vector_width = knob(knobs, "vector_width")};
    Tiling& kept = arrangement.kept;
    if (int64_t{kept.repeats} * Tiling{kept.axes}.items() * arrangement.reduced.items() > kMostItems)
      return std::nullopt;
    if (const int64_t ahead = knob(knobs, "prefetch"); ahead > 1 && is_ptx())
      arrangement.steps_in_burst =
          ceil_div((ahead << 10) * target_.processors, arrangement.points_in_group() * element_bytes());
    arrangement.streamed = knob(knobs, "stores") == kPastCaches && is_ptx();
    const int tile = knob(knobs, "tile");
    const int cells = kept.threads * kept.repeats;
    if (tile == 1 || kept.axes.empty() || cells % tile != 0 || cells == tile) return arrangement;
    AxisTiling& output = innermost(kept.axes);
    if (across_ && &kept.axes[*across_] != &output) {
      output.neighbours = tile;
      kept.axes[*across_].neighbours = cells / tile;
      arrangement.staged = knob(knobs, "route") == kThroughLocalMemory && can_stage(arrangement);
    } else if (kept.threads % tile == 0) {
      // All of a thread's cells then lie in one row, and share the divisions that find it.
      output.neighbours = int64_t{tile} * kept.repeats;
      kept.run = tile;
    }
    return arrangement;
  }

  void propose(Candidates& candidates, Knobs knobs) const {
    const bool bursts = is_ptx() && is_map() && mostly_writes(anchor_);
    knobs["prefetch"] = candidates.values("prefetch", {bursts ? kKibibytesInBurst : 1}).front();
    knobs["stores"] = candidates.choice("stores", bursts);
    const bool stageable = is_map() && across_ && knob(knobs, "patch") == 1;
    const std::vector<int> tiles =
        across_ ? std::vector{1, 4, 8, 16, 32, stageable ? 64 : 1, stageable && splits_sectors_ ? 256 : 1}
                : std::vector{1, is_map() && cells_.kept().size() > 1 ? kSubgroup : 1};
    for (const int threads : candidates.threads({256, 128, 64})) {
      for (const int items :
           candidates.values("items", is_map() ? std::vector{1, 2, 4, 8, stageable ? 16 : 1} : std::vector{1})) {
        for (const int tile : candidates.values("tile", tiles)) {
          for (const int route : candidates.values("route", {1, stageable && tile > 1 ? kThroughLocalMemory : 1})) {
            knobs["threads"] = threads;
            knobs["items"] = items;
            knobs["tile"] = tile;
            knobs["route"] = route;
            if (const auto arrangement = arrange(knobs)) candidates.add(knobs, cost(*arrangement));
          }
        }
      }
    }
  }

 private:
  bool is_ptx() const { return target_.backend == Backend::ptx; }
  bool is_map() const { return anchor_.stages.empty(); }
  int element_bytes() const { return size_of(anchor_.survey.touches().front().type->dtype); }

  /// The axis, besides the output's fastest, on which a work-group's threads gain most by being near each other.
  std::optional<std::size_t> second_axis() const {
    const std::vector<AxisTiling>& axes = cells_.kept();
    if (is_map()) return crossing_axis(anchor_.survey, axes);
    std::optional<std::size_t> best;
    for (std::size_t a = 0; a + 1 < axes.size(); ++a) {
      if (axes[a].cells() > 1 && axes[a].patch > (best ? axes[*best].patch : 1)) best = a;
    }
    return best;
  }

  bool can_stage(const Arrangement& arrangement) const {
    int widest = 1;
    for (const Touch& touch : anchor_.survey.touches()) widest = std::max(widest, size_of(touch.type->dtype));
    const auto plain = [](const AxisTiling& tiled) {
      return !tiled.skew && (tiled.neighbours > 1 || tiled.cell_size() == 1);
    };
    // Each line of the rectangle is padded by a word.
    const int64_t padded = arrangement.points_in_group() +
                           4 * arrangement.kept.axes[*across_].neighbours * arrangement.kept.axes[*across_].cell_size();
    return is_map() && std::ranges::all_of(arrangement.kept.axes, plain) &&
           padded * widest * kMostStagedInputs <= target_.local_bytes;
  }

  /// For each output, in instructions. Whichever of memory and issue takes longer counts most.
  double cost(const Arrangement& arrangement) const {
    const Tiling& kept = arrangement.kept;
    double outputs = 1;
    for (const AxisTiling& tiled : kept.axes) outputs *= static_cast<double>(tiled.axis.extent);
    const double held = cells_.kept_points();
    const double waste = static_cast<double>(arrangement.groups()) * kept.threads * kept.repeats * held / outputs;
    const double terms = static_cast<double>(arrangement.reduced.cells()) * cells_.points() / held;

    double memory = anchor_.survey.bytes() / outputs * kInstructionsPerByte;
    double per_term = work_ + (is_map() ? 0 : kInstructionsPerGather * anchor_.survey.gathers());
    const std::vector<Touch>& touches = anchor_.survey.touches();
    for (std::size_t t = 0; t < touches.size(); ++t) {
      per_term += accesses_[t] * (arrangement.staged ? 6 : 2 + 2 * lines(touches[t], kept));
    }
    const bool skewed =
        std::ranges::any_of(kept.axes, [](const AxisTiling& tiled) { return static_cast<bool>(tiled.skew); });
    if (skewed) per_term += is_map() ? 4 : 3;  // Every lane has tests of its own.
    const bool shares_divisions = kept.run > 0 || arrangement.staged;
    const double divisions = std::max(static_cast<double>(kept.axes.size()) - 1, 0.0);
    const double issue = (terms * per_term + (is_map() ? 0 : kInstructionsToStart / held) +
                          divisions * kInstructionsPerDivision / held / (shares_divisions ? kept.repeats : 1)) *
                         waste;

    // A large cell leaves room for few threads, which matters where they mostly wait for memory.
    memory *= (is_map() ? traffic_cost(arrangement) * (1 + held / 1024) : 1 + held / 128) * (aligned_ ? 1 : 1.5) *
              (skewed ? 1.03 : 1);
    return std::cbrt(std::pow(memory, 3) + std::pow(issue, 3)) * (1 + 0.4 * (waste - 1)) *
           distance(kept.threads, is_map() && anchor_.survey.has_guards() ? 256 : 128, 0.005) *
           idleness(target_, static_cast<double>(arrangement.groups()), kept.threads, held / 16) *
           (arrangement.reduced.cells() > 1 ? 1 + std::max(loaded_values() + held - 104, 0.0) / 128 : 1) *
           (is_map() ? 1 : bulk_cost()) * (is_rectangular(kept) ? (is_map() ? 1.005 : 1.03) : 1);
  }

  /// A window's cell with many gathers, or with very long code, keeps too many values alive.
  double bulk_cost() const {
    constexpr double kLongCode = 2000;
    return (1 + anchor_.survey.gathers() * cells_.points() / 256.0) *
           (1 + std::max(work_ * cells_.points() / kLongCode - 1, 0.0) / 8);
  }

  /// Roughly the registers that a cell's loads take.
  double loaded_values() const {
    const double vectors = std::ranges::fold_left(accesses_, 0.0, std::plus());
    return (vectors * Tiling{cells_.kept()}.lanes() + anchor_.survey.gathers()) * cells_.points();
  }

  static bool is_rectangular(const Tiling& kept) {
    return std::ranges::any_of(kept.axes, [](const AxisTiling& tiled) { return tiled.neighbours > 1; });
  }

  /// How far a map's accesses are from what memory serves best: enough in flight, in long runs.
  double traffic_cost(const Arrangement& arrangement) const {
    const Tiling& kept = arrangement.kept;
    const double cell_bytes = cells_.points() * element_bytes();
    const double ideal = arrangement.staged ? std::min(64.0, 8 * cell_bytes) : (element_bytes() < 4 ? 32 : 16);
    const double in_flight = distance(kept.repeats * cell_bytes, std::max(ideal, cell_bytes), 0.03);
    // A store that leaves gaps for the same thread's next one writes parts of sectors.
    const double gaps = 1 + 0.02 * std::max(lines(anchor_.survey.largest_store(), kept) - 4, 0.0);
    if (!across_)
      return in_flight * gaps * (1 + 0.1 * std::ranges::fold_left(accesses_, 0.0, std::plus()) / element_bytes());
    const AxisTiling& input = kept.axes[*across_];
    const AxisTiling& output = innermost(kept.axes);
    const auto width =
        static_cast<double>(input.neighbours > 1 ? output.neighbours : std::min<int64_t>(output.cells(), kSubgroup));
    const double height = arrangement.staged ? static_cast<double>(input.neighbours) : std::max(kSubgroup / width, 1.0);
    // Local memory takes in a whole rectangle, even where a guard would skip it.
    return in_flight * (1 + (splits_sectors_ ? 80 : 12) / (width * output.cell_size() * element_bytes())) *
           (1 + 12 / (height * input.cell_size() * element_bytes())) *
           (arrangement.staged && anchor_.survey.has_guards() ? 1.5 : 1);
  }

  const Target& target_;
  const Anchor& anchor_;
  Cells cells_;
  bool aligned_ = true;
  bool splits_sectors_ = false;  ///< Whether the edges of a rectangle of the output lie inside sectors.
  std::vector<double> accesses_;
  double work_ = 1;  ///< The instructions for each point, but for its accesses.
  std::optional<std::size_t> across_;
};

std::vector<Knobs> search(const Target& target, const Anchor& anchor, const Knobs& fixed) {
  const int natural = natural_vector_width(anchor.survey, target);
  return search_cells<Options>(target, anchor, fixed, {natural, natural / 2, 1},
                               anchor.stages.empty() ? std::vector{1, 4, 8} : std::vector{1, 2, 4, 8, 16, 64});
}

}  // namespace

const Arranger kGpuPointwise = {search, arrange_as_set<Options>};

}  // namespace kiln::templates

// The scatter template: reductions whose terms each name the result that they belong to, `sum(i where ids[i] == v:
// ...)`, at a cost that is linear in the terms and the results.
//
// It needs no atomics, and so gives the same bits on every run. The terms are cut into chunks, each with its own copy
// of the bins in the workspace, and a last kernel merges the copies in order. Where bins are too many to copy often,
// they are also cut into shares: several threads then read the keys of one chunk, and each takes the terms of its
// share.

#include <algorithm>
#include <bit>

#include "templates/candidates.h"
#include "templates/cells.h"
#include "templates/partials.h"
#include "templates/solo.h"
#include "templates/templates.h"

namespace kiln::templates {
namespace {

using ir::Condition;
using ir::Expr;
using ir::Index;
using ir::Operator;
using ir::Variable;
using kir::Value;
using kir::Values;

/// With no more bins or terms than this, trying every term for every bin costs little.
constexpr int64_t kFew = 16;
/// Bounds the rounding error of a bin, unless there are so many bins that their copies would take too much memory.
constexpr int64_t kLongestChunk = 4096;
/// In all the copies that are made for speed. Past a device's last cache, each term would cost a trip to memory.
constexpr int64_t kMostCachedBins = 1 << 21;
/// Each share reads every key once more.
constexpr int64_t kMostShares = 512;
/// Of a row, for one thread.
constexpr int64_t kVectorsOnCpu = 16;

/// `bin == value`.
struct Key {
  Variable bin;
  Expr value;
};

struct Scatter {
  Expr node;
  ir::Reduce terms;  ///< Without the tests of the keys.
  std::vector<Key> keys;

  bool is_bin(const Variable& variable) const { return std::ranges::count(keys, variable, &Key::bin) > 0; }
  int64_t bins() const {
    int64_t product = 1;
    for (const Key& key : keys) product *= key.bin.extent();
    return product;
  }
};

/// The value that an equality gives to a variable.
std::optional<Expr> solve_for(const Variable& variable, const Expr& equality) {
  Index sum;  // The equality is `sum == computed`.
  Expr computed = ir::index_value(0);
  if (const auto* test = equality.as<ir::Test>(); test != nullptr && test->condition.is_equality()) {
    sum = test->condition.index();
  } else if (const auto* apply = equality.as<ir::Apply>(); apply != nullptr && apply->op == Operator::equal) {
    const bool is_left = apply->operands[0].uses(variable);
    sum = ir::as_index(apply->operands[is_left ? 0 : 1]).value_or(0);
    computed = apply->operands[is_left ? 1 : 0];
  }
  const int64_t sign = sum.coefficient(variable).value_or(0);
  if (std::abs(sign) != 1 || computed.uses(variable)) return std::nullopt;
  const Expr value = ir::apply(Operator::subtract, {computed, ir::index_value(sum - Index(variable) * sign)});
  return sign > 0 ? value : ir::apply(Operator::negate, {value});
}

/// Any reduction is a scatter, if perhaps one without keys.
Scatter as_scatter(const Expr& node) {
  Scatter scatter{node, *node.as<ir::Reduce>()};
  std::vector<Expr> others;
  for (const Expr& test : ir::conjuncts(scatter.terms.condition)) {
    const std::size_t known = scatter.keys.size();
    for (const Variable& bin : node.free_variables()) {
      const std::optional<Expr> value = solve_for(bin, test);
      const auto is_tangled = [&](const Key& key) { return key.value.uses(bin) || test.uses(key.bin); };
      if (!value || std::ranges::any_of(scatter.keys, is_tangled)) continue;
      scatter.keys.push_back({bin, *value});
    }
    if (scatter.keys.size() == known) others.push_back(test);
  }
  scatter.terms.condition = ir::conjunction(others);
  return scatter;
}

std::vector<Scatter> find_scatters(const ir::Group& group) {
  std::vector<Scatter> scatters;
  for (const Expr& node : outermost_reductions(group)) {
    Scatter scatter = as_scatter(node);
    const double terms = points_of(scatter.terms.variables);
    if (scatter.bins() > kFew && terms > kFew && terms < 0x1p62) scatters.push_back(std::move(scatter));
  }
  return scatters;
}

/// The copies of the bins of one scatter, and the kernels that fill them.
class Bins {
 public:
  Bins(const Problem& problem, const Scatter& scatter, const Knobs& knobs, Memory& memory)
      : problem_(problem),
        scatter_(scatter),
        memory_(memory),
        threads_(knob(knobs, "threads")),
        vector_width_(knob(knobs, "vector_width")),
        terms_(static_cast<int64_t>(points_of(scatter.terms.variables))),
        axes_(axes_in_store_order(problem)),
        batch_(tile_batch()),
        chunk_("chunk", count_chunks()),
        copies_(memory, {&scatter.terms, 1}, axes_, chunk_.extent(), false, false) {}

  const Partials& copies() const { return copies_; }
  int64_t chunks() const { return chunk_.extent(); }

  kir::Kernel clear() const {
    std::vector<Axis> axes = axes_;
    axes.insert(axes.begin(), {{chunk_}, chunks()});
    const Solo solo{tile_axes(axes, threads_, vector_width_), vector_width_, {chunk_}};
    return solo.kernel(problem_, memory_, [&](Evaluator& bin, const std::vector<Index>& chunk) {
      copies_.write(bin, {{Reducer(bin.emitter(), scatter_.terms).empty()}}, chunk[0], {});
    });
  }

  kir::Kernel fill() const {
    const int64_t wanted = busy_threads(problem_.target) / (batch_.cells() * chunks());
    const int64_t most =
        std::min(problem_.target.is_simt() ? kMostShares : problem_.target.processors, scatter_.keys[0].bin.extent());
    const Variable share("share",
                         static_cast<int64_t>(std::bit_floor<std::uint64_t>(std::clamp<int64_t>(wanted, 1, most))));
    Solo solo{batch_, vector_width_, {chunk_, share}};
    solo.tiling.axes.insert(solo.tiling.axes.begin(), {{{{chunk_}, chunks()}}, {{{share}, share.extent()}}});
    return solo.kernel(problem_, memory_, [&](Evaluator& batch, const std::vector<Index>& pieces) {
      const int64_t trips = ceil_div(ceil_div(terms_, chunks()), kKeysInFlight);
      batch.emitter().repeat("trip", trips, {}, [&](const Index& trip, const Values&) {
        std::vector<Candidate> candidates;
        for (int place = 0; place < kKeysInFlight; ++place) {
          // Neighbouring threads of a GPU read neighbouring keys, and a CPU's thread reads on from where it is.
          const Index step = trip * kKeysInFlight + place;
          const Index number =
              problem_.target.is_simt() ? step * chunks() + pieces[0] : pieces[0] * (trips * kKeysInFlight) + step;
          candidates.push_back(read_keys(batch, number, pieces[1], share.extent()));
        }
        for (const Candidate& candidate : candidates) {
          batch.emitter().when(candidate.is_ours, [&] { add(candidate, pieces[0]); });
        }
        return Values{};
      });
    });
  }

 private:
  /// Keys are read ahead of the branches that wait for them.
  static constexpr int kKeysInFlight = 4;

  /// A term, and the bin that its keys name.
  struct Candidate {
    Points points;
    Value is_ours;  ///< Whether the term and the bin exist, and the bin is in the thread's share.
  };

  /// The axes that are no bins. Lanes go along the fastest, if they then all find the same bin.
  Tiling tile_batch() const {
    std::vector<Axis> batch = axes_;
    std::erase_if(batch, [&](const Axis& axis) { return scatter_.is_bin(axis.variable()); });
    const Variable& fastest = axes_.back().variable();
    const auto uses_fastest = [&](const Key& key) { return key.bin == fastest || key.value.uses(fastest); };
    if (std::ranges::any_of(scatter_.keys, uses_fastest)) return tile_axes(batch, threads_, 1);
    Tiling tiling = tile_axes(batch, threads_, vector_width_);
    // A CPU fetches ahead only along a run of memory.
    AxisTiling& row = tiling.axes.back();
    if (!problem_.target.is_simt()) row.patch = static_cast<int>(std::min(row.cells(), kVectorsOnCpu));
    return tiling;
  }

  int64_t count_chunks() const {
    const int64_t for_accuracy = terms_ / std::max(kLongestChunk, kFew * std::min(scatter_.bins(), terms_ / kFew));
    const int64_t for_speed = std::min({busy_threads(problem_.target) / batch_.cells(), terms_ / scatter_.bins() / 4,
                                        kMostCachedBins / batch_.cells() / scatter_.bins()});
    return std::max<int64_t>({is_real(scatter_.terms.term.type()) ? for_accuracy : 0, for_speed, 1});
  }

  Candidate read_keys(const Evaluator& batch, const Index& number, const Index& share, int64_t shares) const {
    Emitter& emitter = batch.emitter();
    Tiling terms;
    for (const Variable& variable : scatter_.terms.variables) terms.axes.push_back({{{variable}, variable.extent()}});
    Evaluator term = batch.nested(terms.layout(number, 0));
    Candidate candidate{term.points(), term.existing().element(0, 0)};
    for (const auto& [bin, value] : scatter_.keys) {
      const Value key = emitter.named(bin.name(), emitter.cast(DType::u64, emitter.lane(term.evaluate(value)[0], 0)));
      Value is_ours = emitter.apply(Operator::less, {key, emitter.constant(DType::u64, bin.extent())});
      // Indices trust a variable's range, wherever they are computed.
      const Value inside = emitter.select(is_ours, key, emitter.constant(DType::u64, 0));
      if (bin == scatter_.keys[0].bin && shares > 1) {
        const Value owner = emitter.apply(Operator::bit_and, {key, emitter.constant(DType::u64, shares - 1)});
        const Value is_owner = emitter.apply(Operator::equal, {owner, emitter.cast(DType::u64, emitter.index(share))});
        is_ours = emitter.apply(Operator::bit_and, {is_ours, is_owner});
      }
      candidate = {candidate.points.with(bin, Tile(term.points().items(), inside)),
                   emitter.apply(Operator::bit_and, {candidate.is_ours, is_ours})};
    }
    return candidate;
  }

  void add(const Candidate& candidate, const Index& chunk) const {
    Evaluator term(candidate.points);
    const std::vector<State> fresh = terms_of(term, scatter_.terms, {});
    States states = copies_.read(term, chunk, /*to_rewrite=*/true);
    for (std::size_t item = 0; item < fresh.size(); ++item) {
      states[0][item] = Reducer(term.emitter(), scatter_.terms).merge({{states[0][item], fresh[item]}});
    }
    copies_.write(term, states, chunk, {});
  }

  const Problem& problem_;
  const Scatter& scatter_;
  const Memory& memory_;
  int threads_;
  int vector_width_;
  int64_t terms_;
  std::vector<Axis> axes_;
  Tiling batch_;
  Variable chunk_;
  Partials copies_;
};

/// Merges the copies of the bins, in teams where they are many, and computes the group's results.
kir::Kernel merge_and_store(const Problem& problem, const std::vector<Scatter>& scatters, const std::vector<Bins>& bins,
                            const Knobs& knobs, const Memory& memory) {
  const int threads = knob(knobs, "threads");
  const int64_t chunks = std::ranges::max_element(bins, {}, &Bins::chunks)->chunks();
  const int members =
      static_cast<int>(std::min<int64_t>(threads & -threads, std::bit_ceil<std::uint64_t>(ceil_div(chunks, kFew))));
  const Team team{members, threads / members};
  const Tiling tiling =
      tile_axes(axes_in_store_order(problem), threads / members, members > 1 ? 1 : knob(knobs, "vector_width"));

  Emitter emitter(problem, memory, {.groups = tiling.steps(), .threads = threads});
  Evaluator results(
      {emitter, tiling.layout(emitter.group_id(), team.number(emitter.thread_id())), knob(knobs, "vector_width")});
  for (std::size_t s = 0; s < scatters.size(); ++s)
    define_result(results, scatters[s].node, bins[s].copies().merge(results, team)[0]);
  results.store(problem.group.stores, {Condition::zero(team.member(emitter.thread_id()))});
  return std::move(emitter).finish();
}

Steps lower_scatters(const Problem& problem, const Knobs& knobs, Memory& memory) {
  const std::vector<Scatter> scatters = find_scatters(problem.group);
  std::vector<Bins> bins;
  Steps steps;
  for (const Scatter& scatter : scatters) {
    const Bins& own = bins.emplace_back(problem, scatter, knobs, memory);
    steps.insert(steps.end(), {own.clear(), own.fill()});
  }
  steps.emplace_back(merge_and_store(problem, scatters, bins, knobs, memory));
  return steps;
}

std::vector<Knobs> scatter_candidates(const Problem& problem, const Knobs& fixed) {
  Candidates candidates(fixed, problem.target);
  const int natural =
      natural_vector_width({problem.program, problem.group.domain, {}, problem.group.stores}, problem.target);
  for (const int vector_width : candidates.values("vector_width", {natural, natural / 2})) {
    for (const int threads : candidates.threads({128, 256, 64})) {
      candidates.add({{"vector_width", vector_width}, {"threads", threads}},
                     distance(vector_width, natural, 0.1) * distance(threads, 128, 0.01));
    }
  }
  return std::move(candidates).best_first();
}

double most_scattered_points(const ir::Group& group) {
  double terms_in_bin = 1;
  for (const Scatter& scatter : find_scatters(group)) {
    terms_in_bin = std::max(terms_in_bin, points_of(scatter.terms.variables) / static_cast<double>(scatter.bins()));
  }
  return points_of(group.domain) * terms_in_bin;
}

}  // namespace

const Template kScatter = {
    .name = "scatter",
    .matches = [](const Problem& problem) { return !find_scatters(problem.group).empty(); },
    .candidates = scatter_candidates,
    .lower = lower_scatters,
    .most_points = most_scattered_points,
};

}  // namespace kiln::templates

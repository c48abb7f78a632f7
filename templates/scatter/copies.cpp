#include "templates/scatter/copies.h"

#include <algorithm>
#include <bit>

#include "templates/candidates.h"
#include "templates/partials.h"
#include "templates/solo.h"

namespace kiln::templates::scatter {
namespace {

using ir::Index;
using ir::Operator;
using ir::Variable;
using kir::Value;
using kir::Values;

/// Bounds the rounding error of a bin, unless that would leave a chunk fewer than `kTermsForBin` for each.
constexpr int64_t kLongestChunk = 4096;
constexpr int64_t kTermsForBin = 16;
/// In all the copies that are made for speed. Past a device's last cache, each term would cost a trip to memory.
constexpr int64_t kMostCachedBins = 1 << 21;
/// Of a row, for one thread.
constexpr int64_t kVectorsOnCpu = 16;

/// The copies of the bins of one scatter, and the kernels that fill them.
class Bins {
 public:
  Bins(const Problem& problem, const Scatter& scatter, const Knobs& knobs, Memory& memory)
      : problem_(problem),
        scatter_(scatter),
        memory_(memory),
        threads_(knob(knobs, "threads")),
        vector_width_(knob(knobs, "vector_width")),
        terms_(count_of(scatter.terms.variables)),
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
    const int64_t most = std::min<int64_t>(problem_.target.processors, scatter_.keys[0].bin.extent());
    const Variable share("share",
                         static_cast<int64_t>(std::bit_floor<std::uint64_t>(std::clamp<int64_t>(wanted, 1, most))));
    Solo solo{batch_, vector_width_, {chunk_, share}};
    solo.tiling.axes.insert(solo.tiling.axes.begin(), {{{{chunk_}, chunks()}}, {{{share}, share.extent()}}});
    return solo.kernel(problem_, memory_, [&](Evaluator& batch, const std::vector<Index>& pieces) {
      const int64_t trips = ceil_div(ceil_div(terms_, chunks()), kKeysInFlight);
      batch.emitter().repeat("trip", trips, {}, [&](const Index& trip, const Values&) {
        std::vector<Candidate> candidates;
        for (int place = 0; place < kKeysInFlight; ++place) {
          const Index number = (pieces[0] * trips + trip) * kKeysInFlight + place;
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
    if (scatter_.moves_keys(axes_.back().variable())) return tile_axes(batch, threads_, 1);
    Tiling tiling = tile_axes(batch, threads_, vector_width_);
    // A CPU fetches ahead only along a run of memory.
    AxisTiling& row = tiling.axes.back();
    row.patch = static_cast<int>(std::min(row.cells(), kVectorsOnCpu));
    return tiling;
  }

  int64_t count_chunks() const {
    const int64_t bins = count_of(scatter_.bins());
    const int64_t for_accuracy = terms_ / std::max(kLongestChunk, kTermsForBin * std::min(bins, terms_ / kTermsForBin));
    const int64_t for_speed = std::min(
        {busy_threads(problem_.target) / batch_.cells(), terms_ / bins / 4, kMostCachedBins / batch_.cells() / bins});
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

}  // namespace

Steps add_to_copies(const Problem& problem, const std::vector<Scatter>& scatters, const Knobs& knobs, Memory& memory) {
  std::vector<Bins> bins;
  Steps steps;
  for (const Scatter& scatter : scatters) {
    const Bins& own = bins.emplace_back(problem, scatter, knobs, memory);
    steps.insert(steps.end(), {own.clear(), own.fill()});
  }
  const int width = knob(knobs, "vector_width");
  const Solo solo{tile_axes(axes_in_store_order(problem), knob(knobs, "threads"), width), width};
  steps.emplace_back(solo.kernel(problem, memory, [&](Evaluator& results, const std::vector<Index>&) {
    for (std::size_t s = 0; s < scatters.size(); ++s)
      define_result(results, scatters[s].node, bins[s].copies().merge(results, {})[0]);
    results.store(problem.group.stores);
    if (!problem.target.is_simt()) results.emitter().stream_outputs();
  }));
  return steps;
}

}  // namespace kiln::templates::scatter

#include "templates/scatter/counting.h"

#include <algorithm>
#include <cmath>

#include "templates/cells.h"
#include "templates/evaluator.h"
#include "templates/solo.h"
#include "templates/transfer.h"

namespace kiln::templates::scatter {
namespace {

using ir::Condition;
using ir::Expr;
using ir::Index;
using ir::Variable;

constexpr int kCountingThreads = 1024;
constexpr int kFewestThreads = 256;
constexpr int kVectorsInFlight = 2;

/// A work-group's counters: one for each bin, and one for the terms that have none.
class Counters {
 public:
  Counters(Emitter& emitter, int64_t bins)
      : emitter_(emitter),
        bins_(bins),
        buffer_(emitter.add_buffer(
            {.name = "counters", .element = DType::u32, .space = kir::Space::local, .elements = bins + 1})) {
    for_own_bins(
        [&](const Index& bin) { emitter_.store(emitter_.address(buffer_, bin), emitter_.constant(DType::u32, 0)); });
    emitter_.barrier();
  }

  void count(Evaluator& terms, const Expr& bin) const {
    const Tile named = terms.evaluate(bin);
    const Mask exists = terms.existing();
    for (int item = 0; item < terms.points().items(); ++item) {
      for (int lane = 0; lane < terms.points().lanes(); ++lane) {
        const Variable counter("bin", bins_ + 1);
        emitter_.bind(counter, emitter_.select(exists.element(item, lane), emitter_.lane(named[item], lane),
                                               emitter_.constant(DType::i32, bins_)));
        emitter_.emit(kir::Call{kir::Builtin::increment, {}, emitter_.address(buffer_, counter)});
      }
    }
  }

  void write(const Region& table, const Index& first) const {
    emitter_.barrier();
    for_own_bins([&](const Index& bin) {
      const kir::Value count = emitter_.load(emitter_.address(buffer_, bin));
      emitter_.store(emitter_.address(table.buffer, first + bin), emitter_.cast(DType::i32, count));
    });
  }

 private:
  void for_own_bins(const std::function<void(const Index&)>& visit) const {
    const int threads = emitter_.kernel().grid.threads;
    emitter_.repeat("trip", ceil_div(bins_, threads), {}, [&](const Index& trip, const kir::Values&) {
      const Index bin = trip * threads + emitter_.thread_id();
      emitter_.when(emitter_.test(Condition::less(bin, bins_)), [&] { visit(bin); });
      return kir::Values{};
    });
  }

  Emitter& emitter_;
  int64_t bins_;
  kir::BufferId buffer_;
};

/// Deals the terms to a work-group, in the order in which their keys lie in memory.
Tiling tile_terms(const Survey& survey, const std::vector<Variable>& variables, int vector_width,
                  const Target& target) {
  const Touch none;
  const Touch& lead = survey.touches().empty() ? none : survey.touches().front();
  Tiling tiling = tile_axes(survey.axes(variables, lead), std::min(kCountingThreads, target.max_threads), vector_width);
  tiling.threads = static_cast<int>(std::min<int64_t>(tiling.threads, round_up(tiling.cells(), kFewestThreads)));
  tiling.repeats = static_cast<int>(std::min<int64_t>(kVectorsInFlight, tiling.steps()));
  return tiling;
}

}  // namespace

bool is_count(const Scatter& scatter, const Target& target) {
  const auto* constant = scatter.terms.term.as<ir::Constant>();
  if (scatter.terms.reducer != ir::Reducer::sum || constant == nullptr) return false;
  const auto* real = std::get_if<double>(&constant->value);
  return target.is_simt() && (real == nullptr || std::isfinite(*real)) &&
         points_of(scatter.bins()) * size_of(DType::u32) < static_cast<double>(target.local_bytes - kAlignment);
}

int64_t counting_parts(const Scatter& scatter, const std::vector<Variable>& batch, const Target& target) {
  constexpr int64_t kMostInCounter = 1 << 30;
  constexpr int64_t kFewestInPart = 8192;
  const int64_t terms = count_of(scatter.terms.variables);
  const int64_t worthwhile = terms / std::max(kFewestInPart, 2 * count_of(scatter.bins()));
  const int64_t filling = int64_t{target.processors} * target.resident_threads / kCountingThreads / count_of(batch);
  return std::max(ceil_div(terms, kMostInCounter), std::min(worthwhile, filling));
}

Expr count_terms(Preparation& preparation, const Scatter& scatter, const std::vector<Variable>& batch,
                 const Variable& part) {
  const std::vector<Variable> bins = scatter.bins();
  const Expr none = ir::constant(DType::i32, count_of(bins));
  const Expr bin = ir::apply(ir::Operator::select, {scatter.terms.condition, scatter.named_bin(), none});
  std::vector<Variable> shares = batch;
  shares.insert(shares.begin(), part);
  const ir::Group table = preparation.add_tensor("counts", joined(shares, bins), none);

  const Survey survey(preparation.program, joined(batch, scatter.terms.variables), {bin}, {});
  const int vector_width = survey.touches().empty() ? 1 : natural_vector_width(survey, preparation.target);
  const Tiling tiling = tile_terms(survey, scatter.terms.variables, vector_width, preparation.target);
  const Problem problem = preparation.problem(table);
  Emitter emitter(problem, preparation.memory, {.groups = count_of(shares), .threads = tiling.threads});
  const Evaluator share({emitter, {.coordinates = digits_of(emitter.group_id(), shares)}, vector_width});
  const Counters counters(emitter, count_of(bins));
  emitter.repeat("trip", ceil_div(tiling.steps(), part.extent()), {}, [&](const Index& trip, const kir::Values&) {
    Evaluator terms = share.nested(tiling.layout(trip * part.extent() + part, emitter.thread_id()));
    counters.count(terms, bin);
    return kir::Values{};
  });
  counters.write(emitter.tensor(table.stores.front().tensor), emitter.group_id() * count_of(bins));
  preparation.steps.emplace_back(std::move(emitter).finish());
  return read_of(table.stores.front());
}

}  // namespace kiln::templates::scatter

#include "templates/scatter/tally.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "templates/candidates.h"
#include "templates/cells.h"
#include "templates/solo.h"

namespace kiln::templates::scatter {
namespace {

using ir::Condition;
using ir::Expr;
using ir::Index;
using ir::Variable;
using kir::Value;
using kir::Values;

/// So many copies of the bins give each thread of a subgroup its own bank of local memory.
constexpr int kBanks = 32;

/// How a work-group keeps the bins, and one more for the terms that name none.
struct Form {
  Form(const Scatter& scatter, const Target& target)
      : bins(count_of(scatter.bins())), terms(count_of(scatter.terms.variables)) {
    const auto* constant = scatter.terms.term.as<ir::Constant>();
    const auto* real = constant != nullptr ? std::get_if<double>(&constant->value) : nullptr;
    counts = scatter.terms.reducer == ir::Reducer::sum && constant != nullptr && (!real || std::isfinite(*real));
    type = counts ? DType::u32 : scatter.terms.term.type();
    const int64_t fitting = (target.local_bytes - kReservedLocalBytes) / size_of(type) / (bins + 1);
    const auto at_most = [](int64_t count) { return static_cast<int>(std::bit_floor<std::uint64_t>(count)); };
    if (counts) {
      threads = at_most(std::min<int64_t>(std::clamp<int64_t>(terms / 16, 256, 512), target.max_threads));
      copies = fitting >= 4 * kBanks && terms >= 1024 * bins ? kBanks : at_most(std::min<int64_t>(fitting, 1));
    } else {
      threads = copies = at_most(std::min({fitting, terms / bins / 2, int64_t{128}, int64_t{target.max_threads}}));
    }
  }

  int64_t local_bytes() const { return (bins + 1) * copies * size_of(type); }

  int64_t bins;
  int64_t terms;
  bool counts = false;  ///< Whether it is a sum of one finite constant, for which the terms need only be counted.
  DType type = DType::u32;
  int threads = 0;
  int copies = 0;
};

/// The bins in local memory.
class Slots {
 public:
  Slots(Emitter& emitter, const Form& form, const ir::Reduce& reduce)
      : emitter_(emitter),
        form_(form),
        reducer_(emitter, reduce),
        buffer_(emitter.add_local("bins", form.type, (form.bins + 1) * form.copies)) {
    share_out((form.bins + 1) * form.copies,
              [&](const Index& slot) { emitter_.store(emitter_.address(buffer_, slot), reducer_.empty().fields[0]); });
    emitter_.barrier();
  }

  void add(Evaluator& points, const Expr& bin, const Expr& term) const {
    const Tile bins = points.evaluate(bin);
    const Tile terms = points.evaluate(term);
    const Mask exists = points.existing();
    std::map<Value, std::vector<std::pair<int, int>>> together;
    for (int item = 0; item < points.points().items(); ++item) {
      for (int lane = 0; lane < points.points().lanes(); ++lane)
        together[exists.element(item, lane)].emplace_back(item, lane);
    }
    for (const auto& entry : together) {
      emitter_.when(entry.first, [&] {
        for (const auto& [item, lane] : entry.second)
          add(emitter_.lane(bins[item], lane), emitter_.lane(terms[item], lane));
      });
    }
  }

  /// Merges the copies of each bin. Each thread starts with another, and so in another bank.
  void write(const Region& table, const Index& first) const {
    emitter_.barrier();
    share_out(form_.bins, [&](const Index& bin) {
      std::vector<State> copies;
      copies.reserve(form_.copies);
      for (int copy = 0; copy < form_.copies; ++copy) copies.push_back({{emitter_.load(address(bin, bin + copy))}});
      emitter_.store(emitter_.address(table.buffer, first + bin), reducer_.merge(copies).fields[0]);
    });
  }

 private:
  kir::Address address(const Index& bin, const Index& copy) const {
    return emitter_.address(buffer_, bin * form_.copies + copy % form_.copies);
  }

  void add(Value named, Value term) const {
    const Variable bin("bin", form_.bins + 1);
    emitter_.bind(bin, named);
    const kir::Address slot = address(bin, emitter_.thread_id());
    if (form_.counts) {
      emitter_.emit(kir::Call{kir::Builtin::increment, {}, slot});
    } else {
      emitter_.store(slot, reducer_.merge({{{{emitter_.load(slot)}}, {{term}}}}).fields[0]);
    }
  }

  void share_out(int64_t count, const std::function<void(const Index&)>& visit) const {
    emitter_.repeat("trip", ceil_div(count, form_.threads), {}, [&](const Index& trip, const Values&) {
      const Index number = trip * form_.threads + emitter_.thread_id();
      emitter_.when(emitter_.test(Condition::less(number, count)), [&] { visit(number); });
      return Values{};
    });
  }

  Emitter& emitter_;
  const Form& form_;
  Reducer reducer_;
  kir::BufferId buffer_;
};

/// Deals the terms to a work-group, in the order in which they lie in memory.
Tiling tile_terms(const Survey& survey, const std::vector<Variable>& variables, const Form& form,
                  const Target& target) {
  const bool reads = !survey.touches().empty();
  Tiling tiling = tile_axes(survey.axes(variables, reads ? survey.touches().front() : Touch()), form.threads,
                            reads ? natural_vector_width(survey, target) : 1);
  constexpr int kPointsInFlight = 64;
  tiling.repeats = static_cast<int>(std::min<int64_t>({kPointsInFlight / tiling.lanes(), 16, tiling.steps()}));
  return tiling;
}

}  // namespace

bool can_tally(const Scatter& scatter, const Problem& problem) {
  if (!problem.target.is_simt() || !ir::combiner_of(scatter.terms.reducer) || points_of(scatter.bins()) > 0x1p30 ||
      scatter.terms.term.uses_any(scatter.bins()) || scatter.terms.condition.uses_any(scatter.bins()))
    return false;
  const Form form(scatter, problem.target);
  if (form.counts) return form.copies > 0;
  // The rows of a scatter are better read whole, by neighbouring threads.
  return form.copies >= kBanks / 2 && scatter.moves_keys(axes_in_store_order(problem).back().variable());
}

int64_t tallying_parts(const Scatter& scatter, const std::vector<Variable>& batch, const Target& target) {
  const Form form(scatter, target);
  // A counter must not overflow, and a real sum must stay short, so that its rounding errors stay small.
  const int64_t most = form.counts ? 1 << 30 : std::max<int64_t>(1024, 4 * form.bins) * form.copies;
  const int64_t worthwhile = form.terms / std::max<int64_t>(8192, 2 * form.bins * form.copies);
  const int64_t resident = std::min<int64_t>(target.resident_threads / 2 / form.threads,
                                             target.local_bytes / (form.local_bytes() + kReservedLocalBytes));
  return std::max(ceil_div(form.terms, most), std::min(worthwhile, resident * target.processors / count_of(batch)));
}

Expr tally(Preparation& preparation, const Scatter& scatter, const std::vector<Variable>& batch, const Variable& part) {
  const Form form(scatter, preparation.target);
  const Expr bin = ir::apply(ir::Operator::select,
                             {scatter.terms.condition, scatter.named_bin(), ir::constant(DType::i32, form.bins)});
  ir::Reduce reduce = scatter.terms;
  if (form.counts) reduce.term = ir::constant(form.type, 1);
  const std::vector<Variable> shares = joined({part}, batch);
  const ir::Group table = preparation.add_tensor("tallies", joined(shares, scatter.bins()), reduce.term);

  const Survey survey(preparation.program, joined(batch, reduce.variables), {bin, reduce.term}, {});
  const Tiling tiling = tile_terms(survey, reduce.variables, form, preparation.target);
  const Problem problem = preparation.problem(table);
  Emitter emitter(problem, preparation.memory, {.groups = count_of(shares), .threads = form.threads});
  const Evaluator share({emitter, {.coordinates = digits_of(emitter.group_id(), shares)}, tiling.lanes()});
  const Slots slots(emitter, form, reduce);
  emitter.repeat("trip", ceil_div(tiling.steps(), part.extent()), {}, [&](const Index& trip, const Values&) {
    Evaluator points = share.nested(tiling.layout(trip * part.extent() + part, emitter.thread_id()));
    slots.add(points, bin, reduce.term);
    return Values{};
  });
  slots.write(emitter.tensor(table.stores.front().tensor), emitter.group_id() * form.bins);
  preparation.steps.emplace_back(std::move(emitter).finish());

  const Expr tallied = read_of(table.stores.front());
  return form.counts
             ? ir::apply(ir::Operator::multiply, {ir::cast(scatter.terms.term.type(), tallied), scatter.terms.term})
             : tallied;
}

}  // namespace kiln::templates::scatter

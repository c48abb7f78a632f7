#include "templates/scatter/sorting.h"

#include <algorithm>
#include <bit>

#include "templates/evaluator.h"
#include "templates/scatter/tally.h"
#include "templates/team.h"

namespace kiln::templates::scatter {
namespace {

using ir::Condition;
using ir::Expr;
using ir::Index;
using ir::Operator;
using ir::Variable;
using kir::Value;
using kir::Values;

/// Each thread has one pair in a trip, and looks after one value of the digit.
constexpr int kBase = kSortingThreads;
/// The threads that compare their digits with each other.
constexpr int kRun = 32;
constexpr int kRuns = kSortingThreads / kRun;

/// Finds the places of a work-group's pairs, trip by trip.
class Ranker {
 public:
  explicit Ranker(Emitter& emitter)
      : emitter_(emitter),
        thread_(emitter.thread_id()),
        digits_(emitter.add_local("digits", DType::u32, kSortingThreads)),
        counts_(emitter.add_local("counts_in_run", DType::u32, int64_t{kRuns} * kBase)),
        places_(emitter.add_local("places_of_run", DType::u32, int64_t{kRuns} * kBase)) {
    for (int run = 0; run < kRuns; ++run) emitter_.store(in_run(counts_, run, thread_), number(0));
    emitter_.barrier();
  }

  /// The place of this thread's pair. `next` is that of the next pair whose digit is the thread's number, and moves on.
  Value place(const Variable& digit, Value& next) const {
    const Index own_run = thread_ / kRun;
    emitter_.store(emitter_.address(digits_, thread_), emitter_.index(digit));
    emitter_.emit(kir::Call{kir::Builtin::increment, {}, in_run(counts_, own_run, digit)});
    emitter_.barrier();
    const Value rank = rank_in_run(emitter_.index(digit));
    for (int run = 0; run < kRuns; ++run) {
      emitter_.store(in_run(places_, run, thread_), next);
      next = emitter_.apply(Operator::add, {next, emitter_.load(in_run(counts_, run, thread_))});
      emitter_.store(in_run(counts_, run, thread_), number(0));
    }
    emitter_.barrier();
    return emitter_.apply(Operator::add, {emitter_.load(in_run(places_, own_run, digit)), rank});
  }

 private:
  Value number(int64_t value) const { return emitter_.constant(DType::u32, value); }

  kir::Address in_run(kir::BufferId buffer, const Index& run, const Index& digit) const {
    return emitter_.address(buffer, run * kBase + digit);
  }

  /// How many earlier threads of the run have the same digit.
  Value rank_in_run(Value digit) const {
    constexpr int kLanes = 4;
    Value rank = number(0);
    for (int first = 0; first < kRun; first += kLanes) {
      const Value others = emitter_.load(emitter_.address(digits_, thread_ / kRun * kRun + first, kLanes), kLanes);
      for (int lane = 0; lane < kLanes; ++lane) {
        const Value is_earlier = emitter_.test(Condition::less(first + lane, thread_ % kRun));
        const Value is_same = emitter_.apply(Operator::equal, {emitter_.lane(others, lane), digit});
        const Value counts = emitter_.apply(Operator::bit_and, {is_earlier, is_same});
        rank = emitter_.apply(Operator::add, {rank, emitter_.cast(DType::u32, counts)});
      }
    }
    return emitter_.named("rank", rank);
  }

  Emitter& emitter_;
  Index thread_;
  kir::BufferId digits_;
  kir::BufferId counts_;
  kir::BufferId places_;
};

/// Sorts by one digit. The pairs are cut into chunks, one for each work-group.
class Pass {
 public:
  Pass(Preparation& preparation, const Pairs& pairs, int shift)
      : preparation_(preparation),
        pairs_(pairs),
        trips_(ceil_div(pairs.place.extent(), int64_t{kSortingThreads} * 4 * preparation.target.processors)),
        chunk_("chunk", ceil_div(pairs.place.extent(), trips_ * kSortingThreads)),
        end_("chunk", chunk_.extent() + 1),
        digit_of_pair_(ir::apply(Operator::bit_and,
                                 {ir::apply(Operator::shift_right, {pairs.key, ir::constant(DType::i32, shift)}),
                                  ir::constant(DType::i32, kBase - 1)})) {}

  Pairs run() const {
    const Expr in_earlier_chunks = count_digits();
    ir::Group sorted = preparation_.add_tensor("sorted_keys", {pairs_.place}, pairs_.key);
    sorted.stores.push_back(preparation_.add_tensor("sorted_terms", {pairs_.place}, pairs_.value).stores.front());
    preparation_.steps.emplace_back(move_pairs(preparation_.problem(sorted), in_earlier_chunks));
    return {pairs_.place, read_of(sorted.stores[0]), read_of(sorted.stores[1])};
  }

 private:
  /// How many pairs have `digit_` in the chunks before `end_`.
  Expr count_digits() const {
    const Variable within("place", trips_ * kSortingThreads);
    const Index place = chunk_ * within.extent() + within;
    const Expr one = ir::constant(DType::i32, 1);
    const Scatter digits{one,
                         {ir::Reducer::sum, {within}, ir::test(Condition::less(place, pairs_.place.extent())), one},
                         {{digit_, ir::cast(DType::i64, ir::substitute(digit_of_pair_, {{pairs_.place, place}}))}}};
    const Expr counts = tally(preparation_, digits, {chunk_}, Variable("part", 1));
    const Expr so_far = ir::reduce(ir::Reducer::sum, {chunk_}, ir::test(Condition::less(chunk_, end_)), counts);
    return preparation_.run(preparation_.add_tensor("in_earlier_chunks", {digit_, end_}, so_far));
  }

  /// The place of the chunk's first pair whose digit is the thread's number.
  Value first_place(Emitter& emitter, const Expr& in_earlier_chunks) const {
    const auto before = [&](const Index& end) {
      Evaluator digit({emitter, {.coordinates = {{digit_, emitter.thread_id()}, {end_, end}}}, 1});
      return digit.evaluate(in_earlier_chunks).front();
    };
    const Value with_digit = before(emitter.group_id());
    const ir::Reduce sum{ir::Reducer::sum, {digit_}, ir::boolean(true), in_earlier_chunks};
    const State with_lower = scan_team(emitter, sum, {{{before(chunk_.extent())}}}, {kBase}, 1).before.front();
    return emitter.cast(DType::u32, emitter.apply(Operator::add, {with_lower.fields.front(), with_digit}));
  }

  /// The threads past the last pair come after all others, and so take no place from them.
  kir::Kernel move_pairs(const Problem& problem, const Expr& in_earlier_chunks) const {
    Emitter emitter(problem, preparation_.memory, {.groups = chunk_.extent(), .threads = kSortingThreads});
    const Value first = first_place(emitter, in_earlier_chunks);
    const Ranker ranker(emitter);
    emitter.repeat("trip", trips_, {first}, [&](const Index& trip, Values next) {
      const Index source = (emitter.group_id() * trips_ + trip) * kSortingThreads + emitter.thread_id();
      const Condition exists = Condition::less(source, pairs_.place.extent());
      Evaluator pair({emitter, {.coordinates = {{pairs_.place, source}}, .bounds = {exists}}, 1});
      const Variable digit = digit_.fresh();
      const Variable destination = pairs_.place.fresh();
      for (const ir::Store& store : problem.group.stores) pair.evaluate(store.value);
      emitter.bind(digit, pair.evaluate(digit_of_pair_).front());
      emitter.bind(destination, ranker.place(digit, next.front()));
      for (const ir::Store& store : problem.group.stores) {
        emitter.store(emitter.address(emitter.tensor(store.tensor).buffer, destination),
                      pair.evaluate(store.value).front(), emitter.test(exists));
      }
      return next;
    });
    return std::move(emitter).finish();
  }

  Preparation& preparation_;
  const Pairs& pairs_;
  int64_t trips_;
  Variable chunk_;
  Variable end_;
  Variable digit_{"digit", kBase};
  Expr digit_of_pair_;
};

}  // namespace

Pairs sort_pairs(Preparation& preparation, Pairs pairs, int64_t greatest) {
  for (int shift = 0; greatest >> shift > 0; shift += std::countr_zero(unsigned{kBase}))
    pairs = Pass(preparation, pairs, shift).run();
  return pairs;
}

Expr count_below(const Pairs& sorted, const Index& key) {
  const auto number = [](int64_t value) { return ir::constant(DType::i32, value); };
  Expr count = number(0);
  for (int64_t unknown = sorted.place.extent() + 1; unknown > 1; unknown -= unknown / 2) {
    const Variable probe = sorted.place.fresh();
    const Expr more = ir::apply(Operator::add, {count, number(unknown / 2)});
    const Expr probed = ir::bind(probe, ir::cast(DType::i64, ir::apply(Operator::subtract, {more, number(1)})),
                                 ir::substitute(sorted.key, {{sorted.place, probe}}));
    const Expr is_below = ir::apply(Operator::less, {probed, ir::cast(DType::i32, ir::index_value(key))});
    count = ir::apply(Operator::select, {is_below, more, count});
  }
  return count;
}

}  // namespace kiln::templates::scatter

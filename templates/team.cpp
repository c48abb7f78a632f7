#include "templates/team.h"

#include <algorithm>
#include <bit>

namespace kiln::templates {

using ir::Index;
using kir::Value;

namespace {

/// The states that a thread reads from local memory in one round.
constexpr int kRadix = 8;
/// The local memory that one reduction may take. The items of a larger tile take turns.
constexpr int64_t kLocalBytes = 8192;

/// The partners that make up `members` consecutive members of a team.
Reach among(int members, int stride) {
  Reach reach;
  for (int distance = 1; distance < members; distance *= 2) reach.partners.push_back(distance * stride);
  return reach;
}

int64_t state_bytes(const ir::Reduce& reduce) {
  int64_t bytes = 0;
  for (const DType type : Reducer::fields(reduce)) bytes += size_of(type);
  return bytes;
}

int64_t items_at_once(int64_t item_bytes, int64_t items) {
  return std::clamp<int64_t>(kLocalBytes / item_bytes, 1, items);
}

/// How many members merge by shuffles. OpenCL spells each shuffle with two barriers, and its compilers take minutes
/// over a few hundred of those.
int shufflers_of(Team team, const Target& target, int threads, const ir::Reduce& reduce, int64_t states) {
  const bool too_many = target.backend == Backend::opencl && std::ssize(Reducer::fields(reduce)) * states > 1;
  return too_many ? 1 : team.in_subgroup(target, threads);
}

kir::Address vector_at(Emitter& emitter, kir::BufferId buffer, const Index& slot, int lanes) {
  const int aligned = std::min(lanes, kAlignment / size_of(emitter.kernel().buffers[buffer].element));
  return emitter.address(buffer, slot * lanes, aligned);
}

/// One trip through local memory. Before it, runs of `agreed` members hold the same states; after it, `radix` runs do.
class Round {
 public:
  Round(Emitter& emitter, int lanes, Team agreed, int radix, int shufflers)
      : emitter_(emitter),
        lanes_(lanes),
        agreed_(agreed),
        radix_(radix),
        shufflers_(std::min(shufflers, radix)),
        slots_(emitter.kernel().grid.threads / agreed.size) {}

  /// The states in `before`, if it is not empty, take in those of the earlier runs.
  void run(const ir::Reduce& reduce, std::vector<State>& tile, std::span<State> before = {}) const {
    const Reducer reducer(emitter_, reduce);
    const std::vector<DType> fields = Reducer::fields(reduce);
    const auto batch = static_cast<std::size_t>(items_at_once(state_bytes(reduce) * lanes_ * slots_, std::ssize(tile)));
    std::vector<kir::BufferId> buffers;
    buffers.reserve(fields.size());
    for (const DType type : fields) {
      buffers.push_back(emitter_.add_local(std::string("shared_").append(name_of(reduce.reducer)), type,
                                           static_cast<int64_t>(batch) * slots_ * lanes_));
    }
    for (std::size_t first = 0; first < tile.size(); first += batch) {
      const std::span<State> states = std::span(tile).subspan(first, std::min(batch, tile.size() - first));
      if (first > 0) emitter_.barrier();
      write(buffers, states);
      emitter_.barrier();
      for (std::size_t place = 0; place < states.size(); ++place) {
        const std::vector<State> runs = read(buffers, states[place], place);
        states[place] = reducer.merge(runs, among(shufflers_, agreed_.stride));
        if (before.empty()) continue;
        const State earlier = reducer.merge(earlier_of(runs), among(shufflers_, agreed_.stride));
        before[first + place] = reducer.merge({{earlier, before[first + place]}});
      }
    }
  }

 private:
  kir::Address address(kir::BufferId buffer, std::size_t place, const Index& slot) const {
    return vector_at(emitter_, buffer, slot + static_cast<int64_t>(place) * slots_, lanes_);
  }

  void write(const std::vector<kir::BufferId>& buffers, std::span<const State> states) const {
    const Index thread = emitter_.thread_id();
    emitter_.when(emitter_.test(ir::Condition::zero(agreed_.member(thread))), [&] {
      for (std::size_t place = 0; place < states.size(); ++place) {
        for (std::size_t field = 0; field < buffers.size(); ++field) {
          const Value value = states[place].fields[field];
          if (emitter_.as_constant(value)) continue;
          emitter_.store(address(buffers[field], place, agreed_.number(thread)), emitter_.broadcast(value, lanes_));
        }
      }
    });
  }

  /// Members that can shuffle share the reading. A field that is a constant is the same in all threads.
  std::vector<State> read(const std::vector<kir::BufferId>& buffers, const State& own, std::size_t place) const {
    const Index thread = emitter_.thread_id();
    const int64_t stride = agreed_.stride;
    const Index first_run = thread / (stride * agreed_.size * radix_) * radix_ + thread / stride % shufflers_;
    std::vector<State> states(radix_ / shufflers_, own);
    for (int i = 0; i < std::ssize(states); ++i) {
      const Index slot = (first_run + int64_t{i} * shufflers_) * stride + thread % stride;
      for (std::size_t field = 0; field < buffers.size(); ++field) {
        if (emitter_.as_constant(own.fields[field])) continue;
        states[i].fields[field] = emitter_.load(address(buffers[field], place, slot), lanes_);
      }
    }
    return states;
  }

  /// What `read` gave, present only where it is of a run before the thread's own.
  std::vector<State> earlier_of(std::vector<State> runs) const {
    const Index member = emitter_.thread_id() / agreed_.stride;
    for (int i = 0; i < std::ssize(runs); ++i) {
      const Index run = member % shufflers_ + int64_t{i} * shufflers_;
      runs[i].present = emitter_.test(ir::Condition::less(run, member / agreed_.size % radix_));
    }
    return runs;
  }

  Emitter& emitter_;
  int lanes_;
  Team agreed_;
  int radix_;
  int shufflers_;
  int64_t slots_;
};

/// Those after which a whole team agrees, if its `shufflers` do before.
std::vector<Round> rounds_of(Emitter& emitter, Team team, int shufflers, int lanes) {
  std::vector<Round> rounds;
  for (int agreed = shufflers, radix = 1; agreed < team.size; agreed *= radix) {
    radix = std::min(team.size / agreed, shufflers * kRadix);
    rounds.emplace_back(emitter, lanes, Team{agreed, team.stride}, radix, shufflers);
  }
  return rounds;
}

}  // namespace

int Team::in_subgroup(const Target& target, int threads) const {
  const bool regular = std::has_single_bit(static_cast<unsigned>(stride)) && threads % target.subgroup_size == 0;
  return regular ? std::clamp(target.subgroup_size / stride, 1, size) : 1;
}

int64_t Team::local_bytes(const Target& target, int threads, const ir::Reduce& reduce, int items, int lanes) const {
  const int shufflers = shufflers_of(*this, target, threads, reduce, int64_t{items} * lanes);
  int64_t bytes = 0;
  for (int64_t agreed = shufflers; agreed < size; agreed *= int64_t{shufflers} * kRadix) {
    const int64_t item_bytes = state_bytes(reduce) * lanes * (threads / agreed);
    bytes += items_at_once(item_bytes, items) * item_bytes;
  }
  return bytes;
}

States merge_team(const Evaluator& rows, std::span<const ir::Reduce> reductions, States states, Team team) {
  Emitter& emitter = rows.emitter();
  for (std::size_t r = 0; r < reductions.size(); ++r) {
    const int shufflers = shufflers_of(team, emitter.target(), emitter.kernel().grid.threads, reductions[r],
                                       std::ssize(states[r]) * rows.points().lanes());
    for (State& state : states[r])
      state = Reducer(emitter, reductions[r]).merge({&state, 1}, among(shufflers, team.stride));
    for (const Round& round : rounds_of(emitter, team, shufflers, rows.points().lanes()))
      round.run(reductions[r], states[r]);
  }
  return states;
}

Prefixes scan_team(Emitter& emitter, const ir::Reduce& reduce, std::vector<State> tile, Team team, int lanes) {
  const Reducer reducer(emitter, reduce);
  const int shufflers =
      shufflers_of(team, emitter.target(), emitter.kernel().grid.threads, reduce, std::ssize(tile) * lanes);
  std::vector<State> before(tile.size(), reducer.empty());
  for (const int partner : among(shufflers, team.stride).partners) {
    const Value is_later = emitter.test(ir::Condition::zero(emitter.thread_id() / partner % 2 - 1));
    for (std::size_t item = 0; item < tile.size(); ++item) {
      State other = tile[item];
      for (Value& field : other.fields) field = emitter.shuffle_xor(field, partner);
      before[item] = reducer.merge({{before[item], {other.fields, is_later}}});
      tile[item] = reducer.merge({{tile[item], other}});
    }
  }
  for (const Round& round : rounds_of(emitter, team, shufflers, lanes)) round.run(reduce, tile, before);
  return {std::move(before), std::move(tile)};
}

State deal_lanes(Emitter& emitter, const ir::Reduce& reduce, const State& state, Team team, int lanes) {
  const Index thread = emitter.thread_id();
  const Team dealt = team.dealt(lanes);
  std::vector<std::pair<std::size_t, kir::BufferId>> buffers;
  for (std::size_t field = 0; field < state.fields.size(); ++field) {
    const Value value = state.fields[field];
    if (emitter.as_constant(value)) continue;
    const kir::BufferId buffer = emitter.add_local(std::string("dealt_").append(name_of(reduce.reducer)),
                                                   emitter.type(value).element, int64_t{team.size} * dealt.stride);
    emitter.store(vector_at(emitter, buffer, thread, lanes), emitter.broadcast(value, lanes));
    buffers.emplace_back(field, buffer);
  }
  emitter.barrier();
  std::vector<State> states(lanes, state);
  for (int i = 0; i < lanes; ++i) {
    const Index slot = (dealt.member(thread) * lanes + i) * dealt.stride + dealt.number(thread);
    for (const auto& [field, buffer] : buffers) states[i].fields[field] = emitter.load(emitter.address(buffer, slot));
  }
  return Reducer(emitter, reduce).merge(states);
}

Value gather_lanes(Emitter& emitter, Value value, Team team, int lanes) {
  const Index thread = emitter.thread_id();
  const Team dealt = team.dealt(lanes);
  const kir::BufferId buffer = emitter.add_local("gathered", emitter.type(value).element, dealt.stride);
  emitter.store(emitter.address(buffer, dealt.number(thread)), value,
                emitter.test(ir::Condition::zero(dealt.member(thread))));
  emitter.barrier();
  return emitter.load(vector_at(emitter, buffer, team.number(thread), lanes), lanes);
}

int64_t dealing_bytes(const ir::Reduce& reduce, Team team, int lanes) {
  return state_bytes(reduce) * lanes * team.stride * (team.size + 1);
}

}  // namespace kiln::templates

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

  void run(const ir::Reduce& reduce, std::vector<State>& tile) const {
    const std::vector<DType> fields = Reducer::fields(reduce);
    int64_t item_bytes = 0;
    for (const DType type : fields) item_bytes += int64_t{size_of(type)} * lanes_ * slots_;
    const auto batch = static_cast<std::size_t>(std::clamp<int64_t>(kLocalBytes / item_bytes, 1, std::ssize(tile)));
    std::vector<kir::BufferId> buffers;
    buffers.reserve(fields.size());
    for (const DType type : fields) {
      buffers.push_back(emitter_.add_buffer({.name = std::string("shared_").append(name_of(reduce.reducer)),
                                             .element = type,
                                             .space = kir::Space::local,
                                             .elements = static_cast<int64_t>(batch) * slots_ * lanes_}));
    }
    for (std::size_t first = 0; first < tile.size(); first += batch) {
      const std::span<State> states = std::span(tile).subspan(first, std::min(batch, tile.size() - first));
      if (first > 0) emitter_.barrier();
      write(buffers, states);
      emitter_.barrier();
      for (std::size_t place = 0; place < states.size(); ++place)
        states[place] = read(reduce, buffers, states[place], place);
    }
  }

 private:
  kir::Address address(kir::BufferId buffer, std::size_t place, const Index& slot) const {
    const int aligned = std::min(lanes_, kAlignment / size_of(emitter_.kernel().buffers[buffer].element));
    return emitter_.address(buffer, (slot + static_cast<int64_t>(place) * slots_) * lanes_, aligned);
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
  State read(const ir::Reduce& reduce, const std::vector<kir::BufferId>& buffers, const State& own,
             std::size_t place) const {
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
    return Reducer(emitter_, reduce).merge(states, among(shufflers_, agreed_.stride));
  }

  Emitter& emitter_;
  int lanes_;
  Team agreed_;
  int radix_;
  int shufflers_;
  int64_t slots_;
};

}  // namespace

int Team::in_subgroup(const Target& target, int threads) const {
  const bool regular = std::has_single_bit(static_cast<unsigned>(stride)) && threads % target.subgroup_size == 0;
  return regular ? std::clamp(target.subgroup_size / stride, 1, size) : 1;
}

States merge_team(const Evaluator& rows, std::span<const ir::Reduce> reductions, States states, Team team) {
  Emitter& emitter = rows.emitter();
  const int shufflers = team.in_subgroup(emitter.target(), emitter.kernel().grid.threads);
  for (std::size_t r = 0; r < reductions.size(); ++r) {
    for (State& state : states[r])
      state = Reducer(emitter, reductions[r]).merge({&state, 1}, among(shufflers, team.stride));
    for (int agreed = shufflers, radix = 1; agreed < team.size; agreed *= radix) {
      radix = std::min(team.size / agreed, shufflers * kRadix);
      Round(emitter, rows.points().lanes(), {agreed, team.stride}, radix, shufflers).run(reductions[r], states[r]);
    }
  }
  return states;
}

}  // namespace kiln::templates

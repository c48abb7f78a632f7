#include "compiler/passes/fuse.h"

#include <fmt/format.h>

#include <algorithm>
#include <queue>
#include <set>

#include "compiler/passes/definitions.h"
#include "compiler/passes/draft.h"
#include "compiler/passes/edges.h"
#include "compiler/passes/factors.h"
#include "compiler/passes/inline.h"
#include "compiler/passes/outline.h"
#include "compiler/passes/split_reductions.h"
#include "compiler/passes/storage.h"
#include "compiler/passes/totals.h"
#include "compiler/passes/unroll.h"

namespace kiln::passes {
namespace {

using namespace ir;

/// How many groups a statement asks, for each tensor that they both read.
constexpr int kMaxSiblings = 4;
constexpr std::size_t kMaxListedNames = 12;

/// Places statements in groups, each after all that read it. A new group runs before those that exist, and a statement
/// joins none that runs after one of its readers, so the order is always right.
class Grouper {
 public:
  explicit Grouper(const InlinedProgram& inlined)
      : program_(inlined.program), anchors_(find_anchors(live_part(inlined))), readers_(program_.tensors.size()) {
    std::vector<const Statement*> statements(program_.tensors.size());
    std::vector<int> waiting(program_.tensors.size());
    for (const Statement& statement : inlined.statements) {
      statements[statement.tensor] = &statement;
      for (const TensorId source : sources_of(statement.tensor)) ++waiting[source];
    }
    // Producers come first, to complete the groups that exist. Then what must run after a group of rows, which leaves
    // that group free to compute what they share. Then large results, which smaller ones can join.
    std::priority_queue<std::tuple<bool, bool, int64_t, TensorId>> ready;
    const auto offer = [&](TensorId id) {
      if (waiting[id] > 0 || statements[id] == nullptr) return;
      ready.emplace(!readers_[id].empty(), reduces_across_rows(id), program_.tensors[id].type.elements(), id);
    };
    for (const Statement& statement : inlined.statements) offer(statement.tensor);
    while (!ready.empty()) {
      const TensorId id = std::get<TensorId>(ready.top());
      ready.pop();
      if (program_.tensors[id].role == Role::output || !readers_[id].empty()) place(*statements[id]);
      for (const TensorId source : sources_of(id)) {
        --waiting[source];
        offer(source);
      }
    }
  }

  std::vector<Group> finish() const {
    std::vector<Group> groups;
    for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry) {
      for (Group& group : entry->draft.finish()) groups.push_back(std::move(group));
      std::vector<std::string>& notes = groups.back().notes;
      if (!entry->fused.empty()) notes.push_back("fused, and not stored: " + names_of(entry->fused));
      notes.insert(notes.end(), entry->notes.rbegin(), entry->notes.rend());
    }
    return groups;
  }

 private:
  struct Entry {
    Draft draft;
    std::set<TensorId> fused;
    std::vector<std::string> notes;
  };

  /// The program without the definitions that no longer run, so that their reads do not count.
  static Program live_part(const InlinedProgram& inlined) {
    Program live = inlined.program;
    for (Tensor& tensor : live.tensors) tensor.definition.reset();
    for (const Statement& each : inlined.statements) live.tensors[each.tensor] = inlined.program.tensors[each.tensor];
    return live;
  }

  std::set<TensorId> sources_of(TensorId id) const {
    std::set<TensorId> sources;
    for (const Expr& read : reads_of(program_.tensors[id])) sources.insert(source_of(read));
    return sources;
  }

  /// Whether a tensor's reduction runs along the results of another, as the gradient of a norm's scale does.
  bool reduces_across_rows(TensorId id) const {
    if (!anchors_[id] || !anchors_[id]->exclusive) return false;
    const Tensor& source = program_.tensors[anchors_[id]->source];
    const auto* reduction = source.definition->value.as<Reduce>();
    return reduction != nullptr && std::ranges::any_of(reads_of(source), [&](const Expr& read) {
             return anchors_[source_of(read)] && read.uses_any(reduction->variables);
           });
  }

  std::string names_of(const std::set<TensorId>& tensors) const {
    std::vector<std::string> names;
    for (const TensorId id : tensors) {
      if (names.size() < kMaxListedNames) names.push_back(program_.tensors[id].name);
    }
    const std::size_t more = tensors.size() - names.size();
    return fmt::format("{}{}", fmt::join(names, ", "), more > 0 ? fmt::format(" and {} more", more) : "");
  }

  void place(const Statement& statement) {
    const TensorId id = statement.tensor;
    const Tensor& tensor = program_.tensors[id];
    const std::set<int>& readers = readers_[id];
    const int first_reader = readers.empty() ? -1 : *readers.rbegin();
    const Applicant applicant{id, tensor, anchors_[id], tensor.role == Role::output || readers.size() > 1};
    const std::string_view objection = readers.empty() ? "" : entries_[first_reader].draft.absorb(applicant);
    const int home = !readers.empty() && objection.empty() ? first_reader : find_home(applicant, first_reader);
    Entry& entry = entries_[home];
    entry.fused.insert_range(statement.inlined);
    if (home == first_reader && !applicant.must_store) {
      entry.fused.insert(id);
    } else if (tensor.role == Role::intermediate) {
      const std::string_view why = home == first_reader ? "several kernels read it" : objection;
      entry.notes.push_back(fmt::format("{} is stored: {}{}{}", tensor.name, statement.why_kept,
                                        statement.why_kept.empty() ? "" : ", and ", why));
    } else if (!objection.empty()) {
      entry.notes.push_back(fmt::format("{} is read back from memory: {}", tensor.name, objection));
    }
    for (const TensorId source : sources_of(id)) readers_[source].insert(home);
  }

  /// Some of the groups that read a tensor which `id` reads.
  std::set<int> siblings_of(TensorId id) const {
    std::set<int> siblings;
    for (const TensorId source : sources_of(id)) {
      auto other = readers_[source].rbegin();
      for (int asked = 0; asked < kMaxSiblings && other != readers_[source].rend(); ++asked) siblings.insert(*other++);
    }
    return siblings;
  }

  /// A group that reads what the applicant reads and runs before `first_reader`, or else a new one.
  int find_home(const Applicant& applicant, int first_reader) {
    std::set<TensorId> readers = {applicant.id};
    if (applicant.anchor && applicant.anchor->exclusive) readers.insert(applicant.anchor->source);
    for (const TensorId reader : readers) {
      for (const int other : siblings_of(reader)) {
        if (other > first_reader && entries_[other].draft.adopt(applicant, program_.tensors[reader], program_)) {
          return other;
        }
      }
    }
    entries_.push_back({Draft(applicant)});
    return static_cast<int>(entries_.size()) - 1;
  }

  const Program& program_;
  std::vector<std::optional<Anchor>> anchors_;
  std::vector<Entry> entries_;          ///< The last runs first.
  std::vector<std::set<int>> readers_;  ///< For each tensor, the entries that read it.
};

}  // namespace

FusedProgram fuse(const Program& program) {
  const Program outlined = unroll_inner_reductions(outline_reductions(program));
  InlinedProgram inlined = inline_producers(outlined);
  if (const std::optional<Program> split = split_reductions(outlined, inlined))
    inlined = inline_producers(outline_reductions(*split));
  choose_layouts(inlined.program);
  std::vector<Group> groups = Grouper(inlined).finish();
  FusedProgram fused{std::move(inlined.program), std::move(groups)};
  protect_inputs(fused);
  select_edges(fused);
  pair_factors(fused);
  attach_totals(fused);
  return fused;
}

}  // namespace kiln::passes

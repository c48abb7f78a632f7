#include "compiler/passes/inline.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "compiler/passes/anchor.h"
#include "compiler/passes/definitions.h"
#include "compiler/passes/recomputation.h"
#include "ir/checked.h"

namespace kiln::passes {
namespace {

using namespace ir;

/// What may be repeated any number of times: in a reduction, which is bound by arithmetic, and in a pointwise
/// statement, which has time to spare.
constexpr double kFreeInReduction = 8;
constexpr double kFreeInPointwise = 32;

constexpr std::size_t kMaxCopies = 64;
constexpr int kMaxSubscriptSize = 64;

/// Works from the last tensor to the first. By the time that it comes to one, it knows each distinct place where that
/// is read, in the variables of the statements that stay, so a body is copied once for each place.
class Inliner {
 public:
  explicit Inliner(const Program& program)
      : program_(program), anchors_(find_anchors(program)), uses_(program.tensors.size()) {
    for (const Tensor& tensor : program.tensors) costs_.push_back(total_cost(tensor));
    for (auto id = static_cast<TensorId>(program.tensors.size()); id-- > 0;) decide(id);
  }

  InlinedProgram finish() && {
    // Earlier tensors first, so that what a body reads is complete before the body is.
    for (auto read = inlined_.rbegin(); read != inlined_.rend(); ++read)
      bodies_.at(*read) = expanded(bodies_.at(*read));
    InlinedProgram result{program_};
    for (auto root = roots_.rbegin(); root != roots_.rend(); ++root) {
      Expr& value = result.program.tensors[root->statement.tensor].definition->value;
      value = expanded(value);
      std::ranges::reverse(root->statement.inlined);
      result.statements.push_back(std::move(root->statement));
    }
    return result;
  }

 private:
  struct Root {
    Statement statement;
    bool reduces;
  };

  /// The distinct reads of one tensor in one statement.
  struct Use {
    std::vector<Expr> reads;
    std::unordered_set<Expr> seen;
    int depth = 0;  ///< None of them is deeper in the statement.
  };

  bool reduces(TensorId id) const { return anchors_[id] && anchors_[id]->source == id; }
  bool follows_reduction(TensorId id) const { return anchors_[id] && anchors_[id]->exclusive; }

  /// What an element costs beyond one read, with all the producers that would be inlined in it.
  double total_cost(const Tensor& tensor) const {
    if (!tensor.definition) return 0;
    double cost = cost_of(tensor.definition->value) - kReadCost;
    for (const Expr& read : reads_of(tensor)) {
      const Tensor& source = program_.tensors[source_of(read)];
      const bool adds_up = source.role == Role::intermediate && !follows_reduction(source_of(read)) &&
                           source.type.elements() > tensor.type.elements() / 2;
      cost += adds_up ? costs_[source_of(read)] : 0;
    }
    return std::clamp(cost, 0.0, 1e6);
  }

  void decide(TensorId id) {
    const Tensor& tensor = program_.tensors[id];
    if (!tensor.definition || tensor.type.elements() == 0) return;
    if (tensor.role == Role::intermediate && uses_[id].empty()) return;
    if (tensor.role == Role::output || reduces(id)) return keep(id, "");
    std::string objection = objection_to_inlining(id);
    if (objection.empty() && !copy_to_uses(id)) objection = "its subscripts would overflow";
    if (!objection.empty()) keep(id, std::move(objection));
  }

  std::string objection_to_inlining(TensorId id) const {
    const Tensor& tensor = program_.tensors[id];
    const Expr& value = tensor.definition->value;
    double evaluations = 0;
    std::size_t copies = 0;
    bool in_reduction = false;
    for (const auto& [root, use] : uses_[id]) {
      if (std::ranges::any_of(use.reads, has_large_subscript)) return "the subscripts that read it are too intricate";
      if (value.node().depth > 1 && use.depth + value.node().depth > kMaxFusedDepth) return "it ends a long chain";
      const Definition& reader = *program_.tensors[roots_[root].statement.tensor].definition;
      for (const Expr& read : use.reads) evaluations += evaluations_of(read, reader);
      copies += use.reads.size();
      in_reduction = in_reduction || roots_[root].reduces;
    }
    if (value.node().depth == 1) return "";
    if (copies > kMaxCopies) return fmt::format("it is read in {} places", copies);
    if (follows_reduction(id)) {
      const std::optional<Anchor>& reader = anchors_[roots_[uses_[id].begin()->first].statement.tensor];
      const bool continues = copies == 1 && reader && reader->source == anchors_[id]->source;
      return continues ? "" : "it finishes a reduction";
    }
    const double repeats = evaluations / static_cast<double>(tensor.type.elements());
    const bool is_free = costs_[id] <= (in_reduction ? kFreeInReduction : kFreeInPointwise);
    if (is_free || is_cheaper_than_storing(costs_[id], repeats)) return "";
    return fmt::format("an element costs about {:.0f} instructions and is read {:.0f} times", costs_[id], repeats);
  }

  static bool has_large_subscript(const Expr& read) {
    return std::ranges::any_of(subscripts_of(read),
                               [](const Index& subscript) { return subscript.size() > kMaxSubscriptSize; });
  }

  void keep(TensorId id, std::string why) {
    roots_.push_back({{.tensor = id, .why_kept = std::move(why)}, reduces(id)});
    note_reads(program_.tensors[id].definition->value, roots_.size() - 1, 0);
  }

  bool copy_to_uses(TensorId id) {
    const Definition& definition = *program_.tensors[id].definition;
    const auto copies = checked::attempt([&] {
      std::unordered_map<Expr, Expr> bodies;
      for (const auto& [root, use] : uses_[id]) {
        for (const Expr& read : use.reads) bodies.emplace(read, instantiate(definition, subscripts_of(read)));
      }
      return bodies;
    });
    if (!copies) return false;
    for (const auto& [root, use] : uses_[id]) {
      roots_[root].statement.inlined.push_back(id);
      for (const Expr& read : use.reads) {
        if (bodies_.emplace(read, copies->at(read)).second) inlined_.push_back(read);
        note_reads(copies->at(read), root, use.depth);
      }
    }
    return true;
  }

  void note_reads(const Expr& value, std::size_t root, int depth) {
    for (const Expr& read : find_all<Access>({&value, 1})) {
      if (!program_.tensors[source_of(read)].definition) continue;
      Use& use = uses_[source_of(read)][root];
      use.depth = std::max(use.depth, depth + value.node().depth - 1);
      if (use.seen.insert(read).second) use.reads.push_back(read);
    }
  }

  Expr expanded(const Expr& value) const {
    return rewrite(value, [&](const Expr& node) {
      const auto body = bodies_.find(node);
      return body == bodies_.end() ? node : body->second;
    });
  }

  const Program& program_;
  std::vector<std::optional<Anchor>> anchors_;
  std::vector<double> costs_;
  std::vector<Root> roots_;                       ///< The statements that stay, last first.
  std::vector<std::map<std::size_t, Use>> uses_;  ///< For each tensor, by the place of the statement in `roots_`.
  std::vector<Expr> inlined_;                     ///< The reads that are replaced, those of the last tensor first.
  std::unordered_map<Expr, Expr> bodies_;         ///< What replaces them.
};

}  // namespace

InlinedProgram inline_producers(const Program& program) { return Inliner(program).finish(); }

}  // namespace kiln::passes

#include "compiler/language/sizes.h"

#include <fmt/format.h>

#include <algorithm>

#include "support/names.h"

namespace kiln::language {
namespace {

using Op = ir::Operator;

/// An index that is negative exactly where a condition fails, if that only compares indices.
std::optional<ir::Index> slack_of(const ir::Expr& condition) {
  if (condition.as<ir::Constant>()) return condition == ir::boolean(true) ? 0 : -1;
  if (const auto* test = condition.as<ir::Test>()) {
    const ir::Index& index = test->condition.index();
    return test->condition.is_equality() ? min(index, -index) : index;
  }
  const auto* apply = condition.as<ir::Apply>();
  if (!apply || (apply->op != Op::bit_and && apply->op != Op::bit_or && apply->op != Op::bit_not)) return std::nullopt;
  const std::optional<ir::Index> a = slack_of(apply->operands.front());
  if (a && apply->op == Op::bit_not) return -1 - *a;
  const std::optional<ir::Index> b = a ? slack_of(apply->operands.back()) : std::nullopt;
  if (!b) return std::nullopt;
  return apply->op == Op::bit_and ? min(*a, *b) : max(*a, *b);
}

std::string pack_of(const std::string& size) { return size.substr(0, size.find('[')); }

}  // namespace

ir::Index Sizes::take(std::string_view name, std::optional<std::size_t> element, int64_t typical) {
  const std::string own = element ? fmt::format("{}[{}]", name, *element) : std::string(name);
  const auto is_named = [&](const std::string& each) { return each == own || each == name; };
  if (std::ranges::none_of(dynamic_.names, is_named)) return sizes_.emplace_back(ir::Size{own, typical}).value;
  if (typical > kMaxRunTimeSize) refuse("{} is {}, and the limit of a run-time size is 2^30", own, typical);
  constexpr int64_t kHeadroom = 16;
  const int64_t limit = std::clamp(typical * std::min(dynamic_.limit, kHeadroom), dynamic_.limit, kMaxRunTimeSize);
  const ir::Variable size(own, ir::Interval{0, limit});
  return sizes_.emplace_back(ir::Size{own, ir::Index::uniform(size, std::max<int64_t>(typical, 1))}).value;
}

void Sizes::require(const ir::Expr& condition, const Span& span, const std::string& message,
                    std::span<const ir::Expr> guards) {
  std::optional<ir::Index> slack = slack_of(condition);
  if (!slack) {
    fail(span,
         "a launch cannot check that {}\nrun-time sizes may be added, multiplied, compared, and divided by constants",
         quote(span));
  }
  for (const ir::Expr& guard : guards) {
    for (const ir::Expr& part : ir::conjuncts(guard)) {
      if (const auto holds = is_uniform(part) ? slack_of(part) : std::nullopt) slack = max(*slack, -1 - *holds);
    }
  }
  if (slack->range().low >= 0 || std::ranges::contains(requirements_, *slack, &ir::Requirement::slack)) return;
  if (typical(*slack).constant() < 0)
    fail(span, "with run-time sizes, {}, which the typical ones do not meet", message);
  requirements_.push_back({*slack, message});
}

std::vector<ir::Expr> Sizes::with_requirements(std::vector<ir::Expr> guards) const {
  for (const ir::Requirement& each : requirements_) guards.push_back(ir::test(ir::Condition::non_negative(each.slack)));
  return guards;
}

void Sizes::finish(ir::Program& program) && {
  std::vector<std::string> known;
  for (const ir::Size& size : sizes_) known.push_back(pack_of(size.name));
  known.erase(std::unique(known.begin(), known.end()), known.end());
  for (const std::string& name : dynamic_.names) {
    if (std::ranges::contains(known, name) || std::ranges::contains(sizes_, name, &ir::Size::name)) continue;
    refuse("{} cannot be dynamic: {} takes no size of that name from its tensors{}\nit takes {}", name, program.name,
           suggestion(name, known), known.empty() ? "none" : fmt::to_string(fmt::join(known, ", ")));
  }
  program.sizes = std::move(sizes_);
  program.requirements = std::move(requirements_);
}

bool is_uniform(const ir::Expr& expr) {
  return expr.free_variables().empty() && !uniforms_of(expr).empty() && ir::find_all<ir::Access>({&expr, 1}).empty();
}

bool agree(const ir::Index& a, const ir::Index& b, const Span& span, Sizes& sizes) {
  if (a == b || (a.as_constant() && b.as_constant())) return a == b;
  sizes.require(ir::test(ir::Condition::zero(a - b)), span,
                fmt::format("{} must equal {}", to_string(a), to_string(b)));
  return true;
}

}  // namespace kiln::language

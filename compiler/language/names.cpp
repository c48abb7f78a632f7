#include "support/names.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <numbers>
#include <set>

#include "compiler/language/evaluator.h"

namespace kiln::language {
namespace {

const std::map<std::string_view, Value>& builtins() {
  static const auto table = [] {
    std::map<std::string_view, Value> names = {
        {"pi", static_real(std::numbers::pi)},
        {"inf", static_real(std::numeric_limits<double>::infinity())},
        {"nan", static_real(std::numeric_limits<double>::quiet_NaN())},
        {"diff", Function{Differentiator{}}},
        {"sum", Function{ir::Operator::add}},
        {"prod", Function{ir::Operator::multiply}},
    };
    using enum ir::Operator;
    for (const ir::Operator op :
         {abs, min, max, floor, ceil, round, sqrt, rsqrt, cbrt, exp,  exp2, expm1, log,  log2,  log10, log1p,
          pow, sin, cos, tan,   asin, acos,  atan, atan2, sinh, cosh, tanh, erf,   erfc, isnan, isinf}) {
      names.emplace(ir::info(op).name, Function{op});
    }
    for (const std::string_view name : kDTypeNames) names.emplace(name, Function{*find_dtype(name)});
    return names;
  }();
  return table;
}

/// Refuses to name an item from inside its own body, however many calls lie between.
void refuse_recursion(const void* item, const Span& name, const Scope* scope) {
  while (scope) {
    if (scope->item == item) fail(name, "{} calls itself, and there is no recursion", name.text());
    scope = scope->referrer ? scope->referrer : scope->parent;
  }
}

Value name_item(const syntax::Item& item, const Span& name, Scope& owner, const Scope& referrer) {
  std::visit([&](const auto& kind) { refuse_recursion(&kind, name, &referrer); }, item.kind);
  if (const auto* def = std::get_if<syntax::Def>(&item.kind)) return Def{def, &owner, &referrer};
  return Function{Closure<syntax::Function>{&std::get<syntax::Function>(item.kind), &owner, &referrer}};
}

const Slot* find_slot(std::string_view name, const Scope* scope) {
  for (; scope; scope = scope->parent) {
    if (const auto found = scope->slots.find(name); found != scope->slots.end()) return &found->second;
  }
  return nullptr;
}

std::vector<std::string> visible_names(const Scope* scope) {
  std::vector<std::string> names;
  for (; scope; scope = scope->parent) {
    for (const auto& [name, slot] : scope->slots) names.emplace_back(name);
    if (!scope->module) continue;
    for (const auto& [name, item] : scope->module->items) names.emplace_back(name);
  }
  for (const auto& [name, value] : builtins()) names.emplace_back(name);
  names.insert(names.end(), {"true", "false"});
  return names;
}

}  // namespace

std::optional<DType> find_dtype(std::string_view name) {
  const auto* found = std::ranges::find(kDTypeNames, name);
  if (found == kDTypeNames.end()) return std::nullopt;
  return static_cast<DType>(found - kDTypeNames.begin());
}

std::optional<Value> Evaluator::find(const Span& name, Scope& scope) {
  for (Scope* owner = &scope; owner; owner = owner->parent) {
    if (const auto found = owner->slots.find(name.text()); found != owner->slots.end()) {
      Slot& slot = found->second;
      if (slot.value || !slot.definition) return slot.value;
      if (slot.in_progress) fail(name, "{} is defined in terms of itself", name.text());
      const Override in_progress(slot.in_progress, true);
      return slot.value = constant(*slot.definition, *owner);
    }
    if (const auto found = owner->types.find(name.text()); found != owner->types.end()) return Function{found->second};
    if (!owner->module) continue;
    const auto found = owner->module->items.find(name.text());
    if (found != owner->module->items.end()) return name_item(found->second, name, *owner, scope);
  }
  const auto found = builtins().find(name.text());
  return found == builtins().end() ? std::nullopt : std::optional(found->second);
}

Value Evaluator::look_up(const Span& name, Scope& scope) {
  if (std::optional<Value> value = find(name, scope)) return std::move(*value);
  if (!find_slot(name.text(), &scope)) {
    const std::string hint = suggestion(name.text(), visible_names(&scope));
    fail(name, "unknown name {}{}", name.text(), hint);
  }
  if (arithmetic.checked) fail(name, "{} is a tensor, and only sizes and parameters can be used here", name.text());
  fail(name, "{} is read before it is defined\na statement reads only inputs and the tensors above it", name.text());
}

std::string Evaluator::explain(const syntax::Node& node, const Scope& scope) const {
  constexpr std::size_t kMaxValues = 16;
  std::vector<std::string> values;
  std::set<std::string_view> seen;
  for (std::vector<const syntax::Node*> queue = {&node}; !queue.empty() && values.size() < kMaxValues;) {
    const syntax::Node& next = *queue.back();
    queue.pop_back();
    const std::vector<const syntax::Node*> inside = syntax::children(next);
    queue.insert(queue.end(), inside.rbegin(), inside.rend());
    const Slot* slot = next.as<syntax::Name>() ? find_slot(next.span.text(), &scope) : nullptr;
    if (!slot || !slot->value || !seen.insert(next.span.text()).second) continue;
    if (const auto text = spell(*slot->value)) values.push_back(fmt::format("{} = {}", next.span.text(), *text));
    if (slot->definition) queue.push_back(slot->definition);
  }
  return values.empty() ? "" : fmt::format("\nhere {}", fmt::join(values, ", "));
}

}  // namespace kiln::language

#include "compiler/language/value.h"

#include <fmt/format.h>

#include "support/overloaded.h"

namespace kiln::language {
namespace {

std::optional<std::string> spell_number(const Number& number) {
  const auto* constant = number.expr.as<ir::Constant>();
  if (!constant) return std::nullopt;
  if (number.type() == DType::boolean) return std::get<int64_t>(constant->value) != 0 ? "true" : "false";
  const std::string text = std::visit([](auto value) { return fmt::to_string(value); }, constant->value);
  return is_real(number.type()) && text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

}  // namespace

std::optional<int64_t> Number::as_integer() const {
  const auto* constant = expr.as<ir::Constant>();
  if (!constant || !is_integer(type())) return std::nullopt;
  const int64_t value = std::get<int64_t>(constant->value);
  return value < 0 && is_unsigned(type()) ? std::nullopt : std::optional(value);
}

bool Number::is(bool truth) const { return is_static && expr == ir::boolean(truth); }

Number static_integer(const ir::Index& value) { return {ir::index_value(value), true}; }
Number static_real(double value) { return {ir::constant(DType::f64, value), true}; }
Number static_boolean(bool value) { return {ir::boolean(value), true}; }

std::string_view describe(const Value& value) {
  return std::visit(Overloaded{
                        [](const Number& number) {
                          if (is_real(number.type())) return "a real number";
                          return is_integer(number.type()) ? "an integer" : "a boolean";
                        },
                        [](const Pack&) { return "a pack"; },
                        [](const Function&) { return "a function"; },
                        [](const Tensor&) { return "a tensor"; },
                        [](const Def&) { return "a def"; },
                    },
                    value);
}

std::optional<std::string> spell(const Value& value) {
  if (const auto* number = std::get_if<Number>(&value)) return spell_number(*number);
  const auto* pack = std::get_if<Pack>(&value);
  if (!pack) return std::nullopt;
  std::vector<std::string> elements;
  for (const Number& element : *pack) {
    std::optional<std::string> text = spell_number(element);
    if (!text) return std::nullopt;
    elements.push_back(std::move(*text));
  }
  return fmt::format("[{}]", fmt::join(elements, ", "));
}

std::string spell(const Shape& shape) {
  std::vector<std::string> sizes;
  for (const ir::Index& size : shape) sizes.push_back(to_string(size));
  return fmt::format("[{}]", fmt::join(sizes, ", "));
}

void Scope::declare(const Span& name, Slot slot) {
  if (!slots.emplace(name.text(), std::move(slot)).second) {
    fail(name, "{} is defined twice\ngive one of the two another name", name.text());
  }
}

}  // namespace kiln::language

#include "codegen/bindings.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "codegen/hardware.h"
#include "codegen/naming.h"

namespace kiln::codegen {
namespace {

constexpr std::size_t kLongestFolded = 56;

bool is_real_product(const Expression& expression) {
  return expression.precedence == Precedence::product && is_real(expression.type.element);
}

}  // namespace

Usage::Usage(const kir::Kernel& kernel) : uses(kernel.values.size()), is_read(kernel.buffers.size()) {
  count(kernel.body);
}

void Usage::count(const kir::Block& block) {
  for (const kir::Instruction& instruction : block) {
    for (const kir::Value operand : kir::operands(instruction)) ++uses[operand.id];
    if (const auto* load = std::get_if<kir::Load>(&instruction.operation)) is_read[load->address.buffer] = true;
    if (const auto* loop = std::get_if<kir::Loop>(&instruction.operation)) count(loop->body);
    if (const auto* branch = std::get_if<kir::Branch>(&instruction.operation)) {
      count(branch->if_true);
      count(branch->if_false);
    }
    if (const auto* call = std::get_if<kir::Call>(&instruction.operation)) {
      has_barrier |= call->builtin == kir::Builtin::barrier;
      if (call->builtin == kir::Builtin::shuffle_xor) exchange_bytes = std::max(exchange_bytes, 8);
    }
    const auto* hardware = std::get_if<kir::Hardware>(&instruction.operation);
    if (hardware != nullptr && info(hardware->op).is_collective) exchange_bytes = kHardwareExchangeBytes;
  }
}

Bindings::Bindings(const kir::Kernel& kernel, const Usage& usage, Names& names, Writer& out)
    : kernel_(kernel), usage_(usage), names_(names), out_(out), expressions_(kernel.values.size()) {}

void Bindings::alias(kir::Value value, Expression expression) { expressions_[value.id] = std::move(expression); }

void Bindings::define_pure(kir::Value value, Expression expression) {
  const bool is_plain = kernel_.values[value.id].name.empty() && expression.text.size() <= kLongestFolded;
  const bool may_fuse = is_real_product(expression) && expression.text.size() <= 3 * kLongestFolded;
  if (usage_.uses[value.id] != 1 || !(is_plain || may_fuse)) return define(value, expression);
  alias(value, std::move(expression));
  waiting_.push_back(value);
}

std::string Bindings::declare(kir::Value value, std::string_view hint) {
  const std::string& own = kernel_.values[value.id].name;
  if (own.empty() && hint.empty()) nameless_.push_back(value);
  return names_.fresh(own.empty() ? hint : own);
}

void Bindings::define(kir::Value value, const Expression& expression, std::string_view hint) {
  std::string name = declare(value, hint);
  // Clang follows both sides of a constant's selection through other constants, in time exponential in their number.
  const char* qualifier = expression.precedence == Precedence::conditional ? "" : "const ";
  out_.line(fmt::format("{}{} {} = {};", qualifier, type_name(expression.type), name, expression.text));
  alias(value, {std::move(name), expression.type});
}

const Expression& Bindings::variable(kir::Value value) {
  alias(value, {declare(value, {}), kernel_.type(value)});
  return expressions_[value.id];
}

Expression Bindings::take(kir::Value value) {
  std::erase(waiting_, value);
  return expressions_[value.id];
}

const Expression& Bindings::pin(kir::Value value) {
  if (std::erase(waiting_, value) != 0) define(value, expressions_[value.id]);
  return expressions_[value.id];
}

void Bindings::flush() {
  for (const kir::Value value : std::exchange(waiting_, {})) define(value, expressions_[value.id]);
}

void Bindings::flush_arithmetic() {
  for (const kir::Value value : std::exchange(waiting_, {})) {
    const Expression& expression = expressions_[value.id];
    if (is_real(expression.type.element) && !is_real_product(expression)) {
      define(value, expression);
    } else {
      waiting_.push_back(value);
    }
  }
}

void Bindings::name_the_rest() {
  const std::vector<std::string> suggested = suggest_names(kernel_);
  for (const kir::Value value : nameless_) {
    if (!suggested[value.id].empty()) out_.rename(expressions_[value.id].text, names_.fresh(suggested[value.id]));
  }
}

}  // namespace kiln::codegen

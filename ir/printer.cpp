// Tensor IR as kiln source.

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "ir/group.h"
#include "ir/index_printer.h"
#include "support/overloaded.h"

namespace kiln::ir {
namespace {

/// How tightly an expression holds together, loosest first.
// clang-format off
enum class Rank : std::uint8_t {
  choice, either, both, negation, comparison, bit_or, bit_xor, bit_and, shift, sum, product, sign, power, atom,
};
// clang-format on

Rank above(Rank rank) { return static_cast<Rank>(static_cast<int>(rank) + 1); }

struct Text {
  std::string text;
  Rank rank = Rank::atom;

  std::string at_least(Rank needed) const { return rank < needed ? "(" + text + ")" : text; }
};

struct Infix {
  Operator op;
  std::string_view sign;
  Rank rank;
};

// clang-format off
constexpr Infix kLogicalInfixes[] = {
    {Operator::bit_or, "or", Rank::either}, {Operator::bit_and, "and", Rank::both},
    {Operator::bit_xor, "!=", Rank::comparison},
};
constexpr Infix kInfixes[] = {
    {Operator::add, "+", Rank::sum},           {Operator::subtract, "-", Rank::sum},
    {Operator::multiply, "*", Rank::product},  {Operator::divide, "/", Rank::product},
    {Operator::floor_divide, "//", Rank::product}, {Operator::remainder, "%", Rank::product},
    {Operator::bit_and, "&", Rank::bit_and},   {Operator::bit_or, "|", Rank::bit_or},
    {Operator::bit_xor, "^", Rank::bit_xor},
    {Operator::shift_left, "<<", Rank::shift}, {Operator::shift_right, ">>", Rank::shift},
    {Operator::less, "<", Rank::comparison},   {Operator::less_equal, "<=", Rank::comparison},
    {Operator::equal, "==", Rank::comparison}, {Operator::not_equal, "!=", Rank::comparison},
};
// clang-format on

const Infix* find_infix(std::span<const Infix> table, Operator op) {
  const auto found = std::ranges::find(table, op, &Infix::op);
  return found == table.end() ? nullptr : &*found;
}

Text constant_text(DType type, const Scalar& value) {
  std::string text;
  if (const double* real = std::get_if<double>(&value)) {
    text = type == DType::f64 ? fmt::format("{}", *real) : fmt::format("{}", static_cast<float>(*real));
    if (text.find_first_not_of("-0123456789") == std::string::npos) text += ".0";
  } else if (type == DType::boolean) {
    text = std::get<int64_t>(value) != 0 ? "true" : "false";
  } else {
    text = std::to_string(std::get<int64_t>(value));
    if (type == DType::u64 && text[0] == '-') text = "u64(" + text + ")";
  }
  return {text, text[0] == '-' ? Rank::sign : Rank::atom};
}

/// Source has no way to share a node, so one that is used twice, and whose tree has more nodes than this, is given a
/// statement of its own. That statement is outside the node's guards, so programs, which should compile again, repeat
/// far more than groups, which are only read.
constexpr int kProgramRepeats = 400;
constexpr int kGroupRepeats = 12;

/// Writes the statements for some expressions.
class Printer {
 public:
  Printer(const Program& program, std::span<const Expr> roots, int max_repeated) : program_(program) {
    for (const Tensor& tensor : program.tensors) reserved_.insert(tensor.name);
    std::unordered_map<Expr, int> sizes;
    std::unordered_map<Expr, int> uses;
    const auto use = [&](const Expr& expr, int times) {
      if ((uses[expr] += times) > 1 && sizes.at(expr) > max_repeated) shared_.try_emplace(expr);
    };
    for (const Expr& node : post_order(roots)) {
      int size = node.as<Reduce>() != nullptr ? kGroupRepeats : 1;
      for (const Expr& child : children(node)) {
        size = std::min(size + sizes.at(child), max_repeated + 1);
        use(child, 1);
      }
      if (const auto* bound = node.as<Bind>()) use(bound->value, 1);
      sizes.emplace(node, size);
    }
    for (const Expr& root : roots) use(root, 1);
  }

  /// Lets the next statement use the names of the last one's variables.
  void forget_variables() { names_.clear(); }
  void statement(const std::string& left, const Expr& value) {
    const std::string right = write(value).text;
    lines_.push_back(left.empty() ? right : left + " = " + right);
  }
  std::string lines(std::string_view indent) const {
    std::string all;
    for (const std::string& line : lines_) all += fmt::format("{}{}\n", indent, line);
    return all;
  }

  std::string declarations(std::span<const Variable> variables) {
    return list(variables,
                [&](const Variable& each) { return fmt::format("{} < {}", name(each), to_string(each.size())); });
  }
  std::string subscripts(std::span<const Index> indices) {
    return list(indices, [&](const Index& index) { return to_string(index, namer_); });
  }

 private:
  template <class Items, class Write>
  static std::string list(const Items& items, const Write& write_item) {
    std::string all;
    for (const auto& item : items) all += (all.empty() ? "" : ", ") + write_item(item);
    return all;
  }

  std::string unused_name(const std::string& wanted) const {
    const auto is_taken = [&](const std::string& candidate) {
      return reserved_.contains(candidate) ||
             std::ranges::any_of(names_, [&](const auto& entry) { return entry.second == candidate; });
    };
    std::string candidate = wanted;
    for (int suffix = 2; is_taken(candidate); ++suffix) candidate = fmt::format("{}_{}", wanted, suffix);
    return candidate;
  }

  std::string name(const Variable& variable) {
    if (const auto bound = values_.find(variable); bound != values_.end()) return bound->second;
    if (!names_.contains(variable)) names_.emplace(variable, unused_name(variable.name()));
    return names_.at(variable);
  }

  Text write(const Expr& expr) {
    const auto shared = shared_.find(expr);
    if (shared == shared_.end()) return write_node(expr);
    if (shared->second.empty()) {
      const std::map<Variable, std::string> outer = std::exchange(values_, {});
      const std::string right = write_node(expr).text;
      shared->second = unused_name(fmt::format("t{}", ++temporaries_));
      reserved_.insert(shared->second);
      lines_.push_back(fmt::format("{}[{}] = {}", shared->second, declarations(expr.free_variables()), right));
      values_ = outer;
    }
    return {fmt::format("{}[{}]", shared->second, list(expr.free_variables(), namer_))};
  }

  Text write_node(const Expr& expr) {
    return std::visit(Overloaded{
                          [&](const Constant& node) { return constant_text(expr.type(), node.value); },
                          [&](const IndexValue& node) {
                            return Text{to_string(node.index, namer_),
                                        node.index.as_variable() ? Rank::atom : Rank::sum};
                          },
                          [&](const Test& node) { return Text{to_string(node.condition, namer_), Rank::comparison}; },
                          [&](const Access& node) {
                            return Text{program_.tensors[node.tensor].name + "[" + subscripts(node.subscripts) + "]"};
                          },
                          [&](const Apply& node) { return write_apply(node, expr.type()); },
                          [&](const Bind& node) { return write_bind(node); },
                          [&](const Reduce& node) { return write_reduce(node); },
                      },
                      expr.node().kind);
  }

  Text write_apply(const Apply& node, DType type) {
    std::vector<Text> parts;
    for (const Expr& operand : node.operands) parts.push_back(write(operand));
    const DType operand_type = node.operands.back().type();
    const bool is_logical = operand_type == DType::boolean;
    const Infix* infix = is_logical ? find_infix(kLogicalInfixes, node.op) : nullptr;
    if (infix == nullptr) infix = find_infix(kInfixes, node.op);
    if (infix != nullptr) {
      const Rank left = infix->rank == Rank::comparison ? above(infix->rank) : infix->rank;
      return {fmt::format("{} {} {}", parts[0].at_least(left), infix->sign, parts[1].at_least(above(infix->rank))),
              infix->rank};
    }
    const auto text_of = [](const Text& part) { return part.text; };
    switch (node.op) {
      case Operator::lookup:
        return {fmt::format("{}([{}][{}])", name_of(type), list(std::span(parts).subspan(1), text_of), parts[0].text)};
      case Operator::select:
        return {fmt::format("if {} then {} else {}", parts[0].at_least(Rank::either), parts[1].at_least(Rank::either),
                            parts[2].text),
                Rank::choice};
      case Operator::negate:
        return {"-" + parts[0].at_least(Rank::power), Rank::sign};
      case Operator::bit_not:
        if (is_logical) return {"not " + parts[0].at_least(Rank::negation), Rank::negation};
        return {parts[0].at_least(Rank::bit_xor) + " ^ " + std::string(name_of(type)) + "(-1)", Rank::bit_xor};
      case Operator::cast:
        return {fmt::format("{}({})", name_of(type), parts[0].text)};
      case Operator::convert:
        return {fmt::format("{}({})", name_of(type), ready_to_cast(parts[0].text, operand_type, type))};
      default:
        return {fmt::format("{}({})", info(node.op).name, list(parts, text_of))};
    }
  }

  /// Source converts only into an output. Anywhere else, that is a cast of this.
  static std::string ready_to_cast(const std::string& value, DType from, DType to) {
    if (is_real(from)) return "round(" + value + ")";
    const auto limit = [&](Scalar end) {
      end = compute(Operator::convert, from, to, {&end, 1});
      return constant_text(from, end).text;
    };
    return fmt::format("clamp({}, {}, {})", value, limit(lowest(to)), limit(highest(to)));
  }

  Text write_bind(const Bind& node) {
    std::map<Variable, std::string> inner = values_;
    inner.insert_or_assign(node.variable, write(node.value).at_least(Rank::atom));
    std::swap(values_, inner);
    Text body = write(node.body);
    std::swap(values_, inner);
    return body;
  }

  Text write_reduce(const Reduce& node) {
    std::string head = declarations(node.variables);
    if (node.condition != boolean(true)) head += " where " + write(node.condition).at_least(Rank::either);
    const bool plain = node.position == 0 || (node.variables.size() == 1 && node.position == node.variables[0]);
    const std::string position = plain ? "" : " at " + to_string(node.position, namer_);
    return {fmt::format("{}({}: {}{})", name_of(node.reducer), head, write(node.term).text, position)};
  }

  const Program& program_;
  const VariableNamer namer_ = [this](const Variable& variable) { return name(variable); };
  std::set<std::string> reserved_;
  std::map<Variable, std::string> names_;
  std::map<Variable, std::string> values_;        ///< Of the `Bind`s that are open.
  std::unordered_map<Expr, std::string> shared_;  ///< The name is empty until the statement is written.
  int temporaries_ = 0;
  std::vector<std::string> lines_;
};

std::string declaration(const Tensor& tensor) {
  return fmt::format("{}: {}[{}]", tensor.name, name_of(tensor.type.dtype), fmt::join(tensor.type.shape, ", "));
}

/// An output's definition without the conversion that source leaves implicit.
Expr as_written(const Tensor& tensor) {
  const auto* node = tensor.definition->value.as<Apply>();
  const bool implicit = tensor.role == Role::output && node != nullptr && node->op == Operator::convert;
  return implicit ? node->operands[0] : tensor.definition->value;
}

}  // namespace

std::string to_string(const Program& program) {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<Expr> values;
  for (const Tensor& tensor : program.tensors) {
    tensor.definition ? values.push_back(as_written(tensor)) : inputs.push_back(declaration(tensor));
  }
  for (const TensorId output : program.outputs) outputs.push_back(declaration(program.tensors[output]));
  Printer printer(program, values, kProgramRepeats);
  for (const Tensor& tensor : program.tensors) {
    if (!tensor.definition) continue;
    printer.forget_variables();
    printer.statement(tensor.name + "[" + printer.declarations(tensor.definition->indices) + "]", as_written(tensor));
  }
  return fmt::format("def {}({}) -> ({}) {{\n{}}}\n", program.name, fmt::join(inputs, ", "), fmt::join(outputs, ", "),
                     printer.lines("  "));
}

std::string to_string(const Expr& expr, const Program& program) {
  Printer printer(program, {&expr, 1}, kProgramRepeats);
  printer.statement("", expr);
  std::string text = printer.lines("");
  text.pop_back();
  return text;
}

std::string to_string(const Group& group, const Program& program) {
  Printer printer(program, values_of(group), kGroupRepeats);
  const std::string domain = printer.declarations(group.domain);
  for (const Store& store : group.stores) {
    printer.statement(program.tensors[store.tensor].name + "[" + printer.subscripts(store.subscripts) + "]",
                      store.value);
  }
  const std::string totals = group.totals ? "and its totals, " + to_string(group.totals->group, program) : "";
  return fmt::format("group({}) {{\n{}}}\n{}", domain, printer.lines("  "), totals);
}

}  // namespace kiln::ir

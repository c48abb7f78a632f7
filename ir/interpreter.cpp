#include "ir/interpreter.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <map>
#include <unordered_map>

#include "ir/elements.h"
#include "support/error.h"

namespace kiln::ir {
namespace {

/// One reduction under way.
class Reduction {
 public:
  Reduction(Reducer reducer, DType type) : reducer_(reducer), type_(type) {}

  void add(const Scalar& term, int64_t position) {
    if (reducer_ == Reducer::argmax || reducer_ == Reducer::argmin) {
      if (count_ == 0 || beats(term, best_) || (!beats(best_, term) && position < position_)) {
        best_ = term;
        position_ = position;
      }
    } else if (!adds_reals()) {
      constexpr std::array kOperators = {Operator::add, Operator::multiply, Operator::max, Operator::min};
      const Operator op = kOperators[static_cast<std::size_t>(reducer_)];
      best_ = count_ == 0 ? term : compute(op, type_, type_, std::array{best_, term});
    } else {
      // Moments are taken about the first term, which makes those of equal terms exact.
      const double value = std::get<double>(term);
      if (count_ == 0 && reducer_ != Reducer::sum && std::isfinite(value)) pivot_ = value;
      total_ += value - pivot_;
      if (reducer_ == Reducer::var) squares_ += (value - pivot_) * (value - pivot_);
    }
    ++count_;
  }

  Scalar result() const {
    const auto count = static_cast<long double>(count_);
    const auto number = [&](int64_t value) { return is_real(type_) ? Scalar(static_cast<double>(value)) : value; };
    switch (reducer_) {  // clang-format off
      case Reducer::sum: return adds_reals() ? static_cast<double>(total_) : count_ > 0 ? best_ : number(0);
      case Reducer::prod: return count_ > 0 ? best_ : number(1);
      case Reducer::max: return count_ > 0 ? best_ : lowest(type_);
      case Reducer::min: return count_ > 0 ? best_ : highest(type_);
      case Reducer::mean: return static_cast<double>(pivot_ + total_ / count);
      case Reducer::var: return static_cast<double>((squares_ - total_ * total_ / count) / count);
      default: return position_;
    }  // clang-format on
  }

 private:
  bool adds_reals() const {
    return is_real(type_) && (reducer_ == Reducer::sum || reducer_ == Reducer::mean || reducer_ == Reducer::var);
  }

  bool beats(const Scalar& a, const Scalar& b) const {
    if (is_real(type_) && std::isnan(std::get<double>(a))) return !std::isnan(std::get<double>(b));
    const auto operands = reducer_ == Reducer::argmin ? std::array{a, b} : std::array{b, a};
    return std::get<int64_t>(compute(Operator::less, DType::boolean, type_, operands)) != 0;
  }

  Reducer reducer_;
  DType type_;
  int64_t count_ = 0;
  Scalar best_;
  int64_t position_ = -1;
  long double pivot_ = 0;
  long double total_ = 0;
  long double squares_ = 0;
};

/// The value of a variable, and the time at which it was set.
struct Slot {
  int64_t value = 0;
  int64_t since = 0;
};

/// An `Index` whose variables are looked up already.
struct Formula {
  struct Part {
    int64_t coefficient;
    Atom::Kind kind;
    const Slot* slot;
    std::vector<Formula> operands;

    int64_t value() const {
      if (kind == Atom::Kind::variable) return slot->value;
      const int64_t a = operands[0].value();
      const int64_t b = operands[1].value();
      switch (kind) {  // clang-format off
        case Atom::Kind::quotient: return floor_div(a, b);
        case Atom::Kind::remainder: return floor_mod(a, b);
        case Atom::Kind::minimum: return std::min(a, b);
        case Atom::Kind::maximum: return std::max(a, b);
        default: return a * b;
      }  // clang-format on
    }
  };

  int64_t constant = 0;
  std::vector<Part> parts;

  int64_t value() const {
    int64_t total = constant;
    for (const Part& part : parts) total += part.coefficient * part.value();
    return total;
  }
};

struct Node;

/// One loop of a reduction, and the conditions that are tested before it starts.
struct Loop {
  std::vector<Node*> conditions;
  Slot* slot = nullptr;  ///< None after the innermost loop.
  int64_t extent = 0;
};

/// An expression whose parts are looked up already. It keeps its value until one of its variables changes, so a shared
/// node is computed once, and none is computed that its guards exclude.
struct Node {
  Expr expr;
  std::vector<const Slot*> free;
  std::vector<Node*> children;
  std::vector<Formula> indices;
  std::vector<Loop> loops;
  Slot* bound = nullptr;
  Scalar value;
  int64_t computed = -1;
};

}  // namespace

/// Computes the elements of one tensor.
class Interpreter::Routine {
 public:
  Routine(Interpreter& interpreter, const Tensor& tensor) : interpreter_(interpreter), tensor_(tensor) {
    for (const Variable& index : tensor.definition->indices) indices_.push_back(&slots_[index]);
    for (const Expr& expr : post_order({&tensor.definition->value, 1})) prepare(expr);
    root_ = &nodes_.at(tensor.definition->value);
    // Reads recurse into other routines. A long chain is cut by computing a whole tensor now.
    depth_ += tensor.definition->value.node().depth;
    if (depth_ <= kMaxDepth) return;
    for (int64_t number = 0; number < tensor.type.elements(); ++number) remembered(number);
    depth_ = 0;
  }

  Scalar element(int64_t number) { return at(number, *root_); }

  double unrounded(int64_t number) {
    const auto* last = root_->expr.as<Apply>();
    const bool rounds = last != nullptr && is_real(last->operands[0].type()) &&
                        (last->op == Operator::convert || (last->op == Operator::cast && is_real(tensor_.type.dtype)));
    Node& node = rounds ? *root_->children[0] : *root_;
    const Scalar value = at(number, node);
    return std::get<double>(compute(Operator::cast, DType::f64, node.expr.type(), {&value, 1}));
  }

 private:
  Formula formula(const Index& index) {
    Formula result{index.constant()};
    for (const auto& [atom, coefficient] : index.terms()) {
      Formula::Part part{coefficient, atom.kind()};
      if (atom.kind() == Atom::Kind::variable) {
        part.slot = &slots_[atom.variable()];
      } else {
        part.operands = {formula(atom.left()), formula(atom.right())};
      }
      result.parts.push_back(std::move(part));
    }
    return result;
  }

  void prepare(const Expr& expr) {
    Node node{expr};
    for (const Variable& variable : expr.free_variables()) node.free.push_back(&slots_[variable]);
    for (const Expr& child : children(expr)) node.children.push_back(&nodes_.at(child));
    if (const auto* value = expr.as<IndexValue>()) node.indices = {formula(value->index)};
    if (const auto* comparison = expr.as<Test>()) node.indices = {formula(comparison->condition.index())};
    if (const auto* binding = expr.as<Bind>()) node.bound = &slots_[binding->variable];
    if (const auto* read = expr.as<Access>()) {
      for (const Index& subscript : read->subscripts) node.indices.push_back(formula(subscript));
      if (const auto& source = interpreter_.routines_[read->tensor]) depth_ = std::max(depth_, source->depth_);
    }
    if (const auto* reduction = expr.as<Reduce>()) {
      node.indices = {formula(reduction->position)};
      node.loops = loops_of(*reduction);
    }
    nodes_.emplace(expr, std::move(node));
  }

  /// The loops that the conditions need are outermost, and each condition is tested as soon as they have started.
  std::vector<Loop> loops_of(const Reduce& reduction) {
    std::vector<Loop> loops(1);
    std::vector<Variable> waiting = reduction.variables;
    const auto start = [&](const Variable& variable) {
      if (std::erase(waiting, variable) == 0) return;
      loops.back().slot = &slots_[variable];
      loops.back().extent = variable.extent();
      loops.emplace_back();
    };
    for (const Expr& condition : conjuncts(reduction.condition)) {
      for (const Variable& variable : condition.free_variables()) start(variable);
      loops.back().conditions.push_back(&nodes_.at(condition));
    }
    for (const Variable& variable : reduction.variables) start(variable);
    return loops;
  }

  void set(Slot& slot, int64_t value) { slot = {value, ++clock_}; }

  Scalar at(int64_t number, Node& node) {
    for (std::size_t d = indices_.size(); d-- > 0; number /= tensor_.type.shape[d]) {
      const int64_t subscript = number % tensor_.type.shape[d];
      if (indices_[d]->value != subscript) set(*indices_[d], subscript);
    }
    return value_of(node);
  }

  Scalar remembered(int64_t number) {
    if (known_.empty()) {
      known_.resize(tensor_.type.elements());
      memory_ = std::make_unique_for_overwrite<int64_t[]>(known_.size());  // Pages that are not used cost nothing.
    }
    if (!known_[number]) {
      memory_[number] = std::visit([](auto value) { return std::bit_cast<int64_t>(value); }, element(number));
      known_[number] = true;
    }
    return is_real(tensor_.type.dtype) ? Scalar(std::bit_cast<double>(memory_[number])) : memory_[number];
  }

  const Scalar& value_of(Node& node) {
    bool stale = node.computed < 0;
    for (const Slot* slot : node.free) stale = stale || slot->since > node.computed;
    if (stale) {
      node.value = evaluate(node);
      node.computed = clock_;
    }
    return node.value;
  }

  bool holds(Node& node) { return std::get<int64_t>(value_of(node)) != 0; }

  Scalar evaluate(const Node& node) {
    if (const auto* application = node.expr.as<Apply>()) return applied(application->op, node);
    if (const auto* read = node.expr.as<Access>()) return loaded(read->tensor, node);
    if (const auto* comparison = node.expr.as<Test>()) {
      const int64_t value = node.indices[0].value();
      return int64_t{comparison->condition.is_equality() ? value == 0 : value >= 0};
    }
    if (const auto* number = node.expr.as<Constant>()) return number->value;
    if (const auto* binding = node.expr.as<Bind>()) {
      const int64_t value = std::get<int64_t>(value_of(*node.children[0]));
      ensure(binding->variable.range().contains({value, value}), "a value read from data is outside its range");
      set(*node.bound, value);
      return value_of(*node.children[1]);
    }
    if (const auto* reduction = node.expr.as<Reduce>()) {
      Reduction state(reduction->reducer, reduction->term.type());
      run(node, node.loops.data(), state);
      return state.result();
    }
    return node.indices[0].value();
  }

  Scalar applied(Operator op, const Node& node) {
    Node& first = *node.children.front();
    Node& last = *node.children.back();
    if (op == Operator::select) return value_of(holds(first) ? *node.children[1] : last);
    if (op == Operator::lookup)
      return value_of(*node.children[std::min(std::get<int64_t>(value_of(first)) + 1, std::ssize(node.children) - 1)]);
    if (last.expr.type() == DType::boolean && (op == Operator::bit_and || op == Operator::bit_or)) {
      return holds(first) == (op == Operator::bit_and) ? value_of(last) : first.value;
    }
    const std::array operands = {value_of(first), value_of(last)};
    return compute(op, node.expr.type(), last.expr.type(), {operands.data(), node.children.size()});
  }

  Scalar loaded(TensorId id, const Node& node) {
    const Tensor& source = interpreter_.program_.tensors[id];
    int64_t place = 0;
    for (std::size_t d = 0; d < node.indices.size(); ++d) {
      const int64_t subscript = node.indices[d].value();
      const int64_t size = source.type.shape[d];
      if (subscript < 0 || subscript >= size) {
        internal_error(fmt::format("{} reads dimension {} of {} at {}, but its size is {}", tensor_.name, d,
                                   source.name, subscript, size));
      }
      place = source.definition ? place * size + subscript : place + subscript * source.type.strides[d];
    }
    if (source.definition) return interpreter_.routine(id).remembered(place);
    return load_element(source.type.dtype, interpreter_.inputs_[id], place);
  }

  void run(const Node& node, const Loop* loop, Reduction& state) {
    for (Node* condition : loop->conditions) {
      if (!holds(*condition)) return;
    }
    if (loop->slot == nullptr) return state.add(value_of(*node.children[1]), node.indices[0].value());
    for (int64_t value = 0; value < loop->extent; ++value) {
      set(*loop->slot, value);
      run(node, loop + 1, state);
    }
  }

  Interpreter& interpreter_;
  const Tensor& tensor_;
  std::map<Variable, Slot> slots_;
  std::unordered_map<Expr, Node> nodes_;
  std::vector<Slot*> indices_;
  Node* root_ = nullptr;
  int depth_ = 0;  ///< Of the recursion that an element can start.
  int64_t clock_ = 0;
  std::vector<bool> known_;
  std::unique_ptr<int64_t[]> memory_;
};

Interpreter::Interpreter(const Program& program, std::vector<const void*> inputs)
    : program_(program), inputs_(std::move(inputs)) {
  ensure(std::ranges::count(program.tensors, Role::input, &Tensor::role) == std::ssize(inputs_),
         "the interpreter is given the wrong number of inputs");
  for (const Tensor& tensor : program.tensors) {
    routines_.push_back(tensor.definition ? std::make_unique<Routine>(*this, tensor) : nullptr);
  }
}

Interpreter::~Interpreter() = default;

Interpreter::Routine& Interpreter::routine(TensorId tensor) {
  ensure(routines_[tensor] != nullptr, "the interpreter is asked to compute an input");
  return *routines_[tensor];
}

Scalar Interpreter::element(TensorId tensor, int64_t number) {
  const DType type = program_.tensors[tensor].type.dtype;
  const Scalar value = routine(tensor).element(number);
  return compute(Operator::cast, type, type, {&value, 1});
}

double Interpreter::unrounded(TensorId tensor, int64_t number) { return routine(tensor).unrounded(number); }

double Interpreter::expected(TensorId tensor, int64_t number) {
  const DType type = program_.tensors[tensor].type.dtype;
  if (is_real(type)) return unrounded(tensor, number);
  const Scalar value = element(tensor, number);
  return std::get<double>(compute(Operator::cast, DType::f64, type, {&value, 1}));
}

}  // namespace kiln::ir

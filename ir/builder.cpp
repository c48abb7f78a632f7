#include "ir/builder.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "support/error.h"

namespace kiln::kir {

using ir::Operator;
using ir::Scalar;

namespace {

/// The first word of a key, which keeps different kinds of instruction apart.
enum Tag : std::uint8_t { kConstant, kApply, kPick, kLoad, kCall };

int64_t bits_of(Scalar number) {
  return std::visit([](auto value) { return std::bit_cast<int64_t>(value); }, number);
}

}  // namespace

std::size_t Builder::KeyHash::operator()(const Key& key) const {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(key.data()), key.size() * sizeof(int64_t)});
}

Builder::Builder(Grid grid) : scopes_(1), thread_id_("thread", grid.threads), group_id_("group", grid.groups) {
  kernel_.grid = grid;
  bind(thread_id_, emit(Call{.builtin = Builtin::thread_id}, Type{DType::u32}));
  bind(group_id_, emit(Call{.builtin = Builtin::group_id}, Type{DType::u32}));
}

Kernel Builder::finish() && {
  kernel_.body = std::move(scopes_.front().block);
  remove_dead_code(kernel_);
  return std::move(kernel_);
}

BufferId Builder::add_buffer(Buffer buffer) {
  kernel_.buffers.push_back(std::move(buffer));
  return static_cast<BufferId>(kernel_.buffers.size() - 1);
}

std::optional<Scalar> Builder::as_constant(Value value) const {
  return value ? origins_[value.id].constant : std::nullopt;
}

Value Builder::named(std::string name, Value value) {
  std::string& hint = kernel_.values[value.id].name;
  if (hint.empty() && !as_constant(value)) hint = std::move(name);
  return value;
}

void Builder::comment(std::string text) { emit(Comment{std::move(text)}); }

Value Builder::new_value(Type type, int depth) {
  kernel_.values.push_back({.type = type});
  origins_.push_back({.depth = depth});
  return {static_cast<int>(origins_.size() - 1)};
}

Value Builder::emit(decltype(Instruction::operation) operation, std::optional<Type> result) {
  const Value value = result ? new_value(*result, static_cast<int>(scopes_.size() - 1)) : Value{};
  scopes_.back().block.push_back({std::move(operation), value});
  return value;
}

Value Builder::share(Key key, Instruction instruction, Type type, bool cheap) {
  key.insert(key.end(), {static_cast<int64_t>(type.element), type.lanes});
  int earliest = 0;
  for (const Value operand : operands(instruction)) {
    earliest = std::max(earliest, origins_[operand.id].depth);
    key.push_back(operand.id);
  }
  int depth = static_cast<int>(scopes_.size() - 1);
  for (int i = earliest; i <= depth; ++i) {
    if (const auto found = scopes_[i].known.find(key); found != scopes_[i].known.end()) return found->second;
  }
  cheap = cheap &&
          type.lanes == 1;  // A vector would take a register, and cost the side of a branch that has no use for it.
  while (depth > earliest && (cheap || scopes_[depth].always_runs)) --depth;
  const Value value = instruction.result = new_value(type, depth);
  scopes_[depth].block.push_back(std::move(instruction));
  scopes_[depth].known.emplace(std::move(key), value);
  return value;
}

Value Builder::constant(DType type, Scalar number) {
  const DType written = std::holds_alternative<double>(number) ? DType::f64 : DType::i64;
  number = ir::compute(Operator::cast, type, written, {&number, 1});
  const Value value = share({kConstant, bits_of(number)}, {Constant{number}}, {type}, true);
  origins_[value.id].constant = number;
  return value;
}

/// The identities that hold for every value of the other operand.
std::optional<Value> Builder::simplify(Operator op, const Values& operands) {
  const Value left = operands.front();
  const Value right = operands.back();
  const DType element = type(right).element;
  const auto is = [&](Value value, int number) {
    return as_constant(value) == (is_real(element) ? Scalar{static_cast<double>(number)} : Scalar{number});
  };
  const auto without = [&](int neutral) -> std::optional<Value> {
    if (is(left, neutral)) return right;
    return is(right, neutral) ? std::optional(left) : std::nullopt;
  };
  switch (op) {
    case Operator::select:
      if (is_true(left) || operands[1] == right) return operands[1];
      return is_false(left) ? std::optional(right) : std::nullopt;
    case Operator::add:
      return is_real(element) ? std::nullopt : without(0);
    case Operator::multiply:
      return without(1);
    case Operator::min:
    case Operator::max:
      return left == right ? std::optional(left) : std::nullopt;
    case Operator::bit_and:
    case Operator::bit_or: {
      if (element != DType::boolean) return std::nullopt;
      const int neutral = op == Operator::bit_and ? 1 : 0;
      if (left == right || is(left, 1 - neutral)) return left;
      return is(right, 1 - neutral) ? std::optional(right) : without(neutral);
    }
    default:
      return std::nullopt;
  }
}

Value Builder::apply(Operator op, Values operands) {
  const DType element = type(operands.back()).element;
  Type result{info(op).is_test ? DType::boolean : element};
  std::vector<Scalar> constants;
  for (const Value operand : operands) {
    result.lanes = std::max(result.lanes, type(operand).lanes);
    if (const auto number = as_constant(operand)) constants.push_back(*number);
  }
  if (constants.size() == operands.size()) {
    return constant(result.element, ir::compute(op, result.element, element, constants));
  }
  if (const auto simpler = simplify(op, operands)) return *simpler;
  return share({kApply, static_cast<int64_t>(op)}, {Apply{op, std::move(operands)}}, result, !is_real(element));
}

Value Builder::cast(DType type, Value value, Operator conversion) {
  const Type from = this->type(value);
  if (from.element == type) return value;
  if (const auto number = as_constant(value)) {
    return constant(type, ir::compute(conversion, type, from.element, {&*number, 1}));
  }
  return share({kApply, static_cast<int64_t>(conversion)}, {Apply{conversion, {value}}}, {type, from.lanes},
               !is_real(from.element));
}

Value Builder::pick(std::vector<Lane> lanes) {
  for (Lane& lane : lanes) {
    if (type(lane.source).lanes == 1) lane.lane = 0;
    if (const auto& picked = origins_[lane.source.id].picked; !picked.empty()) lane = picked[lane.lane];
  }
  if (std::ranges::count(lanes, lanes.front()) == std::ssize(lanes)) lanes.resize(1);
  const Value source = lanes.front().source;
  bool whole = type(source).lanes == std::ssize(lanes);
  for (int i = 0; i < std::ssize(lanes); ++i) whole = whole && lanes[i] == Lane{source, i};
  return whole ? source : make_pick(std::move(lanes));
}

Value Builder::make_pick(std::vector<Lane> lanes) {
  Key key = {kPick};
  for (const Lane& lane : lanes) key.push_back(lane.lane);
  const Type result{type(lanes.front().source).element, static_cast<int>(lanes.size())};
  const Value value = share(std::move(key), {Pick{lanes}}, result, false);
  origins_[value.id].picked = std::move(lanes);
  return value;
}

Value Builder::broadcast(Value value, int lanes) {
  if (type(value).lanes == lanes) return value;
  ensure(type(value).lanes == 1, "only a scalar can be broadcast");
  const auto& picked = origins_[value.id].picked;
  return make_pick(std::vector<Lane>(lanes, picked.empty() ? Lane{value, 0} : picked.front()));
}

Value Builder::any(Value mask) {
  if (type(mask).lanes == 1) return mask;
  return share({kCall, static_cast<int64_t>(Builtin::any)}, {Call{Builtin::any, {mask}}}, {DType::boolean}, true);
}

Value Builder::run_time_size(const std::string& name) {
  std::vector<std::string>& names = kernel_.sizes;
  const int64_t number = std::ranges::find(names, name) - names.begin();
  if (number == std::ssize(names)) names.push_back(name);
  const Call call{Builtin::size, {constant(DType::u32, number)}};
  return share({kCall, static_cast<int64_t>(call.builtin)}, {call}, {DType::u32}, true);
}

Value Builder::load(const Address& address, int lanes, Value mask) {
  const Buffer& buffer = kernel_.buffers[address.buffer];
  const Type result{buffer.element, lanes};
  if (is_false(mask)) return constant(result.element, 0);
  const Load load{address, is_true(mask) ? Value{} : mask};
  if (buffer.written || buffer.space != Space::global) return emit(load, result);
  return share({kLoad, address.buffer, address.origin.id, address.index.id, address.displacement}, {load}, result,
               false);
}

void Builder::store(const Address& address, Value value, Value mask) {
  if (!is_false(mask)) emit(Store{address, value, is_true(mask) ? Value{} : mask});
}

Value Builder::shuffle_xor(Value value, int mask) {
  if (as_constant(value)) return value;
  std::vector<Lane> lanes;
  for (int i = 0; i < type(value).lanes; ++i) {
    const Call call{Builtin::shuffle_xor, {lane(value, i), constant(DType::u32, mask)}};
    lanes.push_back({emit(call, Type{type(value).element})});
  }
  return pick(std::move(lanes));
}

Values Builder::repeat(const std::string& name, int64_t trips, const Values& initial, const Body& body, int unroll) {
  if (trips <= 1) return trips == 1 ? body(0, initial) : initial;
  const Value end = index(trips);
  const DType element = type(end).element;
  return loop({name, trips}, constant(element, 0), end, constant(element, 1), initial, body, unroll);
}

Values Builder::loop(const ir::Variable& counter, Value begin, Value end, Value step, const Values& initial,
                     const Body& body, int unroll) {
  const int depth = static_cast<int>(scopes_.size());
  const bool always_runs = is_true(apply(Operator::less, {begin, end}));
  Loop result{.counter = new_value(type(end), depth), .begin = begin, .end = end, .step = step, .unroll = unroll};
  bind(counter, result.counter);
  Values variables;
  for (const Value value : initial) variables.push_back(new_value(type(value), depth));

  scopes_.push_back({.always_runs = always_runs});
  const Values next = body(counter, variables);
  for (std::size_t i = 0; i < initial.size(); ++i) {
    result.carried.push_back({variables[i], initial[i], broadcast(next[i], type(initial[i]).lanes)});
  }
  result.body = std::move(scopes_.back().block);
  scopes_.pop_back();

  for (const Value variable : variables) origins_[variable.id].depth = depth - 1;
  emit(std::move(result));
  return variables;
}

Values Builder::branch(Value condition, const std::function<Values()>& if_true,
                       const std::function<Values()>& if_false) {
  if (as_constant(condition)) return is_true(condition) ? if_true() : if_false();
  scopes_.emplace_back();
  Values true_values = if_true();
  Scope true_scope = std::exchange(scopes_.back(), {});
  Values false_values = if_false();
  // The sides may disagree on which values are scalars, and each is widened in its own scope.
  for (std::size_t i = 0; i < true_values.size(); ++i) {
    if (type(false_values[i]).lanes == 1) false_values[i] = broadcast(false_values[i], type(true_values[i]).lanes);
  }
  Scope false_scope = std::exchange(scopes_.back(), std::move(true_scope));
  for (std::size_t i = 0; i < true_values.size(); ++i)
    true_values[i] = broadcast(true_values[i], type(false_values[i]).lanes);
  Branch result{
      .condition = condition, .if_true = std::move(scopes_.back().block), .if_false = std::move(false_scope.block)};
  scopes_.pop_back();

  Values merged;
  for (std::size_t i = 0; i < true_values.size(); ++i) {
    merged.push_back(new_value(type(true_values[i]), static_cast<int>(scopes_.size() - 1)));
    result.merged.push_back({merged.back(), true_values[i], false_values[i]});
  }
  emit(std::move(result));
  return merged;
}

void Builder::when(Value condition, const std::function<void()>& action) {
  const auto act = [&] {
    action();
    return Values{};
  };
  branch(condition, act, [] { return Values{}; });
}

}  // namespace kiln::kir

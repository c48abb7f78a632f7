#include "codegen/body.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "codegen/conversions.h"
#include "codegen/hardware.h"
#include "codegen/operators.h"
#include "codegen/transposition.h"
#include "support/arithmetic.h"

namespace kiln::codegen {
namespace {

/// Whether `name` occurs in `text` as a whole identifier.
bool mentions(std::string_view text, std::string_view name) {
  const auto is_letter = [&](std::size_t place) {
    return place < text.size() && (std::isalnum(static_cast<unsigned char>(text[place])) != 0 || text[place] == '_');
  };
  for (std::size_t place = text.find(name); place != std::string_view::npos; place = text.find(name, place + 1))
    if (!is_letter(place - 1) && !is_letter(place + name.size())) return true;
  return false;
}

}  // namespace

BodyPrinter::BodyPrinter(const kir::Kernel& kernel, Prelude& prelude, Writer& out)
    : kernel_(kernel),
      prelude_(prelude),
      out_(out),
      is_host_(prelude.target().backend == Backend::host),
      usage_(kernel),
      values_(kernel, usage_, names_, out),
      constants_(kernel.values.size()) {
  for (const kir::Buffer& buffer : kernel.buffers) buffer_names_.push_back(names_.fresh(buffer.name));
  for (const std::string& size : kernel.sizes) size_names_.push_back(names_.fresh(size));
  if (is_host_) host_group_ = names_.fresh("group");
}

kir::Space BodyPrinter::space(kir::BufferId id) const {
  const kir::Space own = kernel_.buffers[id].space;
  return is_host_ && own == kir::Space::local ? kir::Space::thread : own;
}

void BodyPrinter::print() {
  const Target& target = prelude_.target();
  if (usage_.exchange_bytes > 0 && target.backend == Backend::opencl) {
    exchange_ = names_.fresh("exchange");
    const int64_t words = round_up(kernel_.grid.threads, target.subgroup_size) * usage_.exchange_bytes / 8;
    out_.line(fmt::format("__local ulong {}[{}] __attribute__((aligned(16)));", exchange_, words));
  }
  print(kernel_.body);
  values_.name_the_rest();
}

void BodyPrinter::print(const kir::Block& block) {
  for (const kir::Instruction& instruction : block)
    std::visit([&](const auto& operation) { print(operation, instruction.result); }, instruction.operation);
}

void BodyPrinter::print(const kir::Constant& constant, kir::Value result) {
  constants_[result.id] = constant.value;
  values_.alias(result, codegen::constant(kernel_.type(result).element, constant.value, prelude_));
}

void BodyPrinter::print(const kir::Apply& apply, kir::Value result) {
  // C branches around the sides of a scalar `?:`, and a test for NaN names its operand twice.
  const bool has_lazy_sides = apply.op == ir::Operator::select && kernel_.type(apply.operands[0]).lanes == 1;
  std::vector<Expression> operands;
  for (const kir::Value operand : apply.operands) {
    const bool must_pin = (has_lazy_sides && !operands.empty()) || apply.op == ir::Operator::isnan;
    operands.push_back(must_pin ? values_.pin(operand) : values_.take(operand));
  }
  const kir::Type type = kernel_.type(result);
  if (const std::string rough = std::string("rough_").append(info(apply.op).name);
      kernel_.rough_math && prelude_.has(rough, type))
    return values_.define_pure(result, codegen::call(prelude_.use(rough, type), operands, type));
  values_.define_pure(result, codegen::apply(apply.op, type.element, std::move(operands),
                                             constants_[apply.operands.back().id], prelude_));
}

void BodyPrinter::print(const kir::Pick& pick, kir::Value result) {
  if (!prelude_.target().is_simt() && is_column(kernel_, pick)) {
    std::vector<Expression> rows;
    for (const kir::Lane& lane : pick.lanes)
      rows.push_back(widen(values_.pin(lane.source), kernel_.type(result).lanes));
    return values_.define_pure(result, column(rows, pick.lanes.front().lane, prelude_));
  }
  const auto is_first = [&](const kir::Lane& lane) { return lane == pick.lanes.front(); };
  const std::span lanes(pick.lanes.data(), std::ranges::all_of(pick.lanes, is_first) ? 1 : pick.lanes.size());
  if (lanes.size() == 1 && constants_[lanes[0].source.id]) return values_.alias(result, values_.take(lanes[0].source));
  std::vector<Expression> parts;
  for (auto first = lanes.begin(); first != lanes.end();) {
    const auto differs = [&](const kir::Lane& lane) { return lane.source != first->source; };
    const auto count = static_cast<int>(std::bit_floor<std::size_t>(std::find_if(first, lanes.end(), differs) - first));
    const bool is_only_mention = std::ranges::count(lanes, first->source, &kir::Lane::source) == count;
    const Expression source = is_only_mention ? values_.take(first->source) : values_.pin(first->source);
    std::vector<int> numbers;
    while (std::ssize(numbers) < count) numbers.push_back(first++->lane);
    parts.push_back(widen(swizzle(source, numbers), count));
  }
  values_.define_pure(result, concatenate(parts));
}

Pointer BodyPrinter::pointer(const kir::Address& address, bool is_repeated) {
  Pointer result{.buffer = buffer_names_[address.buffer], .displacement = address.displacement};
  if (address.origin) result.buffer = '(' + infix({result.buffer}, "+", values_.pin(address.origin)).text + ')';
  if (address.index) result.index = is_repeated ? values_.pin(address.index) : values_.take(address.index);
  return result;
}

Access BodyPrinter::access(const kir::Address& address, int lanes, kir::Value mask) {
  const kir::Buffer& buffer = kernel_.buffers[address.buffer];
  const int piece = piece_lanes(buffer, address, lanes, mask && kernel_.type(mask).lanes > 1, prelude_.target());
  Access result{buffer, space(address.buffer), pointer(address, piece < lanes), lanes, piece};
  result.alignment = address.alignment;
  if (mask) result.mask = piece < lanes ? values_.pin(mask) : values_.take(mask);
  return result;
}

void BodyPrinter::print(const kir::Load& load, kir::Value result) {
  const Access place = access(load.address, kernel_.type(result).lanes, load.mask);
  values_.flush_arithmetic();
  values_.define(result, codegen::load(place, prelude_), buffer_names_[load.address.buffer]);
}

void BodyPrinter::print(const kir::Store& store, kir::Value /*result*/) {
  const Access place = access(store.address, kernel_.type(store.value).lanes, store.mask);
  const Expression value = place.piece < place.lanes ? values_.pin(store.value) : values_.take(store.value);
  values_.flush_arithmetic();
  for (const std::string& statement : codegen::store(place, value, prelude_)) out_.line(statement);
}

void BodyPrinter::print_id(kir::Builtin builtin, kir::Value result) {
  const auto pick = [&](auto thread, auto group, auto count) {
    return builtin == kir::Builtin::thread_id ? thread : builtin == kir::Builtin::group_id ? group : count;
  };
  if (is_host_) {
    const Expression group{host_group_, {DType::u32}};
    return values_.alias(result, pick(literal(DType::u32, 0), group, literal(DType::u32, kernel_.grid.groups)));
  }
  values_.define(result, {pick("get_local_id(0)", "get_group_id(0)", "get_num_groups(0)"), {DType::u32}},
                 pick("thread", "group", "groups"));
}

/// To take a parameter's address in C would make LLVM copy it.
void BodyPrinter::print_map(int64_t number, kir::Value result) {
  const auto before =
      std::ranges::count(kernel_.buffers, kir::Space::global, &kir::Buffer::space) + std::ssize(kernel_.sizes);
  const std::string name = names_.fresh("map");
  out_.line(fmt::format("ulong {};", name));
  out_.line(fmt::format(R"(__asm__("mov.b64 %0, {}_param_{}; cvta.param.u64 %0, %0;" : "=l"({}));)", kernel_.name,
                        before + number, name));
  values_.alias(result, {name, {DType::u64}});
}

void BodyPrinter::print_shuffle(const kir::Call& call, kir::Value result) {
  const kir::Type type = kernel_.type(result);
  std::vector arguments = {values_.take(call.operands[0]), values_.take(call.operands[1])};
  if (!exchange_.empty()) arguments.push_back({exchange_});
  values_.define(result, codegen::call(prelude_.use("shuffle_xor", {storage_type(type.element)}), arguments, type));
}

void BodyPrinter::print(const kir::Call& call, kir::Value result) {
  const auto print_on_address = [&](std::string_view helper) {
    std::vector arguments = {pointer(call.address).at()};
    for (const kir::Value operand : call.operands) arguments.push_back(values_.take(operand));
    out_.line(codegen::call(prelude_.use(helper, {DType::u32}), arguments, {}).text + ';');
  };
  const auto print_test = [&](std::string_view helper) {
    const Expression mask = values_.take(call.operands[0]);
    if (!mask.is_vector()) return values_.define_pure(result, mask);
    const std::string function = prelude_.use(helper, {DType::i32, mask.type.lanes});
    values_.define_pure(result, codegen::call(function, {&mask, 1}, {DType::boolean}));
  };
  switch (call.builtin) {
    case kir::Builtin::thread_id:
    case kir::Builtin::group_id:
    case kir::Builtin::group_count:
      return print_id(call.builtin, result);
    case kir::Builtin::size:
      return values_.alias(result, {size_names_[std::get<int64_t>(*constants_[call.operands[0].id])], {DType::u32}});
    case kir::Builtin::map:
      return print_map(std::get<int64_t>(*constants_[call.operands[0].id]), result);
    case kir::Builtin::any:
      return print_test("any");
    case kir::Builtin::all:
      return print_test("all");
    case kir::Builtin::barrier:
      values_.flush_arithmetic();
      if (!is_host_) out_.line("barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);");
      return;
    case kir::Builtin::shuffle_xor:
      return print_shuffle(call, result);
    case kir::Builtin::arrive:
      return print_on_address("arrive");
    case kir::Builtin::await:
      return print_on_address("await");
    case kir::Builtin::increment:
      return print_on_address("increment");
    case kir::Builtin::prefetch:
      return print_on_address(call.operands.empty() ? "prefetch" : "prefetch_if");
    case kir::Builtin::await_earlier:
      return print_await_earlier();
    case kir::Builtin::cluster_barrier:
      values_.flush_arithmetic();
      return out_.line(prelude_.use("cluster_barrier", {DType::u32}) + "();");
  }
}

void BodyPrinter::print_await_earlier() {
  if (!prelude_.target().overlaps_launches()) return;
  out_.line(fmt::format("if (!{}()) return;", prelude_.use("await_earlier_kernels", {DType::u32})));
  if (kernel_.hastens_next) out_.line(prelude_.use("let_next_kernel_start", {DType::u32}) + "();");
}

void BodyPrinter::print(const kir::Hardware& hardware, kir::Value result) {
  std::vector<Expression> arguments;
  for (const kir::Address& address : hardware.addresses) arguments.push_back(pointer(address).at());
  for (const kir::Value operand : hardware.operands) arguments.push_back(values_.take(operand));
  if (!exchange_.empty() && info(hardware.op).is_collective) arguments.push_back({exchange_});
  values_.flush_arithmetic();
  const std::string function = hardware_function(hardware, kernel_, prelude_);
  if (result) return values_.define(result, codegen::call(function, arguments, kernel_.type(result)));
  out_.line(codegen::call(function, arguments, {}).text + ';');
}

void BodyPrinter::print(const kir::Comment& comment, kir::Value /*result*/) {
  values_.flush_arithmetic();
  out_.comment(comment.text);
}

void BodyPrinter::assign(kir::Value variable, const Expression& value) {
  const Expression& name = values_.pin(variable);
  if (value.text != name.text) out_.line(fmt::format("{} = {};", name.text, widen(value, name.type.lanes).text));
}

/// The variables change all at once, so a new value that reads a variable assigned before it is computed first.
void BodyPrinter::print_next_trip(const std::vector<kir::Carried>& carried) {
  std::vector<Expression> nexts;
  for (const kir::Carried& one : carried) {
    Expression next = values_.take(one.next);
    const auto is_stale = [&](const kir::Carried& other) {
      return mentions(next.text, values_.pin(other.variable).text);
    };
    if (std::ranges::any_of(std::span(carried.data(), nexts.size()), is_stale)) {
      const std::string name = names_.fresh(values_.pin(one.variable).text + "_next");
      out_.line(fmt::format("const {} {} = {};", type_name(next.type), name, next.text));
      next = {name, next.type};
    }
    nexts.push_back(std::move(next));
  }
  for (std::size_t place = 0; place < carried.size(); ++place) assign(carried[place].variable, nexts[place]);
}

void BodyPrinter::print(const kir::Loop& loop, kir::Value /*result*/) {
  for (const kir::Carried& carried : loop.carried) {
    const kir::Type type = kernel_.type(carried.variable);
    Expression initial = values_.take(carried.initial);
    if (type.element == DType::boolean) initial = widen(initial, type.lanes);
    out_.line(fmt::format("{} {} = {};", type_name(type), values_.variable(carried.variable).text, initial.text));
  }
  const Expression begin = values_.take(loop.begin);
  values_.flush();
  const Expression counter = values_.variable(loop.counter);
  const std::string advance = constants_[loop.step.id] == ir::Scalar{1}
                                  ? "++" + counter.text
                                  : fmt::format("{} += {}", counter.text, values_.pin(loop.step).text);
  if (loop.unroll > 1) out_.line(fmt::format("#pragma unroll {}", loop.unroll));
  out_.open(fmt::format("for ({} {} = {}; {}; {})", type_name(counter.type), counter.text, begin.text,
                        infix(counter, "<", values_.pin(loop.end)).text, advance));
  print(loop.body);
  print_next_trip(loop.carried);
  out_.close();
}

void BodyPrinter::print(const kir::Branch& branch, kir::Value /*result*/) {
  const Expression condition = values_.take(branch.condition);
  values_.flush();
  for (const kir::Merged& merged : branch.merged) {
    const Expression& variable = values_.variable(merged.result);
    out_.line(fmt::format("{} {};", type_name(variable.type), variable.text));
  }
  const auto print_side = [&](const kir::Block& block, kir::Value kir::Merged::* side) {
    print(block);
    for (const kir::Merged& merged : branch.merged) assign(merged.result, values_.take(merged.*side));
  };
  out_.open(fmt::format("if ({})", condition.text));
  print_side(branch.if_true, &kir::Merged::if_true);
  if (!branch.if_false.empty() || !branch.merged.empty()) {
    out_.otherwise();
    print_side(branch.if_false, &kir::Merged::if_false);
  }
  out_.close();
}

}  // namespace kiln::codegen

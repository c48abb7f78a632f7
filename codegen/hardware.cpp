#include "codegen/hardware.h"

#include <fmt/args.h>
#include <fmt/format.h>

#include <iterator>

namespace kiln::codegen {
namespace {

using kir::HardwareOp;

/// Each text is a format, whose fields `describe` fills, and then a helper in the notation of `helpers.h`. Its type is
/// that of the left operand of a product, or else of the first address.
struct Spelling {
  std::string_view name;
  std::string_view head;
  std::string_view ptx;
  std::string_view portable;
};

// The portable spellings finish every copy and every product at once. Only PTX has boxes, and warpgroups that wait for
// each other.
// clang-format off
constexpr Spelling kSpellings[] = {
{"copy_async_{count}", "void $self(__local {element}* to, __global const {element}* from, int wanted, int valid",
R"(__asm__ volatile("{{ .reg .pred p, q; setp.ne.s32 p, %2, 0; setp.eq.s32 q, %3, 0;"
      " @p cp.async.ca.shared.global [%0], [%1], {bytes}, q; }}"
      :: "r"((uint)(ulong)to), "l"(from), "r"(wanted), "r"(valid) : "memory");)",
R"(for (int i = 0; wanted && i < {count}; ++i) to[i] = valid ? from[i] : 0;)"},

{"commit_copies", "void $self(void", R"(__asm__ volatile("cp.async.commit_group;" ::: "memory");)", ""},
{"await_copies_{count}", "void $self(void", R"(__asm__ volatile("cp.async.wait_group {count};" ::: "memory");)", ""},

{"init_signal_{count}", "void $self(__local ulong* signal",
R"(__asm__ volatile("mbarrier.init.shared::cta.b64 [%0], {count};" :: "r"((uint)(ulong)signal) : "memory");)", ""},

{"arrive_at_signal", "void $self(__local ulong* signal, int wanted",
R"(__asm__ volatile("{{ .reg .pred p; setp.ne.s32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }}"
      :: "r"((uint)(ulong)signal), "r"(wanted) : "memory");)", ""},

{"arrive_after_copies", "void $self(__local ulong* signal",
R"(__asm__ volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" :: "r"((uint)(ulong)signal) : "memory");)", ""},

{"copy_bulk_{count}", "void $self(__local {element}* to, __global const {element}* from, __local ulong* signal",
R"(__asm__ volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%2], {bytes};"
      " cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], {bytes}, [%2];"
      :: "r"((uint)(ulong)to), "l"(from), "r"((uint)(ulong)signal) : "memory");)",
R"(for (int i = 0; i < {count}; ++i) to[i] = from[i];)"},

{"copy_box_{rank}_{count}",
"void $self(__local {element}* to, __local ulong* signal, ulong map, int at0, int at1, int at2, int at3, int at4",
R"(__asm__ volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%5], {bytes};"
      " cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes [%6], [%7, {{{corner}}}], [%5];"
      :: "r"(at0), "r"(at1), "r"(at2), "r"(at3), "r"(at4), "r"((uint)(ulong)signal), "r"((uint)(ulong)to), "l"(map)
      : "memory");)", ""},

{"prefetch_map", "void $self(ulong map", R"(__asm__ volatile("prefetch.tensormap [%0];" :: "l"(map));)", ""},

{"await_signal", "void $self(__local ulong* signal, uint parity",
R"(__asm__ volatile("{{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again; }}"
      :: "r"((uint)(ulong)signal), "r"(parity) : "memory");)", ""},

{"publish_local", "void $self(void", R"(__asm__ volatile("fence.proxy.async.shared::cta;" ::: "memory");)", ""},

{"give_registers_{count}", "void $self(void", R"(__asm__ volatile("setmaxnreg.dec.sync.aligned.u32 {count};");)", ""},
{"take_registers_{count}", "void $self(void", R"(__asm__ volatile("setmaxnreg.inc.sync.aligned.u32 {count};");)", ""},
{"uniform", "uint $self(uint number", "return __nvvm_shfl_sync_idx_i32(~0u, number, 0, 31);", "return number;"},
{"conceal", "uint $self(uint number", R"(__asm__("" : "+r"(number));
  return number;)", "return number;"},

{"load_matrices_{count}{if_transposed}", "{matrices} $self(__local const {element}* line",
R"(uint{count} words;
  __asm__ volatile("ldmatrix.sync.aligned.m8n8.x{count}{dot_trans}.shared.b16 {{{word_list}}}, [%{count}];"
      : {word_outputs} : "r"((uint)(ulong)line) : "memory");
  return as_{matrices}(words);)",
R"(const uint thread = get_local_id(0), lane = thread % 32;
  __local ushort* lines = (__local ushort*)exchange;
  for (int i = 0; i < 8; ++i) lines[8 * thread + i] = ((__local const ushort*)line)[i];
  barrier(CLK_LOCAL_MEM_FENCE);
  ushort halves[2 * {count}];
  for (int i = 0; i < 2 * {count}; ++i) {{
    const uint across = lane / 4, along = lane % 4 * 2 + i % 2;
    halves[i] = lines[8 * (thread - lane) + i / 2 * 64 + ({transposed} ? 8 * along + across : 8 * across + along)];
  }}
  barrier(CLK_LOCAL_MEM_FENCE);
  return as_{matrices}(vload{halves}(0, halves));)"},

{"round_tf32", "float $self(float number",
R"(uint bits;
  __asm__("cvt.{tf32_rounding}.tf32.f32 %0, %1;" : "=r"(bits) : "f"(number));
  return as_float(bits);)",
R"(return number != number ? number : as_float((as_uint(number) + 0x1000) & 0xffffe000);)"},

{"clear_{count}", "void $self($E* sums", "{every_sum} = 0;", "{every_sum} = 0;"},

{"multiply{if_fresh}", "void $self({sum}* sums, $T left, {right} right",
R"(const {left_words} a = as_{left_words}(left);
  const {right_words} b = as_{right_words}(right);
  __asm__ volatile("mma.sync.aligned.{shape}.row.col.{ptx_sum}.{ptx_input}.{ptx_input}.{ptx_sum}"
      " {{{sum_list}}}, {{{left_list}}}, {{{right_list}}}, {{{addend_list}}};"
      : {sum_outputs} : {left_inputs}, {right_inputs});)",
R"({share_left}
  {share_right}
  barrier(CLK_LOCAL_MEM_FENCE);
  {add_products}
      const $E b = slots[(warp + column * 4 + owner) * room + room / 2 + k / (4 * packed) * packed + k % packed];
      sums[i] += {widen_a} * {widen_b};
    }}
  }}
  barrier(CLK_LOCAL_MEM_FENCE);)"},

{"begin_multiplies", "void $self(void", R"(__asm__ volatile("wgmma.fence.sync.aligned;" ::: "memory");)", ""},

{"multiply_async_{count}_{pitch}{if_transposed}{if_swizzled}{if_fresh}", "void $self(float* sums, __local const $E* right, $T left, uint distance",
R"(const uint4 a = as_uint4(left);
  const uint start = ((uint)(ulong)right >> 4) + distance;
  const ulong descriptor = as_ulong((uint2)(start + ({first_pitch} << 16), {second_pitch} | {swizzling} << 30));
  __asm__ volatile("wgmma.mma_async.sync.aligned.{shape}.f32.{ptx_input}.{ptx_input}"
      " {{{sum_list}}},"
      " {{{left_list}}}, %[descriptor], {adds}, 1, 1{transposition};"
      : {sum_outputs} : {left_inputs}, [descriptor] "l"(descriptor) : "memory");)",
R"({share_left}
  barrier(CLK_LOCAL_MEM_FENCE);
  {add_products}
      const uint along = {transposed} ? column : k, line = {transposed} ? k : column, chunk = 16 / sizeof($E);
      const $E b = right[along / chunk * {pitch} + (distance + line) * chunk + along % chunk];
      sums[i] += {widen_a} * {widen_b};
    }}
  }}
  barrier(CLK_LOCAL_MEM_FENCE);)"},

{"commit_multiplies", "void $self(void", R"(__asm__ volatile("wgmma.commit_group.sync.aligned;" ::: "memory");)", ""},
{"await_multiplies_{count}", "void $self(void",
R"(__asm__ volatile("wgmma.wait_group.sync.aligned {count};" ::: "memory");)", ""},
// The exit is never taken. Without it, NVIDIA's assembler may move reads of the sums ahead of the wait.
{"end_multiplies", "void $self(void",
R"(__asm__ volatile("{{ .reg .pred p; .reg .b32 depth; wgmma.wait_group.sync.aligned 0;"
      " mov.u32 depth, %%nctaid.z; setp.ne.u32 p, depth, 1; @p exit; }}" ::: "memory");)", ""},
{"settle_{count}", "void $self(float* sums", R"(__asm__ volatile("" : {settled});)", ""},
};
static_assert(std::size(kSpellings) == static_cast<std::size_t>(HardwareOp::settle) + 1);

// What the two portable products have in common.
constexpr const char* kShareLeft = R"(const uint thread = get_local_id(0), lane = thread % 32, warp = thread - lane;
  const uint room = {} / sizeof($E), packed = sizeof($E) == 2 ? 2 : 1;
  __local $E* slots = (__local $E*)exchange;
  *(__local $T*)(slots + thread * room) = left;)";
constexpr const char* kAddProducts = R"(for (uint i = 0; i < {sums}; ++i) {{
    const uint block = i / 2 % {blocks}, column = i / 2 / {blocks} * 8 + lane % 4 * 2 + i % 2;
    if ({fresh}) sums[i] = 0;
    for (uint k = 0; k < {depth}; ++k) {{
      const uint owner = k / packed % 4;
      const $E a = slots[(thread / 4 * 4 + owner) * room + (k / (4 * packed) * {blocks} + block) * packed + k % packed];)";
// clang-format on

using Fields = fmt::dynamic_format_arg_store<fmt::format_context>;

/// `pattern` for each of `count` numbers from `first` on.
std::string listed(std::string_view pattern, int count, int first = 0, std::string_view separator = ", ") {
  std::vector<std::string> items;
  items.reserve(count);
  for (int i = 0; i < count; ++i) items.push_back(fmt::format(fmt::runtime(pattern), first + i));
  return fmt::to_string(fmt::join(items, separator));
}

/// The registers in which PTX takes some elements.
kir::Type words_of(kir::Type type) {
  return type.element == DType::f64 ? type : kir::Type{DType::u32, type.lanes * size_of(type.element) / 4};
}

std::string inputs(std::string_view name, kir::Type words) {
  const char constraint = words.element == DType::f64 ? 'd' : 'r';
  return listed(fmt::format(R"("{}"({}{}))", constraint, name, words.lanes > 1 ? ".s{}" : ""), words.lanes);
}

/// An element as tensor cores read it.
std::string widened(std::string_view name, DType type, Prelude& prelude) {
  if (type == DType::f32) return fmt::format("as_float(as_uint({}) & 0xffffe000)", name);
  return type == DType::f64 ? std::string(name) : fmt::format("{}({})", prelude.use("f32_from", {type}), name);
}

void describe_product(Fields& fields, const kir::HardwareSettings& settings, Prelude& prelude) {
  const auto set = [&](const char* name, const auto& value) { fields.push_back(fmt::arg(name, value)); };
  const kir::MultiplyAtom& atom = *settings.atom;
  const int columns = atom.asynchronous() ? settings.count : kir::MultiplyAtom::kColumnBlock;
  const int sums = atom.sum_elements() * columns / kir::MultiplyAtom::kColumnBlock;
  const kir::Type right{atom.input, atom.right_elements()};
  set("sum", type_name({atom.accumulator()}));
  set("right", type_name(right));
  if (prelude.target().backend != Backend::ptx) {
    set("share_left", fmt::format(fmt::runtime(kShareLeft), kHardwareExchangeBytes));
    set("share_right", fmt::format("*(__local {}*)(slots + thread * room + room / 2) = right;", type_name(right)));
    set("add_products", fmt::format(fmt::runtime(kAddProducts), fmt::arg("sums", sums), fmt::arg("depth", atom.depth),
                                    fmt::arg("blocks", atom.sum_elements() / 2), fmt::arg("fresh", settings.fresh)));
    set("widen_a", widened("a", atom.input, prelude));
    set("widen_b", widened("b", atom.input, prelude));
    return;
  }
  const kir::Type left_words = words_of({atom.input, atom.left_elements()});
  const kir::Type right_words = words_of(right);
  const bool is_double = atom.input == DType::f64;
  set("shape", fmt::format("m{}n{}k{}", atom.rows, columns, atom.depth));
  set("ptx_sum", name_of(atom.accumulator()));
  set("ptx_input", atom.input == DType::f32 ? "tf32" : name_of(atom.input));
  set("left_words", type_name(left_words));
  set("right_words", type_name(right_words));
  set("sum_list", listed("%{}", sums));
  set("left_list", listed("%{}", left_words.lanes, sums));
  set("right_list", listed("%{}", right_words.lanes, sums + left_words.lanes));
  set("addend_list", listed(settings.fresh ? "0f00000000" : "%{}", sums));
  set("sum_outputs",
      listed(fmt::format(R"("{}{}"(sums[{{}}]))", settings.fresh ? '=' : '+', is_double ? 'd' : 'f'), sums));
  set("left_inputs", inputs("a", left_words));
  set("right_inputs", inputs("b", right_words));
  // A descriptor gives, in chunks, the distances between blocks of 8 lines and between the pieces of a line.
  const int lines = settings.swizzled ? 64 : 8;
  const int pieces = settings.pitch * size_of(atom.input) / 16;
  const bool lines_come_first = settings.transposed && !settings.swizzled;
  set("first_pitch", lines_come_first ? lines : pieces);
  set("second_pitch", lines_come_first ? pieces : lines);
  set("swizzling", settings.swizzled ? 1 : 0);
  set("adds", settings.fresh ? 0 : 1);
  set("transposition", size_of(atom.input) != 2 ? "" : settings.transposed ? ", 1" : ", 0");
}

Fields describe(const kir::Hardware& hardware, DType element, Prelude& prelude) {
  Fields fields;
  const auto set = [&](const char* name, const auto& value) { fields.push_back(fmt::arg(name, value)); };
  const kir::HardwareSettings& settings = hardware.settings;
  set("count", settings.count);
  set("pitch", settings.pitch);
  set("rank", settings.rank);
  set("corner", listed("%{}", settings.rank));
  set("transposed", settings.transposed);
  set("if_swizzled", settings.swizzled ? "_swizzled" : "");
  set("if_transposed", settings.transposed ? "_transposed" : "");
  set("if_fresh", settings.fresh ? "_fresh" : "");
  set("element", type_name({element}));
  set("bytes", settings.count * size_of(element));
  set("tf32_rounding", prelude.target().generation >= 90 ? "rn" : "rna");
  if (hardware.op == HardwareOp::load_matrices) {
    set("matrices", type_name({element, settings.count * 4 / size_of(element)}));
    set("halves", 2 * settings.count);
    set("dot_trans", settings.transposed ? ".trans" : "");
    set("word_list", listed("%{}", settings.count));
    set("word_outputs", listed(R"("=r"(words.s{}))", settings.count));
  }
  if (hardware.op == HardwareOp::clear) set("every_sum", listed("sums[{}]", settings.count, 0, " = "));
  if (hardware.op == HardwareOp::settle) set("settled", listed(R"("+f"(sums[{}]))", settings.count));
  if (settings.atom != nullptr) describe_product(fields, settings, prelude);
  return fields;
}

}  // namespace

std::string hardware_function(const kir::Hardware& hardware, const kir::Kernel& kernel, Prelude& prelude) {
  const Spelling& spelling = kSpellings[static_cast<std::size_t>(hardware.op)];
  kir::Type type{DType::u32};
  if (!hardware.addresses.empty()) type = {kernel.buffers[hardware.addresses.front().buffer].element};
  if (hardware.settings.atom != nullptr) type = kernel.type(hardware.operands.front());

  const bool portable = prelude.target().backend != Backend::ptx;
  const bool exchanges = portable && info(hardware.op).is_collective;
  const Fields fields = describe(hardware, type.element, prelude);
  const std::string text = fmt::format("{}{}) {{\n  {}\n}}", fmt::vformat(spelling.head, fields),
                                       exchanges ? ", __local ulong* exchange" : "",
                                       fmt::vformat(portable ? spelling.portable : spelling.ptx, fields));
  return prelude.define(fmt::vformat(spelling.name, fields), type, text);
}

}  // namespace kiln::codegen

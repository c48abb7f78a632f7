#include "codegen/accesses.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "codegen/conversions.h"
#include "codegen/helpers.h"

namespace kiln::codegen {
namespace {

// clang-format off
constexpr Helper kHelpers[] = {
{"load", kOpenCl | kUnaligned, "$T $self($S const $E* p) { return vload$N(0, p); }"},
{"load", kHost, R"(
$T $self($S const $E* p) {
  typedef $T __attribute__((aligned(sizeof($E)))) unaligned;
  return *($S const unaligned*)p;
})"},
{"load", kAlways, "$T $self($S const $E* p) { return *($S const $T*)p; }"},
{"store", kOpenCl | kUnaligned, "void $self($S $E* p, $T value) { vstore$N(value, 0, p); }"},
{"store", kHost, R"(
void $self($S $E* p, $T value) {
  typedef $T __attribute__((aligned(sizeof($E)))) unaligned;
  *($S unaligned*)p = value;
})"},
{"store", kAlways, "void $self($S $E* p, $T value) { *($S $T*)p = value; }"},

{"load_lanes", kHost, R"(
$T $self($S const $E* p, int$N mask) {
  $T value;
  __kiln_masked_load($N, sizeof($E), &mask, p, &value);
  return value;
})"},
{"load_lanes", kAlways, R"(
$T $self($S const $E* p, int$N mask) {
  if ($all(convert_$I(mask))) return $load(p);
  $T value = 0;
  $each(if (mask@) value@ = p[#];)
  return value;
})"},
// A masked store costs AMD's processors tens of cycles even when every lane is true.
{"store_lanes", kHost, R"(
void $self($S $E* p, $T value, int$N mask) {
  if (__builtin_expect(all(mask), 1)) $store(p, value);
  else __kiln_masked_store($N, sizeof($E), &mask, p, &value);
})"},
{"store_lanes", kAlways, R"(
void $self($S $E* p, $T value, int$N mask) {
  if ($all(convert_$I(mask))) {
    $store(p, value);
    return;
  }
  $each(if (mask@) p[#] = value@;)
})"},
};

/// Predicated accesses in PTX. As branches they would keep ptxas from issuing a thread's loads together.
constexpr const char* kPredicatedLoad = R"(
$T $self(__global const $E* p, int mask) {{
  {bits} bits = 0;
  __asm__{volatile}("{{ .reg .pred p; setp.ne.s32 p, %[mask], 0; @p ld.global{cache}.{shape} {list}, [%[p]]; }}"
      : {operands} : [p] "l"(p), [mask] "r"(mask){clobber});
  return {loaded};
}})";
constexpr const char* kPredicatedStore = R"(
void $self(__global $E* p, $T value, int mask) {{
  const {bits} bits = {stored};
  __asm__ volatile("{{ .reg .pred p; setp.ne.s32 p, %[mask], 0; @p st.global{cache}.{shape} [%[p]], {list}; }}"
      :: {operands}, [p] "l"(p), [mask] "r"(mask) : "memory");
}})";
// clang-format on

/// The registers that carry an access of some size. Half a register would cost an instruction to fill.
struct PtxShape {
  std::string_view name;
  kir::Type bits;
  std::string_view list;
};
constexpr PtxShape kPtxShapes[] = {{"u8", {DType::u32}, "%0"},
                                   {"u16", {DType::u32}, "%0"},
                                   {"b32", {DType::u32}, "%0"},
                                   {"v2.b32", {DType::u32, 2}, "{%0, %1}"},
                                   {"v4.b32", {DType::u32, 4}, "{%0, %1, %2, %3}"}};

/// The value that the registers `bits` hold, and the registers that hold `value`.
std::pair<std::string, std::string> bit_casts(kir::Type type, kir::Type bits) {
  const int bytes = size_of(type.element) * type.lanes;
  if (bytes >= 4) return {"as_$T(bits)", fmt::format("as_{}(value)", type_name(bits))};
  // LLVM would cast two bytes to or from a short through the stack.
  if (type.lanes == 2) return {"($T)(($E)bits, ($E)(bits >> 8))", "(uchar)value.s0 | (uchar)value.s1 << 8"};
  const std::string narrow = type_name({integer_type(bytes, false)});
  return {fmt::format("as_$T(({})bits)", narrow), fmt::format("as_{}(value)", narrow)};
}

std::string predicated(const kir::Buffer& buffer, kir::Type type, bool is_store, Prelude& prelude) {
  const unsigned bytes = size_of(type.element) * type.lanes;
  const PtxShape& shape = kPtxShapes[std::countr_zero(bytes)];
  std::vector<std::string> operands;
  operands.reserve(shape.bits.lanes);
  for (int word = 0; word < shape.bits.lanes; ++word) {
    operands.push_back(fmt::format(R"("{}r"({}))", is_store ? "" : "+", slice({"bits", shape.bits}, word, 1).text));
  }
  const auto [loaded, stored] = bit_casts(type, shape.bits);
  const bool is_constant = !buffer.written && !buffer.aliased && !buffer.coherent;
  const std::string text = fmt::format(
      fmt::runtime(is_store ? kPredicatedStore : kPredicatedLoad), fmt::arg("bits", type_name(shape.bits)),
      fmt::arg("shape", shape.name), fmt::arg("list", shape.list), fmt::arg("operands", join(operands)),
      fmt::arg("cache", is_store          ? (buffer.streamed ? ".cs" : "")
                        : is_constant     ? ".nc"
                        : buffer.coherent ? ".cg"
                                          : ""),
      fmt::arg("volatile", is_constant ? "" : " volatile"), fmt::arg("clobber", is_constant ? "" : R"( : "memory")"),
      fmt::arg("loaded", loaded), fmt::arg("stored", stored));
  const char* load_name = is_constant ? "load_constant_if" : buffer.coherent ? "load_coherent_if" : "load_if";
  return prelude.define(is_store ? (buffer.streamed ? "stream_if" : "store_if") : load_name, type, text);
}

/// In pieces as wide as tensors are aligned, which the processor joins into lines.
std::string streaming(kir::Type type, Prelude& prelude) {
  const int lanes = kAlignment / size_of(type.element);
  std::string text = "void $self(__global $E* p, $T value) {\n";
  for (int first = 0; first < type.lanes; first += lanes) {
    text +=
        fmt::format("  __builtin_nontemporal_store({}, (__global {}*){});\n", slice({"value", type}, first, lanes).text,
                    type_name({type.element, lanes}), Pointer{"p"}.at(first).at(Precedence::unary));
  }
  return prelude.define("stream", type, text + "}");
}

/// The part of an access that starts at one lane.
class Piece {
 public:
  Piece(const Access& access, int first, Prelude& prelude)
      : access_(access), first_(first), type_{storage_type(access.buffer.element), access.piece}, prelude_(prelude) {
    if (access.mask) mask_ = slice(*access.mask, first, access.piece);
  }

  Expression load() const {
    if (mask_ && mask_->is_vector()) return invoke(helper("load_lanes"), {*mask_});
    if (needs_assembly(false)) return invoke(predicated(access_.buffer, type_, false, prelude_), {condition()});
    Expression value = is_direct() ? direct("const ") : invoke(helper("load"), {});
    value.type = type_;
    if (!mask_) return value;
    return conditional(*mask_, value, constant(type_.element, is_real(type_.element) ? ir::Scalar{0.0} : 0, prelude_));
  }

  std::string store(const Expression& whole) const {
    const Expression value = widen(slice(whole, first_, type_.lanes), type_.lanes);
    if (mask_ && mask_->is_vector()) return invoke(helper("store_lanes"), {value, *mask_}).text + ';';
    if (needs_assembly(true))
      return invoke(predicated(access_.buffer, type_, true, prelude_), {value, condition()}).text + ';';
    if (!mask_ && can_stream()) return invoke(streaming(type_, prelude_), {value}).text + ';';
    const std::string action =
        is_direct() ? direct("").text + " = " + value.text : invoke(helper("store"), {value}).text;
    return mask_ ? fmt::format("if ({}) {};", mask_->text, action) : action + ';';
  }

 private:
  bool needs_assembly(bool is_store) const {
    if (prelude_.target().backend != Backend::ptx || access_.space != kir::Space::global) return false;
    const bool llvm_splits_it = size_of(type_.element) == 1 && type_.lanes > 1;
    return mask_ || llvm_splits_it || (is_store ? access_.buffer.streamed : access_.buffer.coherent);
  }
  bool can_stream() const {
    const int size = size_of(type_.element);
    return access_.buffer.streamed && std::min(access_.alignment, type_.lanes) * size >= kAlignment;
  }
  bool is_direct() const { return type_.lanes == 1 || !prelude_.target().unaligned_vectors; }
  Expression direct(std::string_view qualifier) const {
    if (type_.lanes == 1) return access_.pointer.element(first_);
    return {fmt::format("*(__{} {}{}*){}", space_name(access_.space), qualifier, type_name(type_),
                        access_.pointer.at(first_).at(Precedence::unary)),
            type_, Precedence::unary};
  }
  Expression condition() const { return mask_.value_or(literal(DType::boolean, 1)); }
  std::string helper(std::string_view name) const { return prelude_.use(name, type_, access_.space); }
  Expression invoke(const std::string& function, std::vector<Expression> arguments) const {
    arguments.insert(arguments.begin(), access_.pointer.at(first_));
    return call(function, arguments, type_);
  }

  const Access& access_;
  int first_;
  kir::Type type_;
  Prelude& prelude_;
  std::optional<Expression> mask_;
};

}  // namespace

std::span<const Helper> memory_helpers() { return kHelpers; }

Expression Pointer::at(int lane) const {
  const Expression base = index ? infix({buffer}, "+", *index) : Expression{buffer};
  const std::int64_t distance = displacement + lane;
  return distance == 0 ? base : infix(base, distance < 0 ? "-" : "+", {std::to_string(std::abs(distance))});
}

Expression Pointer::element(int lane) const {
  const std::int64_t distance = displacement + lane;
  if (index && distance == 0) return {fmt::format("{}[{}]", buffer, index->text)};
  return {fmt::format("{}[{}]", Pointer{buffer, index}.at().at(Precedence::postfix), distance)};
}

int piece_lanes(const kir::Buffer& buffer, const kir::Address& address, int lanes, bool has_lane_mask,
                const Target& target) {
  if (buffer.coherent && has_lane_mask) return 1;
  if (target.unaligned_vectors && target.backend != Backend::ptx) return lanes;
  const int aligned = 1 << std::countr_zero(static_cast<unsigned>(address.alignment));
  return std::min({lanes, aligned, kAlignment / size_of(buffer.element)});
}

Expression load(const Access& access, Prelude& prelude) {
  std::vector<Expression> pieces;
  for (int first = 0; first < access.lanes; first += access.piece)
    pieces.push_back(Piece(access, first, prelude).load());
  return conversion(ir::Operator::cast, access.buffer.element, concatenate(pieces), prelude);
}

std::vector<std::string> store(const Access& access, const Expression& value, Prelude& prelude) {
  const Expression stored = conversion(ir::Operator::cast, storage_type(value.type.element), value, prelude);
  std::vector<std::string> statements;
  for (int first = 0; first < access.lanes; first += access.piece)
    statements.push_back(Piece(access, first, prelude).store(stored));
  return statements;
}

}  // namespace kiln::codegen

#include "runtime/host_code.h"

#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <span>
#include <system_error>

#include "support/error.h"

namespace kiln::runtime {
namespace {

/// An ELF object in memory. Its sections are aligned within the file, so they can run where they lie.
struct Object {
  std::byte* base;

  template <class Record>
  std::span<Record> records(const Elf64_Shdr& section) const {
    return {reinterpret_cast<Record*>(base + section.sh_offset), section.sh_size / sizeof(Record)};
  }
  std::span<const Elf64_Shdr> sections() const {
    const auto& header = *reinterpret_cast<const Elf64_Ehdr*>(base);
    return {reinterpret_cast<const Elf64_Shdr*>(base + header.e_shoff), header.e_shnum};
  }
  const Elf64_Shdr& symbol_table() const { return *std::ranges::find(sections(), SHT_SYMTAB, &Elf64_Shdr::sh_type); }
  std::span<Elf64_Sym> symbols() const { return records<Elf64_Sym>(symbol_table()); }
  const char* name(const Elf64_Sym& symbol) const {
    return &records<const char>(sections()[symbol_table().sh_link])[symbol.st_name];
  }
};

/// Replaces each symbol's value by its address. Only code for processors that lack fused multiply-adds, rounding or
/// conversions of `f16` has undefined symbols: they are the C library's stand-ins for those instructions.
void resolve_symbols(const Object& object) {
  for (Elf64_Sym& symbol : object.symbols().subspan(1)) {
    if (symbol.st_shndx == SHN_UNDEF) {
      symbol.st_value = reinterpret_cast<std::uint64_t>(dlsym(RTLD_DEFAULT, object.name(symbol)));
      ensure(symbol.st_value != 0, fmt::format("host code needs the missing function {}", object.name(symbol)));
    } else if (symbol.st_shndx < SHN_LORESERVE) {
      symbol.st_value += reinterpret_cast<std::uint64_t>(object.base + object.sections()[symbol.st_shndx].sh_offset);
    }
  }
}

/// Sets `width` bits, from bit `first`, of the 32-bit word at `place`.
void patch(std::byte* place, std::uint64_t value, int first = 0, int width = 32) {
  std::uint32_t word = 0;
  std::memcpy(&word, place, sizeof word);
  const std::uint64_t field = ((std::uint64_t{1} << width) - 1) << first;
  word = (word & ~field) | ((value << first) & field);
  std::memcpy(place, &word, sizeof word);
}

void relocate(std::byte* place, const Elf64_Rela& relocation, const Elf64_Sym& symbol) {
  const auto here = reinterpret_cast<std::uint64_t>(place);
  const std::uint64_t there = symbol.st_value + relocation.r_addend;
  const auto patch_page_offset = [&](int shift) { patch(place, (there & 0xfff) >> shift, 10, 12); };
  switch (ELF64_R_TYPE(relocation.r_info)) {
    case R_X86_64_PC32:
    case R_X86_64_PLT32:
      ensure(symbol.st_shndx != SHN_UNDEF, "host code calls out of its image directly");
      return patch(place, there - here);
    case R_X86_64_GOTPCREL:
    case R_X86_64_GOTPCRELX:
    case R_X86_64_REX_GOTPCRELX:  // The resolved symbol table serves as the global offset table.
      return patch(place, reinterpret_cast<std::uint64_t>(&symbol.st_value) + relocation.r_addend - here);
    case R_AARCH64_CALL26:
    case R_AARCH64_JUMP26:
      ensure(symbol.st_shndx != SHN_UNDEF, "host code calls out of its image directly");
      return patch(place, (there - here) >> 2, 0, 26);
    case R_AARCH64_ADR_PREL_PG_HI21: {
      const std::uint64_t pages = (there >> 12) - (here >> 12);
      patch(place, pages, 29, 2);
      return patch(place, pages >> 2, 5, 19);
    }
    case R_AARCH64_ADD_ABS_LO12_NC:
    case R_AARCH64_LDST8_ABS_LO12_NC:
      return patch_page_offset(0);
    case R_AARCH64_LDST16_ABS_LO12_NC:
      return patch_page_offset(1);
    case R_AARCH64_LDST32_ABS_LO12_NC:
      return patch_page_offset(2);
    case R_AARCH64_LDST64_ABS_LO12_NC:
      return patch_page_offset(3);
    case R_AARCH64_LDST128_ABS_LO12_NC:
      return patch_page_offset(4);
    default:
      internal_error(fmt::format("host code has a relocation of type {}", ELF64_R_TYPE(relocation.r_info)));
  }
}

void link(const Object& object) {
  resolve_symbols(object);
  for (const Elf64_Shdr& section : object.sections()) {
    if (section.sh_type != SHT_RELA) continue;
    std::byte* patched = object.base + object.sections()[section.sh_info].sh_offset;
    for (const Elf64_Rela& relocation : object.records<const Elf64_Rela>(section))
      relocate(patched + relocation.r_offset, relocation, object.symbols()[ELF64_R_SYM(relocation.r_info)]);
  }
}

[[noreturn]] void fail_to_map() {
  throw Error("cannot get executable memory for a kernel: " + std::generic_category().message(errno));
}

}  // namespace

std::string_view host_architecture() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("x86-64-v4")) return "x86-64-v4";
  return __builtin_cpu_supports("x86-64-v3") ? "x86-64-v3" : "x86-64";
#else
  return "aarch64";
#endif
}

HostCode::HostCode(std::string_view code) {
  ensure(code.size() >= sizeof(Elf64_Ehdr) && code.starts_with(ELFMAG), "host code is not an ELF object");
  const std::size_t bytes = code.size();
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) fail_to_map();
  image_ = {static_cast<std::byte*>(pages), [bytes](std::byte* image) { munmap(image, bytes); }};
  std::memcpy(pages, code.data(), bytes);
  link(Object{image_.get()});
  if (mprotect(pages, bytes, PROT_READ | PROT_EXEC) != 0) fail_to_map();
  __builtin___clear_cache(static_cast<char*>(pages), static_cast<char*>(pages) + bytes);
}

HostCode::Entry HostCode::entry(std::string_view kernel) const {
  const Object object{image_.get()};
  for (const Elf64_Sym& symbol : object.symbols()) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a resolved symbol's value is its address.
    if (object.name(symbol) == kernel) return reinterpret_cast<Entry>(symbol.st_value);
  }
  internal_error(fmt::format("host code has no kernel called {}", kernel));
}

}  // namespace kiln::runtime

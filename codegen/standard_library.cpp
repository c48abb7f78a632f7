#include "codegen/standard_library.h"

#include <fmt/format.h>

namespace kiln::codegen {
namespace {

// Macros, since they cost nothing until they are used.
constexpr std::string_view kCommon = R"(
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define ceil __builtin_elementwise_ceil
#define copysign __builtin_elementwise_copysign
#define fabs __builtin_elementwise_abs
#define floor __builtin_elementwise_floor
#define fma __builtin_elementwise_fma
// The products drop a `const`, which a swizzle keeps and these would take for another type.
#define max(a, b) __builtin_elementwise_max((a) * 1, (b) * 1)
#define min(a, b) __builtin_elementwise_min((a) * 1, (b) * 1)
#define rint __builtin_elementwise_rint
#define sqrt __builtin_elementwise_sqrt
#define trunc __builtin_elementwise_trunc
)";

constexpr std::string_view kPtx = R"(
#define get_local_id(dimension) __nvvm_read_ptx_sreg_tid_x()
#define get_group_id(dimension) __nvvm_read_ptx_sreg_ctaid_x()
#define get_num_groups(dimension) __nvvm_read_ptx_sreg_nctaid_x()
#define barrier(fences) __syncthreads()
typedef struct __attribute__((aligned(64))) { ulong words[16]; } __kiln_box_map;
void __kiln_annotate(__constant char* property, int value);
__local uchar* __kiln_dynamic_local(void);
)";

constexpr std::string_view kHost = R"(
#define any(test) __builtin_reduce_or((test) < 0)
#define all(test) __builtin_reduce_and((test) < 0)
#if __has_builtin(__builtin_ia32_sfence)
#define finish_streaming __builtin_ia32_sfence
#else
#define finish_streaming()
#endif
void __kiln_masked_load(int lanes, int element_bytes, ...);
void __kiln_masked_store(int lanes, int element_bytes, ...);
)";

}  // namespace

std::string standard_library(Backend backend, std::string_view source) {
  std::string text = fmt::format("{}{}", kCommon, backend == Backend::ptx ? kPtx : kHost);
  const auto out = std::back_inserter(text);
  for (const char* type :
       {"char", "uchar", "short", "ushort", "int", "uint", "long", "ulong", "half", "float", "double"}) {
    fmt::format_to(out, "#define as_{0}(x) __builtin_astype((x), {0})\n#define convert_{0}(x) (({0})(x))\n", type);
    for (const int lanes : {2, 4, 8, 16}) {
      if (!source.contains(fmt::format("{}{}", type, lanes))) continue;
      fmt::format_to(out,
                     "typedef {0} {0}{1} __attribute__((ext_vector_type({1})));\n"
                     "#define as_{0}{1}(x) __builtin_astype((x), {0}{1})\n"
                     "#define convert_{0}{1}(x) __builtin_convertvector((x), {0}{1})\n",
                     type, lanes);
    }
  }
  return text;
}

}  // namespace kiln::codegen

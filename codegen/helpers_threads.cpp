#include "codegen/helpers.h"

namespace kiln::codegen {
namespace {

// clang-format off
constexpr Helper kHelpers[] = {
{"shuffle_xor", kPtx | k64Bits, R"(
$T $self($T value, uint mask) {
  const int2 words = as_int2(value);
  return as_$T((int2)(__nvvm_shfl_sync_bfly_i32(~0u, words.lo, mask, 31), __nvvm_shfl_sync_bfly_i32(~0u, words.hi, mask, 31)));
})"},
{"shuffle_xor", kPtx | kF32, "$T $self($T value, uint mask) { return __nvvm_shfl_sync_bfly_f32(~0u, value, mask, 31); }"},
{"shuffle_xor", kPtx, "$T $self($T value, uint mask) { return __nvvm_shfl_sync_bfly_i32(~0u, value, mask, 31); }"},
// The slow spelling that lets a GPU's schedules run on any driver. `exchange` has 8 bytes for each thread.
{"shuffle_xor", kOpenCl, R"(
$T $self($T value, uint mask, __local ulong* exchange) {
  __local $T* slots = (__local $T*)exchange;
  slots[get_local_id(0)] = value;
  barrier(CLK_LOCAL_MEM_FENCE);
  const $T other = slots[get_local_id(0) ^ mask];
  barrier(CLK_LOCAL_MEM_FENCE);
  return other;
})"},

// Into the second cache, since the lines of a strided walk would evict each other from the first.
{"prefetch", kPtx, R"(void $self(__global const void* p) { __asm__ volatile("prefetch.global.L2 [%0];" :: "l"(p)); })"},
{"prefetch", kAlways, "void $self(__global const void* p) { __builtin_prefetch((const void*)(ulong)p, 0, 2); }"},
{"prefetch_if", kPtx, R"(
void $self(__global const void* p, int wanted) {
  __asm__ volatile("{ .reg .pred p; setp.ne.s32 p, %1, 0; @p prefetch.global.L2 [%0]; }" :: "l"(p), "r"(wanted));
})"},
{"prefetch_if", kAlways, "void $self(__global const void* p, int wanted) {}"},

{"increment", kOpenCl, "void $self(__local uint* counter) { atomic_inc(counter); }"},
{"increment", kAlways, "void $self(__local uint* counter) { __atomic_fetch_add(counter, 1, /* relaxed */ 0); }"},

{"arrive", kPtx, R"(
void $self(__global uint* counter) {
  __asm__ volatile("red.release.gpu.global.add.u32 [%0], 1;" :: "l"(counter) : "memory");
})"},
{"await", kPtx, R"(
void $self(__global const uint* counter, uint count) {
  uint seen;
  do __asm__ volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
  while (seen < count);
})"},
{"await_earlier_kernels", kPtx, R"(
bool $self(void) {
  // This kernel may start before the one ahead of it has ended. The result is always true:
  // a branch on it keeps compilers from moving loads ahead of the wait.
  __asm__ volatile("griddepcontrol.wait;" ::: "memory");
  return __nvvm_read_ptx_sreg_nctaid_y() == 1;
})"},
{"let_next_kernel_start", kPtx, R"(
void $self(void) { __asm__ volatile("griddepcontrol.launch_dependents;"); })"},
{"cluster_barrier", kPtx, R"(
void $self(void) { __asm__ volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory"); })"},
};
// clang-format on

}  // namespace

std::span<const Helper> thread_helpers() { return kHelpers; }

}  // namespace kiln::codegen

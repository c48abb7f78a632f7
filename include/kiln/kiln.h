/* kiln's API in C99. It mirrors the C++ headers beside it, which say more about each function.
 *
 * A function that can fail returns a status, and writes its result only on success. Specs are JSON text. Handles may be
 * released in any order, and shared between threads. Releasing null does nothing. */
#ifndef KILN_KILN_H
#define KILN_KILN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef enum kiln_status {
  KILN_OK = 0,
  KILN_FAILURE = 1,  /* Of a driver, of the system or of kiln. */
  KILN_BAD_INPUT = 2 /* The caller's program, spec or arguments are at fault. */
} kiln_status;

/* The message of this thread's last failure. It lasts until the next. */
const char* kiln_last_error(void);

/* clang-format off */
typedef enum kiln_dtype {
  KILN_F16, KILN_BF16, KILN_F32, KILN_F64,
  KILN_I8, KILN_U8, KILN_I16, KILN_U16, KILN_I32, KILN_U32, KILN_I64, KILN_U64, KILN_BOOL
} kiln_dtype;
/* clang-format on */

typedef enum kiln_device_kind { KILN_CPU, KILN_CUDA, KILN_OPENCL } kiln_device_kind;

enum { KILN_MAX_RANK = 16, KILN_ABSENT = -1 };

/* A place in memory that the caller owns. */
typedef struct kiln_memory {
  kiln_device_kind kind;
  void* handle;   /* A host pointer, a CUDA pointer or a cl_mem. */
  int64_t offset; /* In bytes from `handle`. */
  int64_t size;   /* The bytes that start at `handle`, or 0 if that is not known. */
} kiln_memory;

typedef struct kiln_tensor {
  kiln_memory origin; /* Of element 0. */
  kiln_dtype dtype;
  int rank; /* KILN_ABSENT leaves out an optional input. */
  const int64_t* shape;
  const int64_t* strides; /* In elements. Null for row-major. */
} kiln_tensor;

/* A tensor that a kernel reads or writes. */
typedef struct kiln_tensor_info {
  const char* name; /* It lasts as long as the kernel or the op. */
  kiln_dtype dtype;
  int rank;
  int64_t shape[KILN_MAX_RANK];
  int64_t strides[KILN_MAX_RANK];
  int64_t storage_bytes; /* Of an aligned block that holds it. */
  int64_t origin_bytes;  /* Where element 0 lies in that block. */
} kiln_tensor_info;

/* The result refers to the shape and the strides of the DLTensor. */
kiln_status kiln_tensor_from_dlpack(const void* dl_tensor, kiln_tensor* result);

/* ---- Devices, streams and buffers ---- */

typedef struct kiln_device kiln_device;
typedef struct kiln_stream kiln_stream;
typedef struct kiln_buffer kiln_buffer;

typedef struct kiln_device_info {
  const char* id; /* The strings last as long as the device. */
  const char* name;
  kiln_device_kind kind;
  void* native; /* The CUcontext or cl_context. */
} kiln_device_info;

/* How many devices of this kind are present. They are numbered from 0. */
kiln_status kiln_device_count(kiln_device_kind kind, int* result);
/* "cuda[:N]", "opencl[:N]", "cpu", or null for the best one present. */
kiln_status kiln_device_open(const char* id, kiln_device** result);
kiln_status kiln_device_from_cuda(void* context, kiln_device** result);
kiln_status kiln_device_from_opencl(void* context, void* device, kiln_device** result);
kiln_status kiln_device_describe(const kiln_device* device, kiln_device_info* result);
void kiln_device_release(kiln_device* device);

kiln_status kiln_stream_create(const kiln_device* device, kiln_stream** result);
/* The application's own CUstream or cl_command_queue. */
kiln_status kiln_stream_wrap(const kiln_device* device, void* native, kiln_stream** result);
kiln_status kiln_stream_native(const kiln_stream* stream, void** result);
kiln_status kiln_stream_write(const kiln_stream* stream, kiln_memory to, const void* from, int64_t bytes);
kiln_status kiln_stream_read(const kiln_stream* stream, void* to, kiln_memory from, int64_t bytes);
kiln_status kiln_stream_copy(const kiln_stream* stream, kiln_memory to, kiln_memory from, int64_t bytes);
kiln_status kiln_stream_synchronize(const kiln_stream* stream);
void kiln_stream_release(kiln_stream* stream);

/* Gives the buffer, to release, and its memory, to use. */
kiln_status kiln_buffer_create(const kiln_device* device, int64_t bytes, kiln_buffer** result, kiln_memory* memory);
void kiln_buffer_release(kiln_buffer* buffer);

/* ---- Kernels ---- */

typedef struct kiln_kernel kiln_kernel;

typedef struct kiln_kernel_info {
  size_t input_count;
  size_t output_count;
  const kiln_tensor_info* inputs; /* These last as long as the kernel. */
  const kiln_tensor_info* outputs;
  const char* source;
  int64_t workspace_bytes;
} kiln_kernel_info;

kiln_status kiln_kernel_load(const char* path, const kiln_device* device, kiln_kernel** result);
kiln_status kiln_kernel_from_bundle(const void* bundle, size_t bytes, const kiln_device* device, kiln_kernel** result);
kiln_status kiln_kernel_describe(const kiln_kernel* kernel, kiln_kernel_info* result);
/* With run-time sizes, that description is of the typical ones. These two answer for the shapes of other tensors. */
kiln_status kiln_kernel_infer_outputs(const kiln_kernel* kernel, const kiln_tensor* inputs, size_t input_count,
                                      kiln_tensor_info* outputs, size_t output_count);
kiln_status kiln_kernel_workspace_bytes(const kiln_kernel* kernel, const kiln_tensor* inputs, size_t input_count,
                                        const kiln_tensor* outputs, size_t output_count, int64_t* result);
/* `workspace` may be null if the kernel needs none. */
kiln_status kiln_kernel_launch(const kiln_kernel* kernel, const kiln_stream* stream, const kiln_tensor* inputs,
                               size_t input_count, const kiln_tensor* outputs, size_t output_count,
                               const kiln_memory* workspace);
void kiln_kernel_release(kiln_kernel* kernel);

/* ---- The compiler, which libkiln_runtime lacks ---- */

const char* kiln_version(void);

kiln_status kiln_compile(const char* spec, const kiln_device* device, kiln_kernel** result);
/* Compiles in parallel, and fills `results` with `count` kernels. */
kiln_status kiln_compile_all(const char* const* specs, size_t count, const kiln_device* device, kiln_kernel** results);
kiln_status kiln_clear_cache(void);

/* Whether the kernel agrees with the reference interpreter on random data. */
kiln_status kiln_check(const char* spec, const kiln_device* device, int* passed);
/* Of one call on random data, with cold caches on a GPU. */
kiln_status kiln_kernel_time(const kiln_kernel* kernel, double* seconds);
/* Searches each spec's schedules for `budget_seconds`, or if that is 0 for the spec's own budget, and adds the best to
   the lock file, which may be "" for none. The result is every measurement in the T4 format; release it with `free`. */
kiln_status kiln_tune(const char* const* specs, size_t count, const kiln_device* device, const char* lock,
                      double budget_seconds, char** result);

/* clang-format off */
typedef enum kiln_stage {
  KILN_STAGE_TENSOR, KILN_STAGE_GROUPS, KILN_STAGE_KERNEL, KILN_STAGE_OPENCL, KILN_STAGE_LLVM, KILN_STAGE_PTX,
  KILN_STAGE_LAUNCH
} kiln_stage;
/* clang-format on */

/* The target is "opencl", "ptx" or "host", and the architecture may be null. Release the results with `free`. */
kiln_status kiln_emit(const char* spec, const char* target, const char* architecture, kiln_stage stage, char** result);
kiln_status kiln_export_bundle(const char* spec, const char* target, const char* architecture, void** result,
                               size_t* bytes);

typedef struct kiln_op kiln_op;

/* The spec needs no tensors: the op specializes itself to those that it is called with. */
kiln_status kiln_op_create(const char* spec, kiln_op** result);
kiln_status kiln_op_infer_outputs(const kiln_op* op, const kiln_tensor* inputs, size_t input_count,
                                  kiln_tensor_info* outputs, size_t output_count);
kiln_status kiln_op_call(const kiln_op* op, const kiln_stream* stream, const kiln_tensor* inputs, size_t input_count,
                         const kiln_tensor* outputs, size_t output_count);
void kiln_op_release(kiln_op* op);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif

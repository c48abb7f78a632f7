/* The C API, from C99. */
#include <kiln/kiln.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int failures = 0;

static void check(int holds, const char* text, int line) {
  if (holds) return;
  ++failures;
  fprintf(stderr, "line %d: %s\nthe last error: %s\n", line, text, kiln_last_error());
}

#define CHECK(condition) check(condition, #condition, __LINE__)
#define CHECK_OK(call) CHECK((call) == KILN_OK)
#define CHECK_REFUSED(call, text) CHECK((call) == KILN_BAD_INPUT && strstr(kiln_last_error(), text) != NULL)

static const char* const kSpec =
    "{\"op\": \"deconv\", \"params\": {\"stride\": 2}, \"tensors\": {"
    "\"x\": {\"dtype\": \"f32\", \"shape\": [1, 1, 3]}, \"w\": {\"dtype\": \"f32\", \"shape\": [1, 1, 3]}}}";
static const float kInputs[8] = {1, 2, 3, 0, 1, 10, 100, 0};
static const float kExpected[7] = {1, 10, 102, 20, 203, 30, 300};
static const int64_t kInputShape[] = {1, 1, 3};
static const int64_t kOutputShape[] = {1, 1, 7};

/* All the tensors lie in one buffer. */
typedef struct {
  kiln_device* device;
  kiln_stream* stream;
  kiln_buffer* buffer;
  kiln_tensor inputs[3];
  kiln_tensor y;
} Fixture;

static kiln_tensor tensor_at(kiln_memory memory, int64_t offset, const int64_t* shape) {
  memory.offset = offset;
  return (kiln_tensor){.origin = memory, .dtype = KILN_F32, .rank = 3, .shape = shape};
}

static Fixture set_up(void) {
  Fixture fixture = {0};
  kiln_memory memory = {0};
  CHECK_OK(kiln_device_open("cpu", &fixture.device));
  CHECK_OK(kiln_stream_create(fixture.device, &fixture.stream));
  CHECK_OK(kiln_buffer_create(fixture.device, 64, &fixture.buffer, &memory));
  CHECK_OK(kiln_stream_write(fixture.stream, memory, kInputs, sizeof kInputs));
  fixture.inputs[0] = tensor_at(memory, 0, kInputShape);
  fixture.inputs[1] = tensor_at(memory, 16, kInputShape);
  fixture.inputs[2].rank = KILN_ABSENT;
  fixture.y = tensor_at(memory, 32, kOutputShape);
  return fixture;
}

/* Also spoils the result, for the next test. */
static int has_result(const Fixture* fixture) {
  float y[7] = {0};
  CHECK_OK(kiln_stream_read(fixture->stream, y, fixture->y.origin, sizeof y));
  CHECK_OK(kiln_stream_copy(fixture->stream, fixture->y.origin, fixture->inputs[0].origin, sizeof y));
  return memcmp(y, kExpected, sizeof y) == 0;
}

static void test_kernels(const Fixture* fixture) {
  const char* const specs[] = {kSpec, kSpec};
  kiln_kernel* kernels[3] = {0};
  void* bundle = NULL;
  size_t bytes = 0;
  CHECK_OK(kiln_compile_all(specs, 2, fixture->device, kernels));
  CHECK_OK(kiln_export_bundle(kSpec, "host", NULL, &bundle, &bytes));
  CHECK_REFUSED(kiln_kernel_from_bundle(bundle, bytes - 1, fixture->device, &kernels[2]), "damaged");
  CHECK_OK(kiln_kernel_from_bundle(bundle, bytes, fixture->device, &kernels[2]));
  free(bundle);
  for (int i = 0; i < 3; ++i) {
    kiln_kernel_info info = {0};
    CHECK_OK(kiln_kernel_describe(kernels[i], &info));
    CHECK(info.input_count == 2 && strcmp(info.outputs[0].name, "y") == 0 && info.outputs[0].storage_bytes == 28);
    CHECK_OK(kiln_kernel_launch(kernels[i], fixture->stream, fixture->inputs, 3, &fixture->y, 1, NULL));
    CHECK(has_result(fixture));
    kiln_kernel_release(kernels[i]);
  }
}

static void test_run_time_sizes(const Fixture* fixture) {
  const char* const spec =
      "{\"op\": \"deconv\", \"params\": {\"stride\": 2}, \"dynamic\": [\"I\"], \"tensors\": {"
      "\"x\": {\"dtype\": \"f32\", \"shape\": [1, 1, 50]}, \"w\": {\"dtype\": \"f32\", \"shape\": [1, 1, 3]}}}";
  kiln_kernel* kernel = NULL;
  kiln_tensor_info inferred = {0};
  int64_t bytes = -1;
  CHECK_OK(kiln_compile(spec, fixture->device, &kernel));
  CHECK_OK(kiln_kernel_infer_outputs(kernel, fixture->inputs, 2, &inferred, 1));
  CHECK(inferred.shape[2] == 7 && inferred.storage_bytes == 28);
  CHECK_OK(kiln_kernel_workspace_bytes(kernel, fixture->inputs, 2, &fixture->y, 1, &bytes));
  CHECK(bytes == 0);
  CHECK_OK(kiln_kernel_launch(kernel, fixture->stream, fixture->inputs, 2, &fixture->y, 1, NULL));
  CHECK(has_result(fixture));
  kiln_kernel_release(kernel);
}

static void test_ops(const Fixture* fixture) {
  kiln_op* op = NULL;
  kiln_tensor_info inferred = {0};
  kiln_tensor y = fixture->y;
  CHECK_OK(kiln_op_create(kSpec, &op));
  CHECK_OK(kiln_op_infer_outputs(op, fixture->inputs, 2, &inferred, 1));
  CHECK(inferred.rank == 3 && inferred.shape[2] == 7);
  CHECK_OK(kiln_op_call(op, fixture->stream, fixture->inputs, 3, &y, 1));
  CHECK(has_result(fixture));

  CHECK_REFUSED(kiln_op_call(op, NULL, fixture->inputs, 2, &y, 1), "the stream is null");
  CHECK_REFUSED(kiln_op_call(op, fixture->stream, NULL, 2, &y, 1), "the list of inputs is null");
  y.origin.offset = 48;
  CHECK_REFUSED(kiln_op_call(op, fixture->stream, fixture->inputs, 2, &y, 1), "y needs bytes 48 to 76");
  y.dtype = (kiln_dtype)13;
  CHECK_REFUSED(kiln_op_call(op, fixture->stream, fixture->inputs, 2, &y, 1), "13 is not a kiln_dtype");
  kiln_op_release(op);
}

static void test_measuring(const Fixture* fixture) {
  kiln_kernel* kernel = NULL;
  char* results = NULL;
  double seconds = 0;
  int passed = 0;
  CHECK(kiln_check(kSpec, fixture->device, &passed) == KILN_OK && passed);
  CHECK_OK(kiln_compile(kSpec, fixture->device, &kernel));
  CHECK(kiln_kernel_time(kernel, &seconds) == KILN_OK && seconds > 0);
  kiln_kernel_release(kernel);
  CHECK_REFUSED(kiln_tune(&kSpec, 1, fixture->device, "", -1, &results), "must be positive");
  CHECK_OK(kiln_tune(&kSpec, 1, fixture->device, "", 0.1, &results));
  CHECK(results != NULL && strstr(results, "\"invalidity\": \"correct\"") != NULL);
  free(results);
}

static void test_without_device(void) {
  char* text = NULL;
  kiln_device* device = NULL;
  kiln_op* op = NULL;
  int count = 0;
  CHECK_OK(kiln_emit(kSpec, "ptx", "sm_80", KILN_STAGE_PTX, &text));
  CHECK(text != NULL && strstr(text, ".target sm_80") != NULL);
  free(text);
  CHECK(kiln_device_count(KILN_CPU, &count) == KILN_OK && count == 1);
  CHECK_REFUSED(kiln_device_open("abacus", &device), "is not a device");
  CHECK_REFUSED(kiln_device_open("cpu", NULL), "the result is null");
  CHECK_REFUSED(kiln_op_create("{", &op), "invalid JSON");
  CHECK(device == NULL && op == NULL);
  kiln_op_release(NULL);
}

int main(void) {
  const Fixture fixture = set_up();
  test_kernels(&fixture);
  test_run_time_sizes(&fixture);
  test_ops(&fixture);
  test_measuring(&fixture);
  test_without_device();
  kiln_device_release(fixture.device);
  kiln_stream_release(fixture.stream);
  kiln_buffer_release(fixture.buffer);
  return failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

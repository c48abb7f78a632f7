/* A transposed convolution from C, on the program's own arrays. It prints 1 10 102 20 203 30 300. */

#include <kiln/kiln.h>
#include <stdio.h>
#include <stdlib.h>

static void check(kiln_status status) {
  if (status == KILN_OK) return;
  fprintf(stderr, "%s\n", kiln_last_error());
  exit(EXIT_FAILURE);
}

static kiln_tensor view(float* data, const int64_t shape[3]) {
  return (kiln_tensor){.origin = {.kind = KILN_CPU, .handle = data}, .dtype = KILN_F32, .rank = 3, .shape = shape};
}

int main(void) {
  float x[] = {1, 2, 3};
  float w[] = {1, 10, 100};
  float y[7];
  const int64_t three[] = {1, 1, 3};
  const int64_t seven[] = {1, 1, 7};
  const kiln_tensor inputs[] = {view(x, three), view(w, three)};
  const kiln_tensor output = view(y, seven);

  kiln_device* device = NULL;
  kiln_stream* stream = NULL;
  kiln_op* up = NULL;
  check(kiln_device_open("cpu", &device));
  check(kiln_stream_create(device, &stream));
  check(kiln_op_create("{\"op\": \"deconv\", \"params\": {\"stride\": 2}}", &up));
  check(kiln_op_call(up, stream, inputs, 2, &output, 1));
  check(kiln_stream_synchronize(stream));

  for (int i = 0; i < 7; ++i) printf("%g ", y[i]);
  printf("\n");
  kiln_op_release(up);
  kiln_stream_release(stream);
  kiln_device_release(device);
  return EXIT_SUCCESS;
}

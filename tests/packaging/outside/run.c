/* run MODEL.ingot: prints the output for x = [1, 2]. */
#include <ingot/trainer.h> /* Which includes the rest of the C API. */
#include <stdio.h>

int main(int argc, char** argv) {
  const float x[] = {1, 2};
  const int64_t dims[] = {2};
  float y[2];
  const ingot_input input = {
      .data = x, .byte_size = sizeof x, .dtype = INGOT_FLOAT32, .rank = 1, .dims = dims};
  ingot_output output = {.data = y, .capacity = sizeof y};
  ingot_executable* model = NULL;
  if (argc != 2 || ingot_open(argv[1], NULL, &model) != INGOT_OK ||
      ingot_run(model, &input, 1, &output, 1, NULL) != INGOT_OK) {
    puts(ingot_error_message());
    return 1;
  }
  printf("%g %g\n", y[0], y[1]);
  ingot_close(model);
  return 0;
}

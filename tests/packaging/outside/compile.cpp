// Compiles model.onnx into model.ingot.
#include <ingot/compile.h>

int main() { ingot::compile("model.onnx", {}, {.cache = false}).save("model.ingot"); }

// Prints what the server makes of model.ingot and x = [1, 2].
#include <ingot/server.h>

#include <cstdio>

int main() {
  ingot::Server server({{"http_port", "0"}, {"grpc_port", "0"}, {"metrics_port", "0"}});
  server.add("model", "model.ingot");
  server.start();
  float x[] = {1, 2};
  const auto outputs = server.infer("model", {{"x", {ingot::DType::kFloat32, {2}, x, nullptr}}});
  const auto y = outputs.at("y").elements<float>();
  std::printf("%g %g\n", y[0], y[1]);
}

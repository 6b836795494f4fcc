// An ONNX file, from its bytes to a verified graph. mutator.cpp makes the variations.
#include <cstdint>

#include "../harness.h"
#include "graph/verify.h"
#include "ingot/error.h"
#include "onnx/external_data.h"
#include "onnx/import.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace ingot;
  const fuzzing::MemoryFile file({reinterpret_cast<const char*>(data), size});
  try {
    // A model without an origin can name no other file.
    onnx::external_data_files(std::as_bytes(std::span(data, size)), {});
    graph::verify(onnx::import_model(file.path(), {}, {}));
  } catch (const Error& error) {
    fuzzing::expect(error.code() == Code::kInvalidArgument || error.code() == Code::kUnsupported,
                    error.what());
  }
  return 0;
}

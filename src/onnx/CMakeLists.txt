# The schema is the `onnx` wheel's, moved into a package of ours so that the generated classes
# cannot clash with another copy in the process.
set_property(DIRECTORY APPEND PROPERTY
  CMAKE_CONFIGURE_DEPENDS "${INGOT_ONNX_PACKAGE}/onnx-ml.proto")
file(READ "${INGOT_ONNX_PACKAGE}/onnx-ml.proto" schema)
string(REPLACE "package onnx;" "package ingot.onnx.proto;" schema "${schema}")
set(generated "${CMAKE_CURRENT_BINARY_DIR}/generated")
file(CONFIGURE OUTPUT "${generated}/ingot_onnx.proto" CONTENT "@schema@" @ONLY)
add_custom_command(
  OUTPUT "${generated}/ingot_onnx.pb.cc" "${generated}/ingot_onnx.pb.h"
  COMMAND protobuf::protoc "--cpp_out=lite:${generated}" "-I${generated}" ingot_onnx.proto
  DEPENDS "${generated}/ingot_onnx.proto")
add_library(ingot_onnx_proto STATIC "${generated}/ingot_onnx.pb.cc")
target_include_directories(ingot_onnx_proto SYSTEM PUBLIC "${generated}")
target_link_libraries(ingot_onnx_proto PUBLIC protobuf::libprotobuf-lite)
target_compile_options(ingot_onnx_proto PRIVATE -O1)

# The file format alone, for those who need no graph.
add_library(ingot_onnx_reader STATIC external_data.cpp external_files.cpp not_a_model.cpp
                                     reader.cpp tensor_reader.cpp)
ingot_export_headers(ingot_onnx_reader onnx)
target_link_libraries(ingot_onnx_reader PUBLIC ingot_core PRIVATE ingot_onnx_proto)
set_target_properties(ingot_onnx_proto ingot_onnx_reader PROPERTIES
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

ingot_library(onnx USES graph SOURCES
  anchors.cpp expander.cpp import.cpp inputs.cpp narrow.cpp node.cpp plan.cpp registry.cpp
  schedule.cpp strings.cpp trainable_model.cpp
  flow/branch.cpp flow/form.cpp flow/loop.cpp flow/region.cpp flow/sequence.cpp flow/steps.cpp
  ops/activation.cpp ops/alike.cpp ops/attention.cpp ops/control_flow.cpp ops/conversion.cpp
  ops/convolution.cpp ops/creation.cpp ops/determinant.cpp ops/dot_product_attention.cpp
  ops/einsum.cpp ops/elementwise.cpp ops/flex_attention.cpp ops/fourier.cpp ops/gguf.cpp
  ops/indexing.cpp ops/loss.cpp ops/matmul.cpp ops/movement.cpp ops/normalization.cpp
  ops/optimizer.cpp ops/optional.cpp ops/packing.cpp ops/patches.cpp ops/pixels.cpp ops/pooling.cpp
  ops/quantization.cpp ops/quantized.cpp ops/quantized_products.cpp ops/random.cpp
  ops/recurrence.cpp ops/recurrent.cpp ops/reduction.cpp ops/resize.cpp ops/sampling.cpp
  ops/sequence.cpp ops/shape.cpp ops/signal.cpp ops/sorting.cpp ops/standard_call.cpp
  ops/stateful.cpp ops/suppression.cpp ops/text.cpp ops/transformer.cpp ops/window.cpp
  ops/microsoft/attention.cpp ops/microsoft/distances.cpp ops/microsoft/fused.cpp
  ops/microsoft/group_query_attention.cpp ops/microsoft/normalization.cpp
  ops/microsoft/packed_attention.cpp ops/microsoft/quantized.cpp
  ops/microsoft/quantized_products.cpp ops/microsoft/recurrent.cpp
  ops/ml/ensemble.cpp ops/ml/features.cpp ops/ml/labels.cpp ops/ml/linear.cpp ops/ml/lookup.cpp
  ops/ml/scores.cpp ops/ml/splits.cpp ops/ml/svm.cpp ops/ml/trees.cpp)
target_link_libraries(ingot_onnx PUBLIC ingot_onnx_reader)

# ingot::Builder, for libingot. It knows every standard operator from the `onnx` wheel's schemas.
add_custom_command(
  OUTPUT "${generated}/onnx_signatures.inc"
  COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_SOURCE_DIR}/builder/generate_signatures.py"
          "${generated}/onnx_signatures.inc"
  DEPENDS builder/generate_signatures.py "${INGOT_ONNX_PACKAGE}/version.py")
add_library(ingot_onnx_builder OBJECT
  builder/attributes.cpp builder/builder.cpp builder/draft.cpp builder/draft_nodes.cpp
  builder/losses.cpp builder/signature.cpp builder/typing.cpp "${generated}/onnx_signatures.inc")
target_link_libraries(ingot_onnx_builder PUBLIC ingot_onnx ingot_onnx_proto)

# What a training session's save_model writes, for libingot.
add_library(ingot_onnx_serving STATIC
  serving/edits.cpp serving/outputs.cpp serving/serving_model.cpp)
target_link_libraries(ingot_onnx_serving PRIVATE ingot_onnx ingot_onnx_proto)
set_target_properties(ingot_onnx_serving PROPERTIES
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

ingot_test(builder SOURCES builder_test.cpp LINK ingot)

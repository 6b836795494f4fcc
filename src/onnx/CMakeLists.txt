find_package(Protobuf REQUIRED)

# The schema is the `onnx` wheel's, moved into a package of ours so that the generated classes
# cannot clash with another copy in the process.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c
          "import importlib.util as u; print(u.find_spec('onnx').submodule_search_locations[0])"
  OUTPUT_VARIABLE onnx_package OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${onnx_package}/onnx-ml.proto")
file(READ "${onnx_package}/onnx-ml.proto" schema)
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

file(GLOB_RECURSE operators CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" ops/*.cpp
     flow/*.cpp)
ingot_library(onnx USES graph SOURCES
  anchors.cpp expander.cpp expr.cpp import.cpp inputs.cpp narrow.cpp node.cpp plan.cpp registry.cpp
  schedule.cpp strings.cpp ${operators})
target_link_libraries(ingot_onnx PUBLIC ingot_onnx_reader)

# ingot::Builder, for libingot. It knows every standard operator from the `onnx` wheel's schemas.
add_custom_command(
  OUTPUT "${generated}/onnx_signatures.inc"
  COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_SOURCE_DIR}/builder/generate_signatures.py"
          "${generated}/onnx_signatures.inc"
  DEPENDS builder/generate_signatures.py "${onnx_package}/version.py")
add_library(ingot_onnx_builder OBJECT
  builder/attributes.cpp builder/builder.cpp builder/draft.cpp builder/draft_nodes.cpp
  builder/losses.cpp builder/signature.cpp builder/typing.cpp "${generated}/onnx_signatures.inc")
target_link_libraries(ingot_onnx_builder PUBLIC ingot_onnx ingot_onnx_proto)

ingot_test(builder SOURCES builder_test.cpp LINK ingot)

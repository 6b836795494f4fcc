find_package(Boost 1.81 REQUIRED CONFIG)
find_package(OpenSSL REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Protobuf REQUIRED)
find_package(simdjson REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
# gRPC's own CMake files insist on its code generators, which a generic service does not need.
pkg_check_modules(GRPC REQUIRED IMPORTED_TARGET grpc++)
pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET prometheus-cpp-core)
pkg_check_modules(RE2 REQUIRED IMPORTED_TARGET re2)

# A library of its own, so that programs that only compile or run a model do not load it.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp) # UNFINISHED: list them
list(PREPEND CMAKE_CXX_COMPILER_LAUNCHER "${PROJECT_SOURCE_DIR}/cmake/compile-once") # UNFINISHED
add_library(ingot_server SHARED ${sources})
target_compile_options(ingot_server PRIVATE -O0) # UNFINISHED: remove
ingot_export_headers(ingot_server server)
target_link_libraries(ingot_server
  PUBLIC ingot
  PRIVATE Boost::headers nlohmann_json::nlohmann_json OpenSSL::SSL PkgConfig::GRPC
          PkgConfig::PROMETHEUS PkgConfig::RE2 protobuf::libprotobuf simdjson::simdjson
          Threads::Threads ZLIB::ZLIB)
target_compile_options(ingot_server PRIVATE -fno-semantic-interposition -fvisibility-inlines-hidden)
target_link_options(ingot_server PRIVATE LINKER:-Bsymbolic-functions # UNFINISHED: --no-undefined
  "LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/engine/exports.map")
target_link_options(ingot_server INTERFACE LINKER:--allow-shlib-undefined) # UNFINISHED: remove
ingot_package(ingot_server)

# Messages are generated for protobuf's lite runtime, which registers nothing in the process. The
# schemas' descriptors are kept as bytes, for a pool of our own and for the tests.
set(generated "${CMAKE_CURRENT_BINARY_DIR}/generated")
file(MAKE_DIRECTORY "${generated}")
file(GLOB schemas CONFIGURE_DEPENDS proto/*.proto) # UNFINISHED: list them
foreach(schema IN LISTS schemas)
  cmake_path(GET schema STEM name)
  set(outputs "${generated}/${name}.pb.cc" "${generated}/${name}.pb.h")
  add_custom_command(
    OUTPUT ${outputs} "${generated}/${name}.descriptors"
    COMMAND protobuf::protoc "--cpp_out=lite:${generated}" "-I${CMAKE_CURRENT_SOURCE_DIR}/proto"
            "--descriptor_set_out=${generated}/${name}.descriptors" --include_imports ${name}.proto
    DEPENDS ${schemas})
  target_sources(ingot_server PRIVATE ${outputs})
endforeach()
add_custom_command(
  OUTPUT "${generated}/model_config.descriptors.inc"
  COMMAND "${Python_EXECUTABLE}" -c
          "import sys; print(*open(sys.argv[1], 'rb').read(), sep=',', file=open(sys.argv[2], 'w'))"
          "${generated}/model_config.descriptors" "${generated}/model_config.descriptors.inc"
  DEPENDS "${generated}/model_config.descriptors"
  VERBATIM)
target_sources(ingot_server PRIVATE "${generated}/model_config.descriptors.inc")
target_include_directories(ingot_server SYSTEM PRIVATE "${generated}")

# UNFINISHED: one program for each file, until all parts link
file(GLOB tests CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}/tests/server" "${PROJECT_SOURCE_DIR}/tests/server/*_test.cpp")
foreach(test IN LISTS tests)
  cmake_path(GET test STEM name)
  add_executable(server_${name} "${PROJECT_SOURCE_DIR}/tests/server/${test}")
  target_link_libraries(server_${name} PRIVATE ingot_server GTest::gmock GTest::gtest_main)
  target_compile_options(server_${name} PRIVATE -O0)
endforeach()

cmake_minimum_required(VERSION 3.25)
project(ingot VERSION 0.1.0 LANGUAGES C CXX)

option(INGOT_BUILD_TESTS "Build the C++ tests" OFF)
option(INGOT_RUNTIME_ONLY "Build only the runtime and ingot-run, as for a device" OFF)
option(INGOT_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

include(cmake/ccache.cmake)
include(cmake/targets.cmake)

if(INGOT_RUNTIME_ONLY)
  add_subdirectory(src/runtime)
  return()
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
if(INGOT_BUILD_TESTS)
  find_package(GTest REQUIRED)
  enable_testing()
endif()

foreach(folder core runtime graph onnx passes codegen compiler engine server cli python)
  add_subdirectory(src/${folder})
endforeach()

install(FILES python/_ingot_launcher.py DESTINATION .)

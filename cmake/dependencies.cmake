# Finds all that the build needs, and names all that is missing in one message.

set(missing_debian "")
set(missing_pypi "")

# Notes a Debian package as missing unless the variable `found` is true.
macro(ingot_require found package)
  if(NOT ${found})
    list(APPEND missing_debian ${package})
  endif()
endmacro()

macro(ingot_require_package package name)
  find_package(${name} ${ARGN} QUIET)
  ingot_require(${name}_FOUND ${package})
endmacro()

macro(ingot_require_module package prefix module)
  if(PkgConfig_FOUND)
    pkg_check_modules(${prefix} QUIET IMPORTED_TARGET ${module})
  endif()
  ingot_require(${prefix}_FOUND ${package})
endmacro()

# Sets `folder` to where a Python package is installed.
macro(ingot_require_python_package name folder)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import importlib.util as u; print(u.find_spec('${name}').submodule_search_locations[0])"
    OUTPUT_VARIABLE ${folder} OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(NOT ${folder})
    list(APPEND missing_pypi ${name})
  endif()
endmacro()

find_package(Threads REQUIRED)
find_file(INGOT_XXHASH_HEADER xxhash.h PATHS /usr/include NO_CMAKE_FIND_ROOT_PATH)
ingot_require(INGOT_XXHASH_HEADER libxxhash-dev)

if(NOT INGOT_RUNTIME_ONLY)
  ingot_require_package(llvm-19-dev LLVM 19.1 CONFIG HINTS /usr/lib/llvm-19)
  find_library(LLD_ELF lldELF HINTS ${LLVM_LIBRARY_DIRS} NO_DEFAULT_PATH)
  find_library(LLD_COMMON lldCommon HINTS ${LLVM_LIBRARY_DIRS} NO_DEFAULT_PATH)
  ingot_require(LLD_ELF liblld-19-dev)
  ingot_require_package(zlib1g-dev ZLIB)
  find_library(ZSTD zstd)
  ingot_require(ZSTD libzstd-dev)

  ingot_require_package(libprotobuf-dev Protobuf)
  find_program(Protobuf_PROTOC_EXECUTABLE protoc)
  ingot_require(Protobuf_PROTOC_EXECUTABLE protobuf-compiler)
  ingot_require_package(libsimdjson-dev simdjson)
  ingot_require_package(nlohmann-json3-dev nlohmann_json)
  ingot_require_package(libcli11-dev CLI11)
  ingot_require_package(libfmt-dev fmt)
  if(fmt_FOUND) # Its own files insist on fmt's.
    find_package(spdlog QUIET)
  endif()
  ingot_require(spdlog_FOUND libspdlog-dev)
  ingot_require_package(libssl-dev OpenSSL)

  cmake_host_system_information(RESULT codename QUERY DISTRIB_VERSION_CODENAME)
  if(codename STREQUAL bookworm) # Its default Boost is 1.74.
    ingot_require_package(libboost1.81-dev Boost 1.81 CONFIG)
  else()
    ingot_require_package(libboost-dev Boost 1.81 CONFIG)
  endif()

  # gRPC's own CMake files insist on its code generators, which a generic service does not need.
  ingot_require_package(pkgconf PkgConfig)
  ingot_require_module(libgrpc++-dev GRPC grpc++)
  ingot_require_module(prometheus-cpp-dev PROMETHEUS prometheus-cpp-core)
  ingot_require_module(libre2-dev RE2 re2)

  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
  ingot_require_python_package(onnx INGOT_ONNX_PACKAGE)
  if(INGOT_PYTHON)
    find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
    ingot_require(Python_Development.Module_FOUND python3-dev)
    ingot_require_python_package(nanobind INGOT_NANOBIND_PACKAGE)
    ingot_require_python_package(numpy INGOT_NUMPY_PACKAGE)
  endif()
endif()

set(cures "")
if(missing_debian)
  list(JOIN missing_debian " " names)
  string(APPEND cures "\n  sudo apt-get install ${names}")
endif()
if(missing_pypi)
  list(JOIN missing_pypi " " names)
  string(APPEND cures "\n  ${Python_EXECUTABLE} -m pip install ${names}")
endif()
if(cures)
  message(FATAL_ERROR "Ingot's build needs packages that are missing. On Debian or Ubuntu:${cures}\n")
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(nanobind CONFIG REQUIRED HINTS "${INGOT_NANOBIND_PACKAGE}/cmake")

# nanobind's own sources, which are built here too, shadow names.
add_compile_options(-Wno-shadow)

# The modules share one domain, and so their classes and the translation of errors.
function(ingot_python_module name)
  nanobind_add_module(${name} NOMINSIZE NB_DOMAIN ingot NB_SUPPRESS_WARNINGS ${ARGN})
  ingot_export_headers(${name} python)
  target_link_libraries(${name} PRIVATE ingot Python::NumPy)
  set_target_properties(${name} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY "${INGOT_PACKAGE_DIR}"
    BUILD_WITH_INSTALL_RPATH ON
    INSTALL_RPATH "$ORIGIN/lib")
  if(SKBUILD)
    install(TARGETS ${name} LIBRARY DESTINATION .)
  endif()
  add_dependencies(binaries ${name})
endfunction()

ingot_python_module(_native
  arrays.cpp builder.cpp compile.cpp dlpack.cpp dlpack_export.cpp errors.cpp executable.cpp log.cpp
  module.cpp session.cpp result_memory.cpp step_io.cpp tensor.cpp)

# Apart from _native, so that `import ingot` does not load the server and gRPC.
ingot_python_module(_native_server
  arrays.cpp dlpack.cpp result_memory.cpp server/calls.cpp server/control.cpp server/module.cpp)
target_link_libraries(_native_server PRIVATE ingot_embedded)

# Python callables as a backend.
target_sources(_native_server PRIVATE server/execution.cpp server/functions.cpp
  server/interpreter.cpp server/results.cpp server/values.cpp)

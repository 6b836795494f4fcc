find_package(Python REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# nanobind's own sources, which are built here too, shadow names.
add_compile_options(-Wno-shadow)
nanobind_add_module(_native NOMINSIZE NB_DOMAIN ingot NB_SUPPRESS_WARNINGS
  arrays.cpp builder.cpp compile.cpp errors.cpp executable.cpp log.cpp module.cpp)
ingot_export_headers(_native python)
target_sources(_native PRIVATE session.cpp step_io.cpp)
target_link_libraries(_native PRIVATE ingot Python::NumPy)
set_target_properties(_native PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY "${INGOT_PACKAGE_DIR}"
  BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH "$ORIGIN/lib")
install(TARGETS _native LIBRARY DESTINATION ingot)
add_dependencies(binaries _native)

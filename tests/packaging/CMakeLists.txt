# The tests build outside/ against each package. This gives its sources our warnings and linters.
add_library(outside_project OBJECT outside/compile.cpp outside/run.c outside/serve.cpp)
target_include_directories(outside_project PRIVATE "${PROJECT_SOURCE_DIR}/include")
target_compile_options(outside_project PRIVATE -O0)

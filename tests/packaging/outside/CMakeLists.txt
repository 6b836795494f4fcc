# A user's project, which knows of Ingot only what find_package tells it.
cmake_minimum_required(VERSION 3.16)
project(outside LANGUAGES C)

find_package(ingot 0.1 REQUIRED)

add_executable(run run.c)
target_link_libraries(run PRIVATE ingot::runtime)

if(NOT RUNTIME_ONLY)
  enable_language(CXX)
  add_executable(compile compile.cpp)
  target_link_libraries(compile PRIVATE ingot::ingot)
  add_executable(serve serve.cpp)
  target_link_libraries(serve PRIVATE ingot::server)
endif()

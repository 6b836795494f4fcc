# ingot_fuzzer(<name> [SOURCES <file>...] LINK <target>...) makes the program fuzz-<name> from
# <name>/target.cpp. With INGOT_FUZZ that is libFuzzer. Otherwise it is a test, which replays
# <name>/cases/.
function(ingot_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
  add_executable(fuzz-${name} ${name}/target.cpp ${arg_SOURCES})
  target_link_libraries(fuzz-${name} PRIVATE ${arg_LINK})
  set_target_properties(fuzz-${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
  if(INGOT_FUZZ)
    target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
  else()
    target_link_libraries(fuzz-${name} PRIVATE fuzz_replay)
    target_compile_options(fuzz-${name} PRIVATE -O0)
    add_test(NAME fuzz-${name} COMMAND fuzz-${name} "${CMAKE_CURRENT_SOURCE_DIR}/${name}/cases")
  endif()
endfunction()

add_library(fuzz_replay STATIC replay.cpp)
target_compile_options(fuzz_replay PRIVATE -O0)

add_subdirectory(model)
add_subdirectory(server)

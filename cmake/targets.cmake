# How each folder of src/ becomes a target.

add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -Wno-sign-compare
                    $<$<BOOL:${INGOT_WERROR}>:-Werror>)
# g++ 12 reports overlaps that cannot happen in std::string's operator+ (GCC bug 105329).
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)

if(INGOT_FUZZ)
  add_compile_options(-O1 -g1 -UNDEBUG -D_GLIBCXX_ASSERTIONS
                      -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

set(INGOT_PACKAGE_DIR "${PROJECT_BINARY_DIR}/ingot" CACHE PATH
    "The Python package that binaries are built into")

# Makes `#include "<folder>/..."` work for `target` and for what links to it, and for nothing else:
# a folder that includes one it does not use fails to compile.
function(ingot_export_headers target folder)
  set(root "${PROJECT_BINARY_DIR}/headers/${folder}")
  file(MAKE_DIRECTORY "${root}")
  file(RELATIVE_PATH source "${root}" "${PROJECT_SOURCE_DIR}/src/${folder}")
  file(CREATE_LINK "${source}" "${root}/${folder}" SYMBOLIC)
  target_include_directories(${target} PUBLIC
    "$<BUILD_INTERFACE:${root}>" "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
endfunction()

# ingot_library(<folder> SOURCES <file>... [USES <folder>...]) makes the archive ingot_<folder>.
function(ingot_library folder)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES")
  add_library(ingot_${folder} STATIC ${arg_SOURCES})
  ingot_export_headers(ingot_${folder} ${folder})
  list(TRANSFORM arg_USES PREPEND ingot_)
  target_link_libraries(ingot_${folder} PUBLIC ${arg_USES})
endfunction()

# All that the package holds, without the tests.
add_custom_target(binaries)

# Puts a program in the package's bin/, or a shared library in its lib/. They find each other by
# relative path, in a development build and in a wheel alike. With `AS <name>`, projects that use
# find_package(ingot) know the library as ingot::<name>.
function(ingot_package target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "AS" "")
  set_target_properties(${target} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY "${INGOT_PACKAGE_DIR}/bin"
    LIBRARY_OUTPUT_DIRECTORY "${INGOT_PACKAGE_DIR}/lib"
    BUILD_WITH_INSTALL_RPATH ON
    INSTALL_RPATH "$ORIGIN/../lib")
  if(arg_AS)
    set_target_properties(${target} PROPERTIES EXPORT_NAME ${arg_AS})
    install(TARGETS ${target} EXPORT ingot LIBRARY DESTINATION lib INCLUDES DESTINATION include)
  else()
    install(TARGETS ${target} RUNTIME DESTINATION bin)
  endif()
  add_dependencies(binaries ${target})
endfunction()

# ingot_test(<folder> SOURCES <file in tests/<folder>/>... LINK <target>...)
function(ingot_test folder)
  if(NOT INGOT_BUILD_TESTS)
    return()
  endif()
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
  list(TRANSFORM arg_SOURCES PREPEND "${PROJECT_SOURCE_DIR}/tests/${folder}/")
  add_executable(${folder}_test ${arg_SOURCES})
  target_link_libraries(${folder}_test PRIVATE ${arg_LINK} GTest::gmock GTest::gtest_main)
  # Tests gain nothing from the optimiser, which would triple their build time.
  target_compile_options(${folder}_test PRIVATE -O0)
  add_test(NAME ${folder} COMMAND ${folder}_test)
endfunction()

# Builds these targets with INGOT_SANITIZE, if it is set. Unoptimised, they take half the time.
function(ingot_sanitize)
  if(NOT INGOT_SANITIZE)
    return()
  endif()
  foreach(target IN LISTS ARGN)
    target_compile_options(${target} PRIVATE
      -O0 -g1 -fsanitize=${INGOT_SANITIZE} -fno-sanitize-recover=all)
    target_link_options(${target} PRIVATE -fsanitize=${INGOT_SANITIZE})
  endforeach()
endfunction()

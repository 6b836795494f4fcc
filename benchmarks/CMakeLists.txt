add_executable(bare-server EXCLUDE_FROM_ALL bare_server.cpp)
target_link_libraries(bare-server PRIVATE Boost::headers)

add_library(hide-avx512 MODULE EXCLUDE_FROM_ALL hide_avx512.cpp)
set_target_properties(hide-avx512 PROPERTIES CXX_VISIBILITY_PRESET default)

# The linters need these built too: a new program goes here.
add_custom_target(benchmark-tools DEPENDS bare-server hide-avx512)

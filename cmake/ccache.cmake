# Compiles through ccache where it is installed. Paths inside the checkout are made relative, so
# that another clone, or another build folder at the same depth, finds the same entries.
find_program(INGOT_CCACHE ccache)
if(INGOT_CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" "${INGOT_CCACHE}")
  set(CMAKE_C_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()

# The runtime for x86-64 Linux, with Debian's g++ there or its g++-x86-64-linux-gnu elsewhere.
set(CMAKE_SYSTEM_PROCESSOR x86_64)
set(INGOT_TRIPLET x86_64-linux-gnu)
include("${CMAKE_CURRENT_LIST_DIR}/gnu.cmake")

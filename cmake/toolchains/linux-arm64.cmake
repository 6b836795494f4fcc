# The runtime for ARM64 Linux, with Debian's g++-aarch64-linux-gnu.
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(INGOT_TRIPLET aarch64-linux-gnu)
include("${CMAKE_CURRENT_LIST_DIR}/gnu.cmake")

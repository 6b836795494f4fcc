# The runtime for ARMv7 Linux with the soft-float ABI, with Debian's g++-arm-linux-gnueabi.
set(CMAKE_SYSTEM_PROCESSOR armv7l)
set(INGOT_TRIPLET arm-linux-gnueabi)
# That compiler's default is ARMv5, which has no atomic instructions.
set(CMAKE_CXX_FLAGS_INIT "-march=armv7-a+fp -mfloat-abi=softfp")
include("${CMAKE_CURRENT_LIST_DIR}/gnu.cmake")

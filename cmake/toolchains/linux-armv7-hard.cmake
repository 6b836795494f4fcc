# The runtime for ARMv7 Linux with the hard-float ABI, with Debian's g++-arm-linux-gnueabihf.
set(CMAKE_SYSTEM_PROCESSOR armv7l)
set(INGOT_TRIPLET arm-linux-gnueabihf)
# No NEON, so that the runtime can refuse a model on a processor that lacks it.
set(CMAKE_CXX_FLAGS_INIT "-march=armv7-a+fp -mfloat-abi=hard")
include("${CMAKE_CURRENT_LIST_DIR}/gnu.cmake")

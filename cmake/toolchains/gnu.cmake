# What the toolchain files beside this one share.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_C_COMPILER ${INGOT_TRIPLET}-gcc)
set(CMAKE_CXX_COMPILER ${INGOT_TRIPLET}-g++)

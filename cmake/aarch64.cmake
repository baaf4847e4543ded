# Cross-compiles for 64-bit Arm on Debian, against its packages for arm64.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64)
set(TBB_DIR /usr/lib/aarch64-linux-gnu/cmake/TBB CACHE PATH "")

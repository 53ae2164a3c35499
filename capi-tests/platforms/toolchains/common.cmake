# Debian's LLVM compiles and links for every platform. STAND_INS holds what scripts/test-platforms has gathered in
# place of the platforms' own kits.
set(CMAKE_C_COMPILER clang-19)
set(CMAKE_FIND_ROOT_PATH $ENV{STAND_INS})
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)

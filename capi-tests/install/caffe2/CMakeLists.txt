# Takes the steps by which a standalone Caffe2's build finds NNPACK, and the two libraries that come with it.
cmake_minimum_required(VERSION 3.19)
project(Caffe2 CXX C)
include(../client.cmake)

if(NOT TARGET nnpack)
  add_subdirectory("${NNPACK_SOURCE_DIR}" confu-deps/NNPACK)
  set_property(TARGET nnpack pthreadpool cpuinfo PROPERTY POSITION_INDEPENDENT_CODE ON)
endif()
include_directories($<TARGET_PROPERTY:nnpack,INCLUDE_DIRECTORIES> $<TARGET_PROPERTY:pthreadpool,INCLUDE_DIRECTORIES>)
add_client("$<TARGET_FILE:nnpack>;$<TARGET_FILE:cpuinfo>;pthreadpool")
add_dependencies(client cpuinfo)

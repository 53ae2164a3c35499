# Makes a build of PyTorch or Caffe2 use the installed libnnpack instead of its bundled NNPACK.
# Pass -DCMAKE_PROJECT_Torch_INCLUDE=<this file>, or for a standalone Caffe2 -DCMAKE_PROJECT_Caffe2_INCLUDE.

if(TARGET nnpack)
  return()
endif()

function(nnpack_define_target)
  # When installed, this file is in <libdir>/cmake/nnpack/pytorch.
  get_filename_component(beside "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../../../pkgconfig" ABSOLUTE)
  set(search_path "$ENV{PKG_CONFIG_PATH}")
  set(ENV{PKG_CONFIG_PATH} "${beside}:${search_path}")
  find_package(PkgConfig REQUIRED)
  # The core package brings no thread pool: PyTorch has its own.
  pkg_check_modules(NNPACK_CORE REQUIRED nnpack-core)
  set(ENV{PKG_CONFIG_PATH} "${search_path}")

  # PyTorch sets properties on this target from another folder, which an alias or a local target forbids.
  add_library(nnpack UNKNOWN IMPORTED GLOBAL)
  set_target_properties(nnpack PROPERTIES
    IMPORTED_LOCATION "${NNPACK_CORE_LINK_LIBRARIES}"
    INCLUDE_DIRECTORIES "${NNPACK_CORE_INCLUDE_DIRS}"
    INTERFACE_INCLUDE_DIRECTORIES "${NNPACK_CORE_INCLUDE_DIRS}")
endfunction()

# A standalone Caffe2 expects NNPACK's build to have added this library from Caffe2's own sources.
function(nnpack_add_for_caffe2 name)
  string(TOUPPER ${name} prefix)
  if(TARGET ${name})
    return()
  endif()
  set(${prefix}_SOURCE_DIR "${CMAKE_SOURCE_DIR}/third_party/${name}" CACHE STRING "${name} source directory")
  set(${prefix}_LIBRARY_TYPE static CACHE STRING "")
  foreach(extra TOOLS TESTS UNIT_TESTS MOCK_TESTS BENCHMARKS)
    set(${prefix}_BUILD_${extra} OFF CACHE BOOL "")
  endforeach()
  set(FXDIV_SOURCE_DIR "${CMAKE_SOURCE_DIR}/third_party/FXdiv" CACHE STRING "FXdiv source directory")
  add_subdirectory("${${prefix}_SOURCE_DIR}" "${CMAKE_BINARY_DIR}/confu-deps/${name}")
  set_property(TARGET ${name} PROPERTY POSITION_INDEPENDENT_CODE ON)
endfunction()

function(nnpack_refuse_internal_pool)
  if(USE_INTERNAL_PTHREADPOOL_IMPL OR CMAKE_CXX_FLAGS MATCHES "USE_INTERNAL_PTHREADPOOL_IMPL")
    message(FATAL_ERROR "libnnpack cannot work with USE_INTERNAL_PTHREADPOOL_IMPL: "
                        "that build renames the pool's functions, so its handles would reach another pool")
  endif()
endfunction()

nnpack_define_target()
if(CMAKE_PROJECT_NAME STREQUAL "Caffe2")
  nnpack_add_for_caffe2(pthreadpool)
  nnpack_add_for_caffe2(cpuinfo)
endif()
# PyTorch may decide on that option after this point.
cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL nnpack_refuse_internal_pool)

# Makes a build of PyTorch or Caffe2 use the installed libnnpack instead of its bundled NNPACK.
# Pass -DCMAKE_PROJECT_Torch_INCLUDE=<this file>.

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
    INTERFACE_INCLUDE_DIRECTORIES "${NNPACK_CORE_INCLUDE_DIRS}")
endfunction()

function(nnpack_refuse_internal_pool)
  if(USE_INTERNAL_PTHREADPOOL_IMPL OR CMAKE_CXX_FLAGS MATCHES "USE_INTERNAL_PTHREADPOOL_IMPL")
    message(FATAL_ERROR "libnnpack cannot work with USE_INTERNAL_PTHREADPOOL_IMPL: "
                        "that build renames the pool's functions, so its handles would reach another pool")
  endif()
endfunction()

nnpack_define_target()
# PyTorch may decide on that option after this point.
cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL nnpack_refuse_internal_pool)

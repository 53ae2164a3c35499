# Finds the thread pool that goes with libnnpack. Both the build and the installed package use this.

# libnnpack only looks these up, and that pulls nothing out of a static library.
if(APPLE)
  set(NNPACK_POOL_LINK_OPTION "-Wl,-u,_pthreadpool_get_threads_count,-u,_pthreadpool_parallelize_1d")
elseif(NOT WIN32)
  set(NNPACK_POOL_LINK_OPTION "-Wl,-u,pthreadpool_get_threads_count,-u,pthreadpool_parallelize_1d")
  # Nor does it count as a need under --as-needed, so the pool goes between these two.
  set(NNPACK_BEFORE_POOL "-Wl,--push-state,--no-as-needed")
  set(NNPACK_AFTER_POOL "-Wl,--pop-state")
endif()

# Defines the target `pthreadpool`, unless it exists or there is no such library. The arguments are a
# library folder and an include folder to try first.
function(nnpack_find_pool)
  if(TARGET pthreadpool)
    return()
  endif()
  find_library(NNPACK_PTHREADPOOL_LIBRARY pthreadpool HINTS ${ARGN})
  find_path(NNPACK_PTHREADPOOL_INCLUDE_DIR pthreadpool.h HINTS ${ARGN})
  if(NNPACK_PTHREADPOOL_LIBRARY AND NNPACK_PTHREADPOOL_INCLUDE_DIR)
    add_library(pthreadpool UNKNOWN IMPORTED GLOBAL)
    set_target_properties(pthreadpool PROPERTIES
      IMPORTED_LOCATION "${NNPACK_PTHREADPOOL_LIBRARY}"
      INTERFACE_INCLUDE_DIRECTORIES "${NNPACK_PTHREADPOOL_INCLUDE_DIR}")
    if(WIN32)
      # For the companion's static library.
      set_property(TARGET pthreadpool PROPERTY INTERFACE_LINK_LIBRARIES ntdll userenv ws2_32)
    endif()
  endif()
endfunction()

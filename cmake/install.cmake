# Install rules and packages. Installed files find one another by relative paths, so the tree can move.

include(CMakePackageConfigHelpers)
set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/nnpack")

install(TARGETS nnpack EXPORT nnpack-targets INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
foreach(target IN ITEMS nnpack-nnpack-twin nnpack-pthreadpool-twin)
  if(TARGET ${target})
    install(TARGETS ${target})
  endif()
endforeach()
if(pool STREQUAL "companion")
  install(TARGETS pthreadpool)
endif()
install(FILES ${headers} TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)

install(EXPORT nnpack-targets NAMESPACE nnpack:: DESTINATION "${package_dir}")
configure_package_config_file(cmake/nnpack-config.cmake.in nnpack-config.cmake INSTALL_DESTINATION "${package_dir}"
                              PATH_VARS CMAKE_INSTALL_LIBDIR CMAKE_INSTALL_INCLUDEDIR)
# No release breaks a program written against an earlier one.
write_basic_package_version_file(nnpack-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/nnpack-config.cmake" "${PROJECT_BINARY_DIR}/nnpack-config-version.cmake"
              cmake/nnpack-pool.cmake
        DESTINATION "${package_dir}")
install(DIRECTORY cmake/pytorch DESTINATION "${package_dir}")

file(RELATIVE_PATH pc_to_prefix "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_PREFIX}")
file(RELATIVE_PATH pc_to_includedir "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
list(TRANSFORM system_libraries REPLACE "^([a-z].*)" "-l\\1" OUTPUT_VARIABLE pc_system_libs)
list(JOIN pc_system_libs " " pc_system_libs)
set(pc_name nnpack-core)
configure_file(cmake/nnpack.pc.in nnpack-core.pc @ONLY)
set(pc_name nnpack)
if(pool MATCHES "system|companion")
  set(pc_pool_libs "${NNPACK_POOL_LINK_OPTION} ${NNPACK_BEFORE_POOL} -lpthreadpool ${NNPACK_AFTER_POOL}")
endif()
if(pool STREQUAL "system" AND platform STREQUAL "elf")
  # A system's pool may come with no archive, as Debian's does. A fully static program then gets the companion,
  # from a folder that -Wl puts after the system's own in the search.
  add_library(nnpack-static-pool STATIC "${pthreadpool_source}")
  add_dependencies(nnpack-static-pool nnpack-pthreadpool-object)
  set_target_properties(nnpack-static-pool PROPERTIES OUTPUT_NAME pthreadpool LINKER_LANGUAGE C
                        ARCHIVE_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/static-pool")
  install(TARGETS nnpack-static-pool DESTINATION "${CMAKE_INSTALL_LIBDIR}/nnpack")
  set(pc_static_pool_libs "-Wl,-L\${libdir}/nnpack")
endif()
if(pool STREQUAL "system" AND NNPACK_PTHREADPOOL_LIBRARY)
  get_filename_component(pool_dir "${NNPACK_PTHREADPOOL_LIBRARY}" DIRECTORY)
  if(NOT pool_dir IN_LIST CMAKE_C_IMPLICIT_LINK_DIRECTORIES)
    set(pc_pool_libs "-L${pool_dir} ${pc_pool_libs}")
    set(pc_pool_cflags "-I${NNPACK_PTHREADPOOL_INCLUDE_DIR}")
  endif()
endif()
configure_file(cmake/nnpack.pc.in nnpack.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/nnpack.pc" "${PROJECT_BINARY_DIR}/nnpack-core.pc"
        DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")

if(is_top_level)
  set(CPACK_GENERATOR TGZ)
  if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
    list(APPEND CPACK_GENERATOR DEB)
  endif()
  set(CPACK_PACKAGE_CONTACT "The nnpack contributors")
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION libs)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  if(pool STREQUAL "system")
    set(CPACK_DEBIAN_PACKAGE_DEPENDS libpthreadpool-dev)
  else()
    set(CPACK_DEBIAN_PACKAGE_CONFLICTS libpthreadpool-dev)
  endif()
  include(CPack)
endif()

# Turns Rust packages into ordinary CMake libraries.

find_program(NNPACK_CARGO cargo HINTS "$ENV{HOME}/.cargo/bin" REQUIRED)

# lld learns the target from its first object file, and does not look into an archive for one.
file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/empty.c" CONTENT "typedef int nothing;\n")
add_library(nnpack-empty OBJECT "${PROJECT_BINARY_DIR}/empty.c")
set_target_properties(nnpack-empty PROPERTIES INTERPROCEDURAL_OPTIMIZATION OFF COMPILE_OPTIONS -fno-lto)

# Builds PACKAGE into one object file, NAME.o, whose only global symbols are the functions of HEADER.
# That keeps its Rust runtime from clashing with another, and drops what is not used.
function(nnpack_rust_object name)
  cmake_parse_arguments(arg "" "PACKAGE;HEADER;PREFIX" "" ${ARGN})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${arg_HEADER}")
  file(READ "${PROJECT_SOURCE_DIR}/${arg_HEADER}" header)
  string(REGEX MATCHALL "${arg_PREFIX}[a-z0-9_]+\\(" functions "${header}")
  list(TRANSFORM functions REPLACE "(.+)\\(" "--undefined=\\1")

  set(archive "${NNPACK_CARGO_TARGET_DIR}/${NNPACK_CARGO_TARGET}/release/lib${name}.a")
  set(object "${PROJECT_BINARY_DIR}/${name}.o")
  if(NNPACK_CARGO_TARGET)
    set(target_option --target "${NNPACK_CARGO_TARGET}")
  endif()
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/src/*.rs" "${PROJECT_SOURCE_DIR}/pthreadpool/src/*.rs")
  # Cargo builds only the archive, so it needs no linker for the target. Section groups are dissolved, or the
  # final link could drop one whose symbol is now local in favour of another Rust library's.
  add_custom_command(
    OUTPUT "${object}"
    COMMAND "${NNPACK_CARGO}" rustc --crate-type staticlib --release --locked --lib --package ${arg_PACKAGE} ${target_option}
            --target-dir "${NNPACK_CARGO_TARGET_DIR}"
    COMMAND "${CMAKE_LINKER}" -r --gc-sections ${functions} $<TARGET_OBJECTS:nnpack-empty> "${archive}" -o "${object}.whole"
    COMMAND "${CMAKE_OBJCOPY}" --wildcard "--keep-global-symbol=${arg_PREFIX}*" --strip-unneeded
            --remove-section=.group --remove-section=.llvmbc --remove-section=.llvmcmd "${object}.whole" "${object}"
    DEPENDS nnpack-empty ${sources} "${arg_HEADER}" Cargo.toml Cargo.lock build.rs
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    COMMENT "Building the Rust package ${arg_PACKAGE}"
    VERBATIM USES_TERMINAL)
  add_custom_target(nnpack-${name}-object DEPENDS "${object}")
  get_filename_component(include_dir "${PROJECT_SOURCE_DIR}/${arg_HEADER}" DIRECTORY)
  set(${name}_include_dir "${include_dir}" PARENT_SCOPE)
endfunction()

# Defines NAME as a library of the chosen type, and, for installing, nnpack-NAME-twin of the other type.
function(nnpack_library name)
  cmake_parse_arguments(arg "" "SOVERSION" "OBJECTS" ${ARGN})
  add_library(${name} ${type})
  set(targets ${name})
  if(NNPACK_INSTALL)
    add_library(nnpack-${name}-twin ${other_type})
    list(APPEND targets nnpack-${name}-twin)
  endif()
  foreach(target IN LISTS targets)
    set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} LINKER_LANGUAGE C)
    if(DEFINED arg_SOVERSION)
      set_target_properties(${target} PROPERTIES SOVERSION ${arg_SOVERSION})
    endif()
    target_link_libraries(${target} PRIVATE -pthread ${CMAKE_DL_LIBS} m)
    foreach(object IN LISTS arg_OBJECTS)
      target_sources(${target} PRIVATE "${PROJECT_BINARY_DIR}/${object}.o")
      target_include_directories(${target} INTERFACE "$<BUILD_INTERFACE:${${object}_include_dir}>")
      add_dependencies(${target} nnpack-${object}-object)
    endforeach()
  endforeach()
endfunction()

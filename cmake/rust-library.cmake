# Turns Rust packages into ordinary CMake libraries. One command drives cargo, so the build fetches no CMake module.

find_program(NNPACK_CARGO cargo HINTS "$ENV{HOME}/.cargo/bin" REQUIRED NO_CMAKE_FIND_ROOT_PATH)

# lld learns the target from its first object file, and does not look into an archive for one.
file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/empty.c" CONTENT "typedef int nothing;\n")
if(platform STREQUAL "elf")
  add_library(nnpack-empty OBJECT "${PROJECT_BINARY_DIR}/empty.c")
  set_target_properties(nnpack-empty PROPERTIES INTERPROCEDURAL_OPTIMIZATION OFF COMPILE_OPTIONS -fno-lto)
endif()

# Builds PACKAGE, whose interface is the functions of HEADER, and sets NAME_source for a library to be made of.
#
# On ELF that is one object file with no other global symbols, which keeps its Rust runtime from clashing with another.
# Elsewhere it is an empty C file that changes whenever NAME_archive does.
function(nnpack_rust_package name)
  cmake_parse_arguments(arg "" "PACKAGE;HEADER;PREFIX" "" ${ARGN})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${arg_HEADER}")
  file(READ "${PROJECT_SOURCE_DIR}/${arg_HEADER}" header)
  string(REGEX MATCHALL "${arg_PREFIX}[a-z0-9_]+\\(" functions "${header}")
  list(TRANSFORM functions REPLACE "\\(" "")
  list(REMOVE_DUPLICATES functions)
  if(arg_PACKAGE STREQUAL "nnpack" AND NOT NNPACK_ONNX)
    set(features --no-default-features --features capi)
    list(FILTER functions EXCLUDE REGEX "^nnp_(model|plan)_")
  endif()

  set(archive "${NNPACK_CARGO_TARGET_DIR}/${rust_target}/release/lib${name}.a")
  if(rust_target MATCHES "msvc$")
    set(archive "${NNPACK_CARGO_TARGET_DIR}/${rust_target}/release/${name}.lib")
  endif()
  set(build build)
  if(rust_target)
    # Only the archive, so that cargo needs no linker for the target.
    set(build rustc --crate-type staticlib --target "${rust_target}")
    set(compiler_options -- ${rust_flags})
  endif()
  if(platform STREQUAL "elf")
    set(source "${PROJECT_BINARY_DIR}/${name}.o")
    list(TRANSFORM functions PREPEND "--undefined=" OUTPUT_VARIABLE roots)
    # Section groups are dissolved, or the final link could drop one whose symbol is now local in favour of another
    # Rust library's.
    set(finish
      COMMAND "${CMAKE_LINKER}" -r --gc-sections ${roots} $<TARGET_OBJECTS:nnpack-empty> "${archive}" -o "${source}.whole"
      COMMAND "${CMAKE_OBJCOPY}" --wildcard "--keep-global-symbol=${arg_PREFIX}*" --strip-unneeded
              --remove-section=.group --remove-section=.llvmbc --remove-section=.llvmcmd "${source}.whole" "${source}"
      DEPENDS nnpack-empty)
  else()
    set(source "${PROJECT_BINARY_DIR}/${name}.c")
    set(finish COMMAND "${CMAKE_COMMAND}" -E touch "${source}" BYPRODUCTS "${archive}")
  endif()
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/src/*.rs"
       "${PROJECT_SOURCE_DIR}/pthreadpool/src/*.rs" "${PROJECT_SOURCE_DIR}/float-mode/src/*.rs")
  add_custom_command(
    OUTPUT "${source}"
    COMMAND "${NNPACK_CARGO}" ${build} --release --locked --lib --package ${arg_PACKAGE} ${features}
            --target-dir "${NNPACK_CARGO_TARGET_DIR}" ${compiler_options}
    ${finish}
    DEPENDS ${sources} "${arg_HEADER}" Cargo.toml Cargo.lock build.rs
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    COMMENT "Building the Rust package ${arg_PACKAGE}"
    VERBATIM USES_TERMINAL)
  add_custom_target(nnpack-${name}-object DEPENDS "${source}")
  get_filename_component(include_dir "${PROJECT_SOURCE_DIR}/${arg_HEADER}" DIRECTORY)
  foreach(result IN ITEMS include_dir source archive functions)
    set(${name}_${result} "${${result}}" PARENT_SCOPE)
  endforeach()
endfunction()

# Where there is no partial link, a static library is cargo's archive, and a shared one takes what it exports from it.
function(nnpack_use_archive target package)
  get_target_property(kind ${target} TYPE)
  set(exports "${PROJECT_BINARY_DIR}/${package}.def")
  set(functions ${${package}_functions})
  if(kind STREQUAL "STATIC_LIBRARY")
    add_custom_command(TARGET ${target} POST_BUILD VERBATIM
                       COMMAND "${CMAKE_COMMAND}" -E copy "${${package}_archive}" $<TARGET_FILE:${target}>)
    if(MSVC AND has_twins)
      # The import library has the plain name.
      set_target_properties(${target} PROPERTIES OUTPUT_NAME ${package}_static)
    endif()
    return()
  elseif(platform STREQUAL "apple")
    list(TRANSFORM functions PREPEND _)
    target_link_options(${target} PRIVATE "LINKER:-exported_symbols_list,${exports}" LINKER:-dead_strip)
  else()
    list(PREPEND functions EXPORTS)
    target_sources(${target} PRIVATE "${exports}")
  endif()
  list(JOIN functions "\n" lines)
  file(CONFIGURE OUTPUT "${exports}" CONTENT "${lines}\n")
  target_link_libraries(${target} PRIVATE "${${package}_archive}")
endfunction()

# Defines NAME as a library of the chosen type, and, for installing, nnpack-NAME-twin of the other type.
function(nnpack_library name)
  cmake_parse_arguments(arg "" "SOVERSION" "PACKAGES" ${ARGN})
  add_library(${name} ${type})
  set(targets ${name})
  if(has_twins)
    add_library(nnpack-${name}-twin ${other_type})
    list(APPEND targets nnpack-${name}-twin)
  endif()
  foreach(target IN LISTS targets)
    set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} LINKER_LANGUAGE C)
    if(DEFINED arg_SOVERSION)
      set_target_properties(${target} PROPERTIES SOVERSION ${arg_SOVERSION})
    endif()
    foreach(package IN LISTS arg_PACKAGES)
      target_sources(${target} PRIVATE "${${package}_source}")
      target_include_directories(${target} INTERFACE "$<BUILD_INTERFACE:${${package}_include_dir}>")
      add_dependencies(${target} nnpack-${package}-object)
      if(NOT platform STREQUAL "elf")
        nnpack_use_archive(${target} ${package})
      endif()
    endforeach()
    target_link_libraries(${target} PRIVATE ${system_libraries})
  endforeach()
endfunction()

# Turns a folder of sources into a static library.

set(SUPPLE_STANDARD_HEADERS
    <algorithm> <array> <cmath> <cstdint> <cstring> <filesystem> <functional> <map> <memory>
    <numeric> <optional> <ranges> <set> <span> <sstream> <string> <unordered_map> <unordered_set>
    <variant> <vector>)

# Defines `target` as the owner of a precompiled header, for other targets to reuse.
function(supple_precompiled_header target)
  file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/empty.cc" CONTENT "")
  add_library(${target} OBJECT "${PROJECT_BINARY_DIR}/empty.cc")
  target_precompile_headers(${target} PRIVATE ${ARGN})
endfunction()

supple_precompiled_header(standard_headers ${SUPPLE_STANDARD_HEADERS})

add_library(supple_headers INTERFACE)
target_include_directories(supple_headers INTERFACE
                           "${PROJECT_SOURCE_DIR}/include" "${PROJECT_SOURCE_DIR}")

# A failed CHECK throws dmlc::Error, which the driver reports as an InternalError.
add_library(supple_compiler_headers INTERFACE)
target_include_directories(supple_compiler_headers INTERFACE "${PROJECT_SOURCE_DIR}/src")
target_compile_definitions(supple_compiler_headers INTERFACE
                           DMLC_LOG_FATAL_THROW=1 DMLC_LOG_STACK_TRACE=0 DMLC_LOG_NODATE=1)

# Defines supple_NAME from the sources under `folder`. The other arguments are what it links.
function(supple_layer name folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/${folder}/*.cc")
  add_library(supple_${name} STATIC ${sources})
  target_link_libraries(supple_${name} PUBLIC supple_headers ${ARGN})
  target_precompile_headers(supple_${name} REUSE_FROM standard_headers)
endfunction()

function(supple_compiler_layer name)
  supple_layer(${name} src/${name} supple_compiler_headers ${ARGN})
endfunction()

# Makes the `TARGETS` reuse the precompiled header `owner`, of the standard headers and `HEADERS`.
# `USES` has their include paths and definitions.
function(supple_share_headers owner)
  cmake_parse_arguments(PARSE_ARGV 1 given "" "" "HEADERS;USES;TARGETS")
  supple_precompiled_header(${owner} ${SUPPLE_STANDARD_HEADERS} ${given_HEADERS})
  target_link_libraries(${owner} PRIVATE supple_headers supple_compiler_headers ${given_USES})
  # ccache may give back a header that was compiled from older copies of the same files.
  target_compile_options(${owner} PRIVATE
                         "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
  set_property(TARGET ${given_TARGETS} PROPERTY PRECOMPILE_HEADERS_REUSE_FROM ${owner})
endfunction()

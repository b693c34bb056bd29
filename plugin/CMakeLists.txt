# The plugin for ONNX Runtime, and the library that stands in for ONNX Runtime's own. They are built
# only if its headers are found.

set(roots $ENV{ONNXRUNTIME_ROOT} "${PROJECT_SOURCE_DIR}/build-onnxruntime")
find_path(SUPPLE_ONNXRUNTIME_HEADERS onnxruntime_ep_c_api.h HINTS ${roots}
          PATH_SUFFIXES include include/onnxruntime include/onnxruntime/core/session onnxruntime
          DOC "The folder with the C and C++ headers of ONNX Runtime 1.24 or later")
add_custom_target(supple_plugin)
if(NOT SUPPLE_ONNXRUNTIME_HEADERS)
  message(NOTICE "Without ONNX Runtime's headers, the plugin is not built; see docs/plugin.md.")
  return()
endif()

# Its C++ headers are compiled into both libraries.
find_file(SUPPLE_ONNXRUNTIME_LICENSE LICENSE PATHS ${roots} NO_DEFAULT_PATH)
install(FILES "${SUPPLE_ONNXRUNTIME_LICENSE}" RENAME onnxruntime.txt OPTIONAL DESTINATION licenses
        COMPONENT licenses EXCLUDE_FROM_ALL)

# Defines libsupple_NAME from the sources in `folder`. It exports what `exports` lists.
function(supple_plugin_library name folder exports)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  add_library(supple_${name} SHARED ${sources})
  target_include_directories(supple_${name} SYSTEM PRIVATE "${SUPPLE_ONNXRUNTIME_HEADERS}")
  target_link_libraries(supple_${name} PRIVATE supple_headers Threads::Threads ${CMAKE_DL_LIBS})
  target_link_options(supple_${name} PRIVATE "LINKER:--version-script=${exports}"
                      LINKER:--exclude-libs,ALL LINKER:-z,nodelete)
  set_target_properties(supple_${name} PROPERTIES LINK_DEPENDS "${exports}" INSTALL_RPATH "$ORIGIN"
                        LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
  install(TARGETS supple_${name} LIBRARY COMPONENT compiler)
  add_dependencies(supple_plugin supple_${name})
endfunction()

supple_plugin_library(ep provider "${CMAKE_CURRENT_SOURCE_DIR}/provider/exports.map")
target_link_libraries(supple_ep PRIVATE supple_compiler onnx_messages)
target_compile_definitions(supple_ep PRIVATE SUPPLE_VERSION="${PROJECT_VERSION}")

# A linked program asks for a symbol version that names its release of ONNX Runtime. The loader
# requires that a library in that one's place defines the version, and then takes a symbol that has
# none. So all likely versions are defined, and are empty.
set(versions "SUPPLE { local: _Z*; __*; };\n")
foreach(minor RANGE 12 79)
  foreach(patch RANGE 9)
    string(APPEND versions "VERS_1.${minor}.${patch} {};\n")
  endforeach()
endforeach()
file(CONFIGURE OUTPUT versions.map CONTENT "${versions}")
supple_plugin_library(forwarding forwarding "${CMAKE_CURRENT_BINARY_DIR}/versions.map")
target_compile_definitions(supple_forwarding PRIVATE SUPPLE_PLUGIN_FILE="$<TARGET_FILE_NAME:supple_ep>")
# Preloaded, it must not bring the system's C++ library into a program that has a newer one.
target_link_options(supple_forwarding PRIVATE -static-libstdc++)

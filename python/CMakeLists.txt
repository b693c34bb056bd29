# The extension module supple._core.

set(SUPPLE_MODULE_DIR "${CMAKE_CURRENT_BINARY_DIR}/supple"
    CACHE PATH "Where the extension module goes; dev.sh puts it beside the Python sources")

execute_process(
  COMMAND "${Python_EXECUTABLE}" -m pybind11 --cmakedir
  OUTPUT_VARIABLE pybind11_DIR OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(pybind11 REQUIRED CONFIG)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS bindings/*.cc)
if(sources)
  pybind11_add_module(_core NO_EXTRAS ${sources})
  target_link_libraries(_core PRIVATE supple_compiler supple_headers supple_compiler_headers)
  supple_share_headers(pybind_headers HEADERS <pybind11/numpy.h> <pybind11/stl.h>
                       USES pybind11::module TARGETS _core)
  # See src/driver/static_objects.cc.
  target_sources(_core PRIVATE "${PROJECT_SOURCE_DIR}/src/driver/static_objects.cc")
  target_link_options(_core PRIVATE LINKER:--wrap=__cxa_atexit)
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${SUPPLE_MODULE_DIR}"
                        INSTALL_RPATH "$ORIGIN/${CMAKE_INSTALL_LIBDIR}")
  install(TARGETS _core LIBRARY DESTINATION . COMPONENT python EXCLUDE_FROM_ALL)
endif()

# The notices of all that a wheel has inside it, from the packages that the build uses. Only Debian
# and its relatives keep them in these places, and a build elsewhere goes without.
set(notices DESTINATION licenses COMPONENT licenses EXCLUDE_FROM_ALL)
foreach(package llvm-22-dev liblld-22-dev libprotobuf-dev libzstd-dev libdlpack-dev libdmlc-dev
        libxxhash-dev nlohmann-json3-dev robin-map-dev)
  string(REGEX REPLACE "^lib|(-22|3)?-dev$" "" name ${package})
  file(REAL_PATH /usr/share/doc/${package}/copyright file)
  install(FILES ${file} RENAME ${name}.txt OPTIONAL ${notices})
endforeach()
# Debian's notices only refer to this one.
install(FILES /usr/share/common-licenses/Apache-2.0 RENAME Apache-2.0.txt OPTIONAL ${notices})

foreach(package onnx pybind11)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "import importlib.metadata as m; print(*(
            f.read_text() for f in m.files('${package}') if f.parent.name == 'licenses'))"
    OUTPUT_FILE ${package}.txt WORKING_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}"
    COMMAND_ERROR_IS_FATAL ANY)
  install(FILES "${CMAKE_CURRENT_BINARY_DIR}/${package}.txt" ${notices})
endforeach()

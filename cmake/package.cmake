# The libraries that hosts link, and their install rules. The installed tree may be moved. The
# component "vm" needs only the C and C++ runtimes; "compiler" adds libsupple_compiler.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/supple")

# Makes `target` the library libsupple_FILE, which hosts know as supple::NAME. Further arguments
# are for installing a shared one.
function(supple_public_library target name file component)
  add_library(supple::${name} ALIAS ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name} OUTPUT_NAME supple_${file})
  target_include_directories(${target} INTERFACE
                             "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>"
                             "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
  # A host that is all C enables no C++ compiler, and could not meet this requirement.
  target_compile_features(${target} INTERFACE $<$<BOOL:$<CXX_COMPILER_ID>>:cxx_std_20>)
  install(TARGETS ${target} EXPORT supple-${component}
          LIBRARY COMPONENT ${component} ${ARGN} ARCHIVE COMPONENT ${component})
endfunction()

# Defines `target` as a shared library of all the objects that follow.
function(supple_shared_library target)
  set(exports "${PROJECT_SOURCE_DIR}/cmake/exports.map")
  add_library(${target} SHARED ${ARGN})
  target_link_options(${target} PRIVATE "LINKER:--version-script=${exports}"
                      LINKER:--exclude-libs,ALL LINKER:--gc-sections)
  # A sanitizer's functions come from the program.
  target_link_options(${target} PRIVATE $<$<NOT:$<CONFIG:Sanitized>>:LINKER:--no-undefined>)
  set_target_properties(${target} PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR}
                        LINKER_LANGUAGE CXX LINK_DEPENDS "${exports}")
endfunction()

set_source_files_properties(vm/c_api/errors.cc PROPERTIES
                            COMPILE_DEFINITIONS SUPPLE_VERSION="${PROJECT_VERSION}")

set(vm_objects $<TARGET_OBJECTS:supple_vm> $<TARGET_OBJECTS:supple_format>)

supple_shared_library(supple_vm_shared ${vm_objects})
target_link_libraries(supple_vm_shared PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
supple_public_library(supple_vm_shared vm vm vm)

# The layer's own archive brings the private headers with it, so hosts get another.
set_target_properties(supple_vm PROPERTIES OUTPUT_NAME supple_vm_layer)
add_library(supple_vm_static STATIC ${vm_objects})
set_target_properties(supple_vm_static PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(supple_vm_static INTERFACE
                      Threads::Threads ${CMAKE_DL_LIBS} "$<$<LINK_LANGUAGE:C>:stdc++;m>")
supple_public_library(supple_vm_static vm_static vm vm)
install(EXPORT supple-vm NAMESPACE supple:: DESTINATION "${package_dir}" COMPONENT vm)

if(NOT SUPPLE_VM_ONLY)
  # The shared VM comes first, so the compiler takes from the layer only what that does not export.
  supple_shared_library(supple_compiler $<TARGET_OBJECTS:supple_driver>)
  target_link_libraries(supple_compiler PUBLIC supple_vm_shared PRIVATE supple_driver)
  # See src/driver/static_objects.cc.
  target_link_options(supple_compiler PRIVATE LINKER:--wrap=__cxa_atexit)
  # The cache's keys hold the build ID. Static objects outlive a host's dlclose too.
  target_link_options(supple_compiler PRIVATE LINKER:--build-id LINKER:-z,nodelete)
  set_target_properties(supple_compiler PROPERTIES INSTALL_RPATH "$ORIGIN")
  if(SKBUILD)
    set(links NAMELINK_SKIP)  # In a wheel, a link becomes a second copy.
  endif()
  supple_public_library(supple_compiler compiler compiler compiler ${links})
  install(EXPORT supple-compiler NAMESPACE supple:: DESTINATION "${package_dir}" COMPONENT compiler)
  install(FILES include/supple/compiler.h DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}/supple"
          COMPONENT compiler)
endif()

install(DIRECTORY include/supple TYPE INCLUDE COMPONENT vm PATTERN compiler.h EXCLUDE)
find_file(SUPPLE_DLPACK_HEADER dlpack/dlpack.h REQUIRED NO_CMAKE_FIND_ROOT_PATH)
install(FILES "${SUPPLE_DLPACK_HEADER}" DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}/supple"
        COMPONENT vm)

write_basic_package_version_file(suppleConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/suppleConfig.cmake "${PROJECT_BINARY_DIR}/suppleConfigVersion.cmake"
        DESTINATION "${package_dir}" COMPONENT vm)

file(RELATIVE_PATH prefix_from_pkgconfig "/${CMAKE_INSTALL_LIBDIR}/pkgconfig" /)
configure_file(cmake/supple.pc.in supple.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/supple.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig"
        COMPONENT vm)

# Compiler and linker settings that every target shares.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# The hot code is generated at run time, so -O3 would only lengthen the build.
add_compile_options($<$<CONFIG:Release>:-O2>)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
# GCC 12 reports overlapping copies in `"literal" + std::string` that cannot happen.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)
# GCC can leave a function an empty cold part, at the address of the next function. LLD then keeps
# that part's unwinding entry for the address, and an exception through the next function aborts.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-fno-reorder-blocks-and-partition>)
# On Arm, compilers fuse products into sums, and the VM's routines would round otherwise than on x86.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  add_compile_options(-ffp-contract=off)
endif()

if(NOT SUPPLE_VM_ONLY)
  # The default linker takes five times as long over LLVM's static libraries.
  add_link_options(-fuse-ld=lld LINKER:--gc-sections)
endif()

# Paths under the base directory are hashed as relative ones, so clones and build folders share
# results. The sloppiness is what ccache requires to accept precompiled headers.
find_program(SUPPLE_CCACHE ccache)
if(SUPPLE_CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER
      env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" CCACHE_DEPEND=1
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
      "${SUPPLE_CCACHE}")
endif()

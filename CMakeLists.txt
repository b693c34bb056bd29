cmake_minimum_required(VERSION 3.22)
project(supple VERSION 0.1.0 LANGUAGES C CXX)

option(SUPPLE_VM_ONLY "Build the VM alone, without LLVM, protobuf or Python" OFF)
option(SUPPLE_TESTS "Build the C++ tests" ON)

include(cmake/settings.cmake)
include(cmake/layer.cmake)

find_package(Threads REQUIRED)
supple_layer(format format)
supple_layer(vm vm supple_format Threads::Threads ${CMAKE_DL_LIBS})

if(NOT SUPPLE_VM_ONLY)
  set(Python_EXECUTABLE "${PROJECT_SOURCE_DIR}/.venv/bin/python"
      CACHE FILEPATH "The interpreter that has the onnx and pybind11 packages")
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  include(cmake/llvm.cmake)
  include(cmake/onnx.cmake)

  # A layer links only the layers below it, and its tests link nothing more, so a call that goes
  # upwards fails to link. tests/python/test_layers.py checks the includes.
  supple_compiler_layer(shape)
  supple_compiler_layer(target supple_format)
  supple_compiler_layer(ir supple_shape supple_format)
  supple_compiler_layer(kernel supple_shape)
  supple_compiler_layer(ops supple_ir supple_kernel supple_target)
  supple_compiler_layer(nn supple_ops)
  supple_compiler_layer(onnx supple_nn onnx_library)
  supple_compiler_layer(passes supple_ops)
  supple_compiler_layer(schedule supple_ops)
  supple_compiler_layer(codegen supple_kernel supple_target supple_format llvm_libraries)
  supple_compiler_layer(emit supple_ir)
  supple_compiler_layer(driver supple_onnx supple_passes supple_schedule supple_codegen supple_emit
                        supple_vm)

  # Reading these headers is much of the time that a file of these layers takes.
  supple_share_headers(operator_headers
                       HEADERS <dmlc/logging.h> <ir/traverse.h> <ir/value_map.h> <ops/family.h>
                       TARGETS supple_ops supple_nn supple_onnx supple_passes supple_schedule
                               supple_driver)
  supple_share_headers(llvm_headers HEADERS <dmlc/logging.h> <llvm/IR/IRBuilder.h> <llvm/IR/Module.h>
                       USES llvm_libraries TARGETS supple_codegen)
endif()

include(cmake/package.cmake)

if(NOT SUPPLE_VM_ONLY)
  add_subdirectory(plugin)
  add_subdirectory(python)
endif()

if(SUPPLE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

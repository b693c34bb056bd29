# One GoogleTest program for each folder of C++ tests.

find_package(GTest REQUIRED)

# Tests spend their time in the libraries, and assertions are slow to optimize.
add_compile_options(-O0)
supple_precompiled_header(test_headers ${SUPPLE_STANDARD_HEADERS} <random> <gtest/gtest.h>)
target_link_libraries(test_headers PRIVATE GTest::gtest)

# Defines test_FOLDER. The other arguments are what it links.
function(supple_test folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cc)
  if(sources)
    add_executable(test_${folder} ${sources})
    target_include_directories(test_${folder} PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
    target_compile_definitions(test_${folder} PRIVATE
                               SUPPLE_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
    target_link_libraries(test_${folder} PRIVATE ${ARGN} GTest::gtest_main)
    target_precompile_headers(test_${folder} REUSE_FROM test_headers)
    # The precompiled header is position-independent code, which -fPIE would reject.
    set_target_properties(test_${folder} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
    target_compile_options(test_${folder} PRIVATE -fPIC)
    add_test(NAME ${folder} COMMAND test_${folder})
  endif()
endfunction()

supple_test(vm supple_vm)
supple_test(exhaustion supple_vm)

if(NOT SUPPLE_VM_ONLY)
  foreach(layer shape target ir kernel onnx)
    supple_test(${layer} supple_${layer})
  endforeach()
  # The tests of nn are in this program too, which saves a link.
  supple_test(ops supple_nn)
  add_subdirectory(cuda)
  add_subdirectory(fuzz/targets)
  supple_test(device supple_vm stand_in)
  # These tests run the code that they produce.
  supple_test(codegen supple_codegen supple_vm)
  supple_test(emit supple_emit supple_ops)
  foreach(layer passes schedule driver)
    supple_test(${layer} supple_driver)
  endforeach()
  supple_share_headers(operator_test_headers HEADERS <random> <gtest/gtest.h> <ops/family.h>
                       USES GTest::gtest
                       TARGETS test_ops test_onnx test_emit test_passes test_schedule test_driver)
endif()

add_executable(fast_path bench.cpp)
target_link_libraries(fast_path PRIVATE uct_harness benchmark::benchmark ${CMAKE_DL_LIBS})
set_target_properties(fast_path PROPERTIES ENABLE_EXPORTS ON
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# The recorded counts are those of one compiler and one set of options.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION MATCHES "^12\\."
    AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 AND CMAKE_BUILD_TYPE STREQUAL RelWithDebInfo
    AND NOT REBOUND_SANITIZER AND UCX_VERSION MATCHES "^1\\.13\\.")
  add_test(NAME fast_path.instructions COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check)
  set_tests_properties(fast_path.instructions PROPERTIES ENVIRONMENT BUILD_DIR=${CMAKE_BINARY_DIR})
endif()

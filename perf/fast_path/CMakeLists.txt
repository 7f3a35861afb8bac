add_executable(fast_path bench.cpp)
target_link_libraries(fast_path PRIVATE uct_harness benchmark::benchmark ${CMAKE_DL_LIBS})
set_target_properties(fast_path PROPERTIES ENABLE_EXPORTS ON
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

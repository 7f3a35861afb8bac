find_package(fmt REQUIRED)

add_executable(failover_bench main.cpp)
target_include_directories(failover_bench PRIVATE ${PROJECT_SOURCE_DIR}/tests/cases)
target_link_libraries(failover_bench PRIVATE uct_harness fmt::fmt)
set_target_properties(failover_bench PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

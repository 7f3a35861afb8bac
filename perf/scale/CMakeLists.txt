find_package(fmt REQUIRED)

add_executable(scale_bench crowds.cpp main.cpp pairs.cpp party.cpp)
target_link_libraries(scale_bench PRIVATE scale_harness fmt::fmt)
set_target_properties(scale_bench PROPERTIES ENABLE_EXPORTS ON
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

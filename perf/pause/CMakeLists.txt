find_package(fmt REQUIRED)

add_executable(pause_bench bare.cpp main.cpp)
target_include_directories(pause_bench PRIVATE ${PROJECT_SOURCE_DIR}/tests/cases)
target_link_libraries(pause_bench PRIVATE uct_harness rebound_transport fmt::fmt)
set_target_properties(pause_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

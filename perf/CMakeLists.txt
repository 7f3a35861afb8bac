find_package(benchmark REQUIRED)

add_executable(protocol_bench protocol_bench.cpp)
target_link_libraries(protocol_bench PRIVATE rebound_protocol benchmark::benchmark_main)

set_target_properties(protocol_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

file(GLOB benchmarks CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(benchmark IN LISTS benchmarks)
  cmake_path(GET benchmark PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()

# Also for perf/scale.
add_library(scale_harness STATIC system.cpp)
target_link_libraries(scale_harness PUBLIC uct_harness)
target_include_directories(scale_harness PUBLIC .)

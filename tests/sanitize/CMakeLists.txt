add_executable(canary EXCLUDE_FROM_ALL canary.cpp)
target_link_libraries(canary PRIVATE Threads::Threads)
set_target_properties(canary PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

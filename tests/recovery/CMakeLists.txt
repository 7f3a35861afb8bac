add_executable(recovery_test recovery_test.cpp sharing_test.cpp)
target_link_libraries(recovery_test PRIVATE rebound_recovery GTest::gtest_main)
set_target_properties(recovery_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_test(NAME recovery COMMAND hns-emu -- $<TARGET_FILE:recovery_test>)

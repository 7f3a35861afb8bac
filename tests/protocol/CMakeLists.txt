# No device, thread or clock: it links nothing but the protocol layer.
add_executable(protocol_test format_test.cpp handshake_test.cpp log_test.cpp pairing_test.cpp
  replay_test.cpp)
target_link_libraries(protocol_test PRIVATE rebound_protocol GTest::gtest_main)
set_target_properties(protocol_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_test(NAME protocol COMMAND protocol_test)

if(REBOUND_SANITIZER)
  return()
endif()

set(check ${CMAKE_CURRENT_SOURCE_DIR}/check)
add_test(NAME model.reconnect COMMAND ${check} 1 2)
add_test(NAME model.rules COMMAND ${check} --rules)
add_soak_test(NAME model.soak.puts COMMAND ${check} 2 2)
add_soak_test(NAME model.soak.resets COMMAND ${check} 1 3)
set_tests_properties(model.reconnect model.rules model.soak.puts model.soak.resets PROPERTIES
  TIMEOUT 1800)

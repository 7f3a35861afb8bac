add_executable(leave_counters leave_counters.cpp)
target_include_directories(leave_counters PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}/../../src)
add_executable(query_components query_components.cpp)
target_link_libraries(query_components PRIVATE ${CMAKE_DL_LIBS})
add_library(unknown_ucx MODULE unknown_ucx.cpp)

# Each function test_CASE in each of these scripts is the test cli.SCRIPT.CASE.
foreach(script command environment ranks report startup)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${script})
  file(STRINGS ${script} functions REGEX "^test_[a-z_]+\\(\\)")
  foreach(function ${functions})
    string(REGEX REPLACE "^test_([a-z_]+).*" "\\1" case "${function}")
    add_test(NAME cli.${script}.${case} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${case})
    set_tests_properties(cli.${script}.${case} PROPERTIES
      ENVIRONMENT BUILD_DIR=${CMAKE_BINARY_DIR} TIMEOUT 300)
  endforeach()
endforeach()

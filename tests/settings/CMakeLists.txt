add_executable(settings_addressing_test addressing_test.cpp)
target_link_libraries(settings_addressing_test PRIVATE rebound_transport GTest::gtest_main)
add_test(NAME settings.addressing COMMAND settings_addressing_test)

add_executable(settings_exchange exchange.cpp spy.cpp)
target_link_libraries(settings_exchange PRIVATE PkgConfig::UCX PkgConfig::VERBS ${CMAKE_DL_LIBS})
set_target_properties(settings_exchange PROPERTIES ENABLE_EXPORTS ON)

# Each function test_CASE in each of these scripts is the test settings.SCRIPT.CASE.
foreach(script control failover manual roce startup values)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${script})
  file(STRINGS ${script} cases REGEX "^test_")
  string(REGEX MATCHALL "test_[a-z0-9_]+" cases "${cases}")
  list(TRANSFORM cases REPLACE "^test_" "")
  foreach(case ${cases})
    add_test(NAME settings.${script}.${case} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${case})
    set_tests_properties(settings.${script}.${case} PROPERTIES LABELS ucx TIMEOUT 300
      ENVIRONMENT "BUILD_DIR=${CMAKE_BINARY_DIR};INSTALLED_UCX=${UCX_PREFIX}")
  endforeach()
endforeach()

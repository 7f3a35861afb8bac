set(case_files closing.cpp limits.cpp pausing.cpp recovering.cpp traffic.cpp)
add_executable(cases libc.cpp objects.cpp scene.cpp tap.cpp ${case_files})
target_link_libraries(cases PRIVATE uct_harness PkgConfig::VERBS Threads::Threads)
# The module must find the program's definitions before the libraries'.
set_target_properties(cases PROPERTIES
  ENABLE_EXPORTS ON RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_options(cases PRIVATE LINKER:--no-as-needed)
target_compile_options(cases PRIVATE -O0) # It mostly waits, and this halves the time to build.

function(add_case_test name)
  add_test(NAME cases.${name} COMMAND ${ARGN})
  set_tests_properties(cases.${name} PROPERTIES TIMEOUT 240 ENVIRONMENT BUILD_DIR=${CMAKE_BINARY_DIR})
endfunction()

set(run ${CMAKE_CURRENT_SOURCE_DIR}/run)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${case_files})
foreach(file IN LISTS case_files)
  file(STRINGS ${file} names REGEX "^CASE\\(")
  list(TRANSFORM names REPLACE "^CASE\\(([a-z_]+).*" "\\1")
  list(REMOVE_ITEM names doorbells_stop_with_the_page)
  foreach(name IN LISTS names)
    add_case_test(${name} ${run} ${name})
  endforeach()
endforeach()

# The default flavour has no reset page, which would tell of a reset sooner.
foreach(name sleeper_wakes close_amid_fatal_events exit_while_the_device_is_away
    doorbells_stop_with_the_page)
  add_case_test(${name}.page ${run} ${name} --flavor proposal)
endforeach()
# There each deregistration in a reset takes seconds.
add_case_test(exit_while_the_device_is_away.hip08 ${run} exit_while_the_device_is_away --chip hip08)
add_case_test(coverage ${CMAKE_CURRENT_SOURCE_DIR}/coverage)

foreach(name sleeper_wakes each_set_up_call_fails request_always_draws_an_error)
  add_soak_test(NAME cases.soak.${name}.no_srq COMMAND ${run} ${name} --chip hip08 --no-srq)
  add_soak_test(NAME cases.soak.${name}.openeuler
    COMMAND ${run} ${name} --flavor openeuler --provider openeuler)
  set_tests_properties(cases.soak.${name}.no_srq cases.soak.${name}.openeuler PROPERTIES
    TIMEOUT 240 ENVIRONMENT BUILD_DIR=${CMAKE_BINARY_DIR})
endforeach()

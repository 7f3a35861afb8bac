# Also for perf/scale.
add_library(scale_harness STATIC costs.cpp crowd.cpp spy.cpp system.cpp)
target_include_directories(scale_harness PUBLIC .)
# The spy stands in for a verb, and finds the real one only at run time.
target_link_libraries(scale_harness PUBLIC uct_harness -Wl,--no-as-needed PkgConfig::VERBS)

add_executable(scale_test scenarios.cpp)
target_link_libraries(scale_test PRIVATE scale_harness)
set_target_properties(scale_test PROPERTIES ENABLE_EXPORTS ON
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# add_scale_test(NAME SCENARIO SHORT FULL [EMULATOR_OPTION...])
# SHORT and FULL each hold the two groups of interfaces, and then options of their own.
function(add_scale_test name scenario short full)
  separate_arguments(short)
  separate_arguments(full)
  set(run ${CMAKE_CURRENT_SOURCE_DIR}/run ${scenario})
  set(tests scale.${name})
  add_test(NAME scale.${name} COMMAND ${run} ${short} ${ARGN})
  if(full)
    add_soak_test(NAME scale.soak.${name} COMMAND ${run} ${full} ${ARGN})
    list(APPEND tests scale.soak.${name})
  endif()
  set_tests_properties(${tests} PROPERTIES TIMEOUT 700 ENVIRONMENT BUILD_DIR=${CMAKE_BINARY_DIR})
endfunction()

add_scale_test(resets resets "32@0 32@1" "")
add_scale_test(star star "1@0 100@1" "1@0 1000@1" --flavor proposal)
add_scale_test(stillness stillness "4@0 4@1" "32@0 32@1")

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
# FULL is for the soak. Either may be empty.
function(add_scale_test name scenario short full)
  separate_arguments(short)
  separate_arguments(full)
  set(run ${CMAKE_CURRENT_SOURCE_DIR}/run ${scenario})
  set(tests "")
  if(short)
    add_test(NAME scale.${name} COMMAND ${run} ${short} ${ARGN})
    list(APPEND tests scale.${name})
  endif()
  if(full)
    add_soak_test(NAME scale.soak.${name} COMMAND ${run} ${full} ${ARGN})
    list(APPEND tests scale.soak.${name})
  endif()
  set_tests_properties(${tests} PROPERTIES TIMEOUT 700 PROCESSORS 2
    ENVIRONMENT BUILD_DIR=${CMAKE_BINARY_DIR})
endfunction()

add_scale_test(resets resets "32@0 32@1" "")
add_scale_test(no-srq resets "8@0 8@1" "32@0 32@1" --no-srq --chip hip08)
add_scale_test(star star "1@0 100@1" "1@0 1000@1" --flavor proposal)
add_scale_test(full-host full-host "7@1 128@0" "15@1 128@0")
add_scale_test(peer-costs peer-costs "8@0 32@1" "1@0 1000@1")
add_scale_test(stillness stillness "4@0 4@1" "32@0 32@1")

# More channels than QPs.
set(thousand "32@0 32@1 --max-qp 100")
set(on_one_device "32@0 32@0 --max-qp 100")
add_scale_test(limit.all-at-once all-at-once ${thousand} "")
add_scale_test(limit.few-at-a-time few-at-a-time "12@0 12@1 --max-qp 16" ${thousand})
add_scale_test(limit.hogs hogs "10@0 10@1 --max-qp 10" ${thousand})
add_scale_test(limit.one-end all-at-once "12@0 12@1-12 --max-qp 16" "32@0 32@1-12 --max-qp 100")
add_scale_test(limit.one-device all-at-once "10@0 10@0 --max-qp 10" ${on_one_device}
  --flavor openeuler-5.10)
add_scale_test(limit.two-processes two-processes "12@0 12@0 --max-qp 16" ${on_one_device})
add_scale_test(limit.resets resets "16@0 16@1 --max-qp 25" ${thousand})
add_scale_test(limit.no-srq resets "10@0 10@1 --max-qp 10" ${thousand}
  --no-srq --flavor openeuler-4.19)
add_scale_test(limit.star star "1@0 50@1-10 --max-qp 8" "1@0 1000@1-15 --max-qp 100")
add_scale_test(limit.faults all-at-once "" ${thousand} --fault all --every 100 --down 50 --count 30)

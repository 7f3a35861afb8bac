# Node, Memory, Mix, Pair and Child, for every suite that drives the module through UCT.
add_library(uct_harness STATIC mix.cpp node.cpp)
target_link_libraries(uct_harness PUBLIC PkgConfig::UCX hns_emu_probe)
target_include_directories(uct_harness PUBLIC . ${PROJECT_SOURCE_DIR}/src)

add_executable(uct_test calm_test.cpp resets_test.cpp)
target_link_libraries(uct_test PRIVATE uct_harness GTest::gtest_main)
set_target_properties(uct_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# add_uct_test(NAME LABEL SETTINGS FILTER [EMULATOR_OPTION...])
function(add_uct_test name label settings)
  set(only "")
  if(label STREQUAL soak)
    set(only CONFIGURATIONS soak)
  endif()
  add_test(NAME uct.${name} ${only} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run ${ARGN})
  set_tests_properties(uct.${name} PROPERTIES LABELS ${label} TIMEOUT 450 PROCESSORS 2
    ENVIRONMENT "BUILD_DIR=${CMAKE_BINARY_DIR};${settings}")
endfunction()

set(often --fault reset --every 25 --down 15)
add_uct_test(calm ucx UCX_REBOUND_RECOVERY_TIMEOUT=2s Calm.*)
add_uct_test(firewall control "" Firewall.*)
add_uct_test(resets.proposal ucx "" Resets.* --flavor proposal ${often})
add_uct_test(resets.upstream ucx "" Resets.* --flavor upstream ${often})
add_uct_test(long_outage ucx UCX_REBOUND_RECOVERY_TIMEOUT=700ms LongOutage.*
  --flavor openeuler --fault reset --every 100 --down 4000 --count 1)
add_uct_test(soak.mix soak "MIX_SEEDS=40;MIX_RESETS=20" Resets.AMix* --flavor openeuler ${often})

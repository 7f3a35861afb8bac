add_executable(ucp-scenario
  atomics.cpp endpoints.cpp main.cpp memory.cpp team.cpp ucp.cpp workers.cpp)
target_link_libraries(ucp-scenario PRIVATE PkgConfig::UCX Threads::Threads)

# add_ucp_test(NAME LABEL SCRIPT [ARGUMENT...])
function(add_ucp_test name label script)
  if(label STREQUAL soak)
    add_soak_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${ARGN})
  else()
    add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${ARGN})
  endif()
  set_tests_properties(${name} PROPERTIES LABELS "${label}" TIMEOUT 900 PROCESSORS 2
    ENVIRONMENT BUILD_DIR=${CMAKE_BINARY_DIR})
  if(UCX_PREFIX AND NOT script STREQUAL scenario)
    set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT UCX_PREFIX=${UCX_PREFIX})
  endif()
endfunction()

# add_scenario(NAME OPERATIONS SOAK_RECOVERIES SOAK_OPERATIONS): the emulator's flavours take turns.
set(flavors upstream proposal openeuler)
macro(add_scenario name operations soak_recoveries soak_operations)
  list(POP_FRONT flavors flavor)
  list(GET flavors 0 soak_flavor)
  list(APPEND flavors ${flavor})
  add_ucp_test(ucp.${name} ucx scenario ${name} 5 ${operations} --flavor ${flavor})
  add_ucp_test(ucp.soak.${name} soak
    scenario ${name} ${soak_recoveries} ${soak_operations} --flavor ${soak_flavor} --seed 2)
endmacro()

add_scenario(fetch_add32 50000 20 1000000)
add_scenario(fetch_add64 50000 20 1000000)
add_scenario(lock32 100 20 1000)
add_scenario(lock64 100 20 1000)
add_scenario(old_keys 0 100 0)
add_scenario(flag 0 50 0)
add_scenario(last_byte 0 50 0)
add_scenario(forced_close 20 20 200)
add_scenario(churn 4000 15 20000)
add_scenario(churn_forced 4000 8 20000)
foreach(name opcodes late_memory both_away killed_peers rendezvous client_server wakeup stream
    threads contexts self shared_memory)
  add_scenario(${name} 0 20 0)
endforeach()

# Work in flight on each device in turn shows that both carry data.
foreach(device hns_0 hns_1)
  add_ucp_test(ucp.rails.${device} ucx scenario rails 5 0 --devices 2 --target ${device})
endforeach()

add_ucp_test(ucp.perftest ucx perftest together)
# Before 1.16, UCP's threshold for puts is a constant.
if(UCX_VERSION VERSION_GREATER_EQUAL 1.16)
  add_ucp_test(ucp.thresholds ucx thresholds)
endif()
add_ucp_test(ucp.soak.perftest soak perftest each)
add_ucp_test(rig.soak.ucp soak rig)

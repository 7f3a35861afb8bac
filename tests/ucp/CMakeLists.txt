add_library(ucp_harness STATIC team.cpp ucp.cpp)
target_include_directories(ucp_harness INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(ucp_harness PUBLIC PkgConfig::UCX Threads::Threads)

add_executable(ucp-scenario atomics.cpp endpoints.cpp main.cpp memory.cpp workers.cpp)
target_link_libraries(ucp-scenario PRIVATE ucp_harness)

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
  set_property(TEST ucp.rails.${device} APPEND PROPERTY ENVIRONMENT UCX_REBOUND_FAILOVER=n)
endforeach()

# Each reset moves the traffic to the other device, and it moves back before the next.
function(add_moving_scenario name label scenario recoveries operations)
  add_ucp_test(${name} ${label} scenario ${scenario} ${recoveries} ${operations}
    --devices 2 --target hns_0 --cut-ip)
  set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT UCX_REBOUND_FAILBACK_DELAY=0 ${ARGN})
endfunction()

set(standby UCX_NET_DEVICES=hns_0:1,lo UCX_REBOUND_STANDBY_DEVICES=hns_1)
add_moving_scenario(ucp.failover.rails ucx rails 5 0)
add_moving_scenario(ucp.failover.old_keys ucx old_keys 5 0 ${standby})
add_moving_scenario(ucp.soak.failover.rails soak rails 40 0)
# Not client_server: its own connections go to 127.0.0.1, which is cut off with hns_0.
foreach(name old_keys flag last_byte opcodes late_memory both_away killed_peers rendezvous
    wakeup stream threads contexts)
  add_moving_scenario(ucp.soak.failover.${name} soak ${name} 40 0 ${standby})
endforeach()
add_moving_scenario(ucp.soak.failover.fetch_add64 soak fetch_add64 40 1000000 ${standby})
add_moving_scenario(ucp.soak.failover.forced_close soak forced_close 40 200 ${standby})

add_ucp_test(ucp.perftest ucx perftest together)
# Before 1.16, UCP's threshold for puts is a constant.
if(UCX_VERSION VERSION_GREATER_EQUAL 1.16)
  add_ucp_test(ucp.thresholds ucx thresholds)
endif()
add_ucp_test(ucp.soak.perftest soak perftest each)
add_ucp_test(rig.soak.ucp soak rig)

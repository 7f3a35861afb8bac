add_executable(fault-row control_rows.cpp failover_rows.cpp job.cpp main.cpp nic_rows.cpp
  peer_rows.cpp process.cpp program_rows.cpp rank.cpp relay.cpp soak_rows.cpp verbs_watch.cpp)
# It stands in for some verbs, and finds the real ones only at run time.
target_link_libraries(fault-row PRIVATE uct_harness Threads::Threads
  -Wl,--no-as-needed PkgConfig::VERBS)
set_target_properties(fault-row PROPERTIES ENABLE_EXPORTS ON
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# add_fault_test(add_test|add_soak_test NAME COMMAND...)
function(add_fault_test add name)
  cmake_language(CALL ${add} NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES TIMEOUT 1800 ENVIRONMENT BUILD_DIR=${CMAKE_BINARY_DIR})
endfunction()
set(spread ${CMAKE_CURRENT_SOURCE_DIR}/spread)
set(in_guest ${PROJECT_SOURCE_DIR}/tests/rig/in-guest)

set(nic_rows reset reset-all reset-again rename port-flap gid-change qp-fatal cq-error blackhole
  verbs-busy gone stuck)
set(other_rows killed-peer killed-idle-peer killed-in-recovery killed-and-replaced stopped-peer
  stopped-in-recovery control-cut control-delayed control-down random-bytes wrong-token
  idle-connections bad-frame reset-at-start-up reset-at-connect reset-at-registration reset-at-flush
  reset-at-close reset-at-exit reset-when-idle reset-while-asleep fork locked-memory descriptors
  resets-in-a-row=60 mixed-faults=100)

# Each row runs with one device for all ranks and with one for each, and takes the next two of these.
set(setups
  "--chip hip09 --flavor upstream"
  "--chip hip08 --flavor proposal"
  "--chip hip09 --flavor openeuler --no-srq"
  "--chip hip08 --flavor port-events"
  "--chip hip09 --flavor linux-6.1"
  "--chip hip08 --flavor linux-2021 --no-srq"
  "--chip hip09 --flavor openeuler-5.10"
  "--chip hip08 --flavor openeuler-4.19 --provider openeuler"
  "--chip hip08 --flavor openeuler --provider openeuler"
  "--chip hip09 --flavor proposal --provider openeuler --no-srq"
  "--chip hip09 --flavor openeuler")
foreach(row IN LISTS nic_rows other_rows)
  list(POP_FRONT setups first second)
  list(APPEND setups ${first} ${second})
  if(row STREQUAL stuck) # Closing a stuck HIP08 takes a minute, so that is left to the soak.
    string(REPLACE hip08 hip09 first ${first})
    string(REPLACE hip08 hip09 second ${second})
  endif()
  string(REGEX REPLACE "=.*" "" name ${row})
  add_fault_test(add_test faults.${name} ${spread} "${row} shared ${first}" "${row} own ${second}")
endforeach()

# Only here does the provider know of a reset before the module can.
add_fault_test(add_test faults.reset-seen-first-by-provider ${spread}
  "reset=40 shared --flavor openeuler-4.19 --provider openeuler")

# With a spare device. These mostly sleep, so they run side by side, the longest first.
set(failover_rows stuck-with-spare unfenced gone-at-sender gone-at-receiver gone-at-both
  blackhole-moves failback flapping-port home-lost spare-lost standby-idle killed-after-move
  asleep-in-move moves-in-a-row=40)
set(layouts shared-spare own-spare)
foreach(row IN LISTS failover_rows)
  list(POP_FRONT setups setup)
  list(APPEND setups ${setup})
  list(REVERSE layouts)
  list(GET layouts 0 layout)
  if(row MATCHES "^gone-at-(sender|receiver)")
    set(layout own-spare)
  elseif(row MATCHES "^(stuck|unfenced)") # A HIP08 in a reset takes seconds over each region.
    string(REPLACE hip08 hip09 setup ${setup})
  endif()
  list(APPEND failover_runs "${row} ${layout} ${setup}")
endforeach()
add_fault_test(add_test faults.failover ${spread} ${failover_runs} "failover-off own-spare"
  "mixed-faults=40 crossed --flavor port-events")

string(JOIN " " rig_rows reset=3:shared rename=2:own port-flap:own gid-change:own killed-peer=1:own
  stopped-peer=5:shared fork:shared locked-memory:shared)
add_fault_test(add_test rig.faults ${in_guest} rig/resets "stream/rig 5" "faults/rig ${rig_rows}")

add_fault_test(add_soak_test faults.soak.matrix ${CMAKE_CURRENT_SOURCE_DIR}/matrix ${nic_rows})
add_fault_test(add_soak_test faults.soak.failover-matrix
  ${CMAKE_COMMAND} -E env "LAYOUTS=shared-spare own-spare" ${CMAKE_CURRENT_SOURCE_DIR}/matrix
  ${failover_rows} reset reset-all reset-again rename port-flap gid-change cq-error)
add_fault_test(add_soak_test faults.soak.moves-in-a-row ${spread}
  "moves-in-a-row=1000 shared-spare --flavor port-events"
  "moves-in-a-row=1000 own-spare --chip hip08" "moves-in-a-row=1000 crossed --flavor openeuler")
add_fault_test(add_soak_test faults.soak.mixed-faults-with-failover ${spread}
  "mixed-faults=2000 crossed --flavor openeuler --provider openeuler" "mixed-faults=2000 crossed")
add_fault_test(add_soak_test faults.soak.mixed-faults ${spread}
  "mixed-faults-and-longest-reset=10000 own --flavor openeuler --provider openeuler")
add_fault_test(add_soak_test faults.soak.resets-in-a-row ${spread}
  "resets-in-a-row=1000 shared --flavor proposal" "resets-in-a-row=1000 own --chip hip08")
add_fault_test(add_soak_test faults.soak.stopped-peer ${spread} "stopped-peer=60 shared"
  "stopped-peer=60 own" "stopped-in-recovery=60 shared" "stopped-in-recovery=60 own")
add_fault_test(add_soak_test rig.soak.resets-in-a-row ${in_guest}
  "faults/rig resets-in-a-row=200:own")

# The others sleep through their outages, so another test can run beside them.
set_tests_properties(rig.faults faults.soak.matrix faults.soak.failover-matrix
  rig.soak.resets-in-a-row PROPERTIES PROCESSORS 2)

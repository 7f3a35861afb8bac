# A guest keeps two cores busy. The limit leaves time to download the kernel on first use.
add_test(NAME rig.hpcc COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/hpcc)
set_tests_properties(rig.hpcc PROPERTIES
  ENVIRONMENT BUILD_DIR=${CMAKE_BINARY_DIR} TIMEOUT 900 PROCESSORS 2)

# add_guest_soak(NAME 'COMMAND ARGUMENT...'...): they share one boot.
function(add_guest_soak name)
  add_soak_test(NAME rig.soak.${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/in-guest ${ARGN})
  set_tests_properties(rig.soak.${name} PROPERTIES
    ENVIRONMENT BUILD_DIR=${CMAKE_BINARY_DIR} TIMEOUT 1800 PROCESSORS 2)
endfunction()

add_guest_soak(gone
  "faults/rig gone-at-sender:one-switch gone-at-receiver:two-switches gone-at-both:one-switch"
  "rig/moves stream two-switches gone rxe0" "rig/moves stream one-switch gone rxe0 rxe1")
add_guest_soak(gone-hpcc "rig/moves hpcc one-switch gone rxe0"
  "rig/moves hpcc two-switches gone rxe1" "rig/moves hpcc two-switches gone rxe0 rxe1")
add_guest_soak(port-down
  "rig/moves stream one-switch port_down 10" "rig/moves stream two-switches port_down 10")
add_guest_soak(moves-in-a-row "faults/rig moves-in-a-row=1000:two-switches")
add_guest_soak(maintenance "rig/moves stream shared serviced 2" "rig/moves stream one-nic serviced 2"
  "rig/moves stream two-switches serviced 2")

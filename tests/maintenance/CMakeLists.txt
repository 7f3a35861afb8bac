# These rows use the ranks of the fault tests.
target_sources(fault-row PRIVATE rows.cpp)
add_custom_target(maintenance-rows ALL DEPENDS fault-row) # For a build of this folder alone.

# add_row(add_test|add_soak_test NAME ARGUMENT_OF_emulated...)
function(add_row add name)
  add_fault_test(${add} maintenance.${name} ${CMAKE_CURRENT_SOURCE_DIR}/emulated ${ARGN})
endfunction()

add_row(add_test one-nic.shared pause-one-nic hns_0 --flavor proposal)
add_row(add_test one-nic.own pause-one-nic "hns_0 hns_1" --chip hip08)
add_row(add_test second-nic.shared pause-second-nic hns_0+hns_1)
add_row(add_test second-nic.own pause-second-nic "hns_0+hns_1 hns_1" --no-srq)
add_row(add_test in-reset pause-in-reset "hns_0 hns_1" --flavor openeuler --provider openeuler)
add_row(add_test reload pause-reload "hns_0 hns_1")
foreach(row exit command callers crowd)
  add_row(add_test ${row} pause-${row} hns_0)
endforeach()
set(hpcc ${CMAKE_CURRENT_SOURCE_DIR}/hpcc)
add_fault_test(add_test maintenance.hpcc ${hpcc} 1 5)
add_fault_test(add_test maintenance.users ${CMAKE_CURRENT_SOURCE_DIR}/users)
set_tests_properties(maintenance.users PROPERTIES SKIP_RETURN_CODE 77)

add_fault_test(add_soak_test maintenance.soak.hpcc.one-nic ${hpcc} 1 200)
add_fault_test(add_soak_test maintenance.soak.hpcc.two-nics ${hpcc} 2 200)
add_row(add_soak_test soak.crowd pause-crowd=1000 hns_0)
add_row(add_soak_test soak.one-nic pause-one-nic=500 "hns_0 hns_1")
add_row(add_soak_test soak.second-nic pause-second-nic=200 hns_0+hns_1)
add_row(add_soak_test soak.in-reset pause-in-reset=200 hns_0)

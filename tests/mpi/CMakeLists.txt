# add_hpcc_test(NAME LAYOUT RANKS FLAVOR SEED [add_test options...])
function(add_hpcc_test name layout ranks flavor seed)
  add_test(NAME ${name} ${ARGN}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/hpcc ${layout} ${ranks} ${flavor} ${seed})
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT BUILD_DIR=${CMAKE_BINARY_DIR} TIMEOUT 300 PROCESSORS 2)
endfunction()

function(add_hpcc_soak variant layout ranks flavor)
  foreach(seed RANGE 1 10)
    set(name mpi.soak.${variant}.${flavor}.seed${seed})
    add_hpcc_test(${name} ${layout} ${ranks} ${flavor} ${seed} CONFIGURATIONS soak)
    set_tests_properties(${name} PROPERTIES LABELS soak)
  endforeach()
endfunction()

foreach(flavor upstream proposal openeuler)
  add_hpcc_test(mpi.hpcc.${flavor} one-device 2 ${flavor} 1)
  add_hpcc_soak(two_ranks one-device 2 ${flavor})
  add_hpcc_soak(four_ranks one-device 4 ${flavor})
  add_hpcc_soak(own_device own-device 2 ${flavor})
endforeach()
add_hpcc_test(mpi.hpcc.four_ranks one-device 4 proposal 2)
add_hpcc_test(mpi.hpcc.own_device own-device 2 upstream 3)
add_hpcc_test(mpi.hpcc.shared_memory shared-memory 2 openeuler 4)

foreach(script demo verdict)
  add_test(NAME mpi.${script} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script})
  set_tests_properties(mpi.${script} PROPERTIES
    ENVIRONMENT BUILD_DIR=${CMAKE_BINARY_DIR} TIMEOUT 300 PROCESSORS 2)
endforeach()

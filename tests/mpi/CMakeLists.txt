function(add_hpcc_test add name layout ranks flavor seed)
  cmake_language(CALL ${add} NAME ${name}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/hpcc ${layout} ${ranks} ${flavor} ${seed})
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT BUILD_DIR=${CMAKE_BINARY_DIR} TIMEOUT 300 PROCESSORS 2)
endfunction()

foreach(flavor upstream proposal openeuler)
  add_hpcc_test(add_test mpi.hpcc.${flavor} one-device 2 ${flavor} 1)
  foreach(seed RANGE 1 10)
    set(run ${flavor}.seed${seed})
    add_hpcc_test(add_soak_test mpi.soak.two_ranks.${run} one-device 2 ${flavor} ${seed})
    add_hpcc_test(add_soak_test mpi.soak.four_ranks.${run} one-device 4 ${flavor} ${seed})
    add_hpcc_test(add_soak_test mpi.soak.own_device.${run} own-device 2 ${flavor} ${seed})
  endforeach()
endforeach()
add_hpcc_test(add_test mpi.hpcc.four_ranks one-device 4 proposal 2)
add_hpcc_test(add_test mpi.hpcc.own_device own-device 2 upstream 3)
add_hpcc_test(add_test mpi.hpcc.shared_memory shared-memory 2 openeuler 4)

function(add_failover_test add name)
  cmake_language(CALL ${add} NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/hpcc-failover ${ARGN})
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT BUILD_DIR=${CMAKE_BINARY_DIR} TIMEOUT 300 PROCESSORS 2)
endfunction()

add_failover_test(add_test mpi.failover.both-allowed both-allowed upstream 1 hpccinf-small.txt)
add_failover_test(add_test mpi.failover.in-turn in-turn openeuler 1 hpccinf-small.txt)
foreach(layout both-allowed first second in-turn)
  foreach(flavor upstream proposal openeuler)
    foreach(seed 2 9 25)
      add_failover_test(add_soak_test mpi.soak.failover.${layout}.${flavor}.seed${seed}
        ${layout} ${flavor} ${seed})
    endforeach()
  endforeach()
endforeach()

foreach(script demo verdict)
  add_test(NAME mpi.${script} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script})
  set_tests_properties(mpi.${script} PROPERTIES
    ENVIRONMENT BUILD_DIR=${CMAKE_BINARY_DIR} TIMEOUT 300 PROCESSORS 2)
endforeach()

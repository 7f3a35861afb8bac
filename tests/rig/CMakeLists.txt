# A guest keeps two cores busy. The limit leaves time to download the kernel on first use.
add_test(NAME rig.hpcc COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/hpcc)
set_tests_properties(rig.hpcc PROPERTIES
  ENVIRONMENT BUILD_DIR=${CMAKE_BINARY_DIR} TIMEOUT 900 PROCESSORS 2)

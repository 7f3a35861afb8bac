# A guest keeps two cores busy. The limit leaves time to download the kernel on first use.
foreach(script resets hpcc)
  add_test(NAME rig.${script} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script})
  set_tests_properties(rig.${script} PROPERTIES
    ENVIRONMENT BUILD_DIR=${CMAKE_BINARY_DIR} TIMEOUT 900 PROCESSORS 2)
endforeach()

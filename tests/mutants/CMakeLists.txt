add_test(NAME mutants COMMAND ${PROJECT_SOURCE_DIR}/scripts/mutants --short)
add_soak_test(NAME mutants.all COMMAND ${PROJECT_SOURCE_DIR}/scripts/mutants)
set_tests_properties(mutants mutants.all PROPERTIES TIMEOUT 1800 PROCESSORS 2
  ENVIRONMENT BUILD_DIR=${CMAKE_BINARY_DIR})

find_package(GTest REQUIRED)
add_compile_options($<$<CONFIG:RelWithDebInfo>:-g1>) # Line numbers, at less cost in build time.

# As add_test, for a full count that only scripts/soak runs.
function(add_soak_test)
  cmake_parse_arguments(PARSE_ARGV 0 test "" NAME "")
  add_test(NAME ${test_NAME} CONFIGURATIONS soak ${test_UNPARSED_ARGUMENTS})
  set_property(TEST ${test_NAME} APPEND PROPERTY LABELS soak)
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()

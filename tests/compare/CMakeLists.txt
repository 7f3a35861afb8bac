add_test(NAME compare.parts COMMAND /usr/bin/python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/parts.py)
set_tests_properties(compare.parts PROPERTIES ENVIRONMENT PYTHONPATH=${PROJECT_SOURCE_DIR}/perf)

# It calls this build "system".
if(UCX_LIBDIR MATCHES "^/usr/lib")
  add_test(NAME compare.command COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/command)
  set_tests_properties(compare.command PROPERTIES
    ENVIRONMENT BUILD_DIR=${CMAKE_BINARY_DIR} TIMEOUT 900 PROCESSORS 2)
endif()

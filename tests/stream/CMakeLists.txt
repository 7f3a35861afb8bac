add_executable(stream stream.cpp)
target_link_libraries(stream PRIVATE PkgConfig::UCX)
set_target_properties(stream PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# add_stream_test(NAME LABEL COMMAND... [ENV setting...])
function(add_stream_test name label script)
  cmake_parse_arguments(PARSE_ARGV 3 test "" "" ENV)
  set(only "")
  if(label STREQUAL soak)
    set(only CONFIGURATIONS soak)
  endif()
  add_test(NAME ${name} ${only}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${test_UNPARSED_ARGUMENTS})
  set_tests_properties(${name} PROPERTIES LABELS ${label} TIMEOUT 900 PROCESSORS 2
    ENVIRONMENT "BUILD_DIR=${CMAKE_BINARY_DIR};${test_ENV}")
endfunction()

function(add_stream_tests prefix label resets)
  set(put UCX_RNDV_SCHEME=put_zcopy)
  add_stream_test(${prefix}.upstream ${label} emulated upstream ${resets} 1)
  add_stream_test(${prefix}.proposal_put ${label} emulated proposal ${resets} 2 ENV ${put})
  add_stream_test(${prefix}.openeuler_no_srq ${label} emulated openeuler ${resets} 3
    ENV UCX_REBOUND_SRQ=n)
  add_stream_test(${prefix}.own_device_put ${label} emulated upstream ${resets} 4 own-device
    ENV ${put})
endfunction()

add_stream_tests(stream ucx 50)
add_stream_tests(stream.soak soak 200)
add_stream_test(rig.soak.stream_put soak ../rig/in-guest "stream/rig 20"
  ENV UCX_RNDV_SCHEME=put_zcopy)

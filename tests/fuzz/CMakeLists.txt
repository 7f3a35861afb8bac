# libFuzzer needs clang, so the project builds itself again below here, with only these programs.
set(fuzzers frames handshakes addresses keys)

if(REBOUND_SANITIZER STREQUAL fuzzer)
  # The product but for its chance, clock and sockets' events, which world.cpp replaces. One unit
  # for each layer compiles several times sooner.
  add_library(fuzzed STATIC world.cpp)
  foreach(layer protocol transport recovery)
    get_target_property(sources rebound_${layer} SOURCES)
    list(FILTER sources EXCLUDE REGEX "/(random|poller|background[a-z_]*|supervisor|listener|tcp_control)\\.cpp")
    list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/src/)
    set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${layer})
    target_sources(fuzzed PRIVATE ${sources})
  endforeach()
  set_target_properties(fuzzed PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  target_compile_options(fuzzed PRIVATE -Wno-shadow)
  target_include_directories(fuzzed PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(fuzzed PUBLIC PkgConfig::UCX PkgConfig::VERBS)

  add_custom_target(fuzzers)
  foreach(fuzzer ${fuzzers})
    add_executable(fuzz_${fuzzer} ${fuzzer}.cpp)
    target_link_libraries(fuzz_${fuzzer} PRIVATE fuzzed -fsanitize=fuzzer)
    set_target_properties(fuzz_${fuzzer} PROPERTIES
      RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    add_dependencies(fuzzers fuzz_${fuzzer})
  endforeach()
  return()
endif()

if(REBOUND_SANITIZER)
  return()
endif()

include(ExternalProject)
ExternalProject_Add(fuzzers SOURCE_DIR ${PROJECT_SOURCE_DIR}
  BINARY_DIR ${CMAKE_CURRENT_BINARY_DIR}/clang
  CMAKE_ARGS --log-level=WARNING -DCMAKE_CXX_COMPILER=clang++-14 -DREBOUND_SANITIZER=fuzzer
    -DCMAKE_CXX_COMPILER_LAUNCHER=${CMAKE_CXX_COMPILER_LAUNCHER}
    -DCMAKE_COMPILE_WARNING_AS_ERROR=${CMAKE_COMPILE_WARNING_AS_ERROR}
  BUILD_COMMAND ${CMAKE_COMMAND} --build . --parallel 2 --target fuzzers
  BUILD_ALWAYS ON INSTALL_COMMAND "")

# Never built: it tells clang-tidy how to read these files.
list(TRANSFORM fuzzers APPEND .cpp OUTPUT_VARIABLE sources)
add_library(fuzz_sources OBJECT EXCLUDE_FROM_ALL world.cpp ${sources})
target_link_libraries(fuzz_sources PRIVATE rebound_recovery)

foreach(fuzzer ${fuzzers})
  set(run ${CMAKE_CURRENT_SOURCE_DIR}/run ${fuzzer})
  add_test(NAME fuzz.${fuzzer} COMMAND ${run} -seed=1 -runs=2000)
  add_soak_test(NAME fuzz.soak.${fuzzer} COMMAND ${run} -max_total_time=600)
  set_tests_properties(fuzz.${fuzzer} fuzz.soak.${fuzzer} PROPERTIES
    ENVIRONMENT BUILD_DIR=${CMAKE_BINARY_DIR} TIMEOUT 900)
endforeach()

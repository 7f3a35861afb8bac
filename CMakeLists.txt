cmake_minimum_required(VERSION 3.24)
project(Rebound VERSION 0.1.0 LANGUAGES CXX)

option(BUILD_TESTING "Build the tests and benchmarks" ON)
set(UCX_PREFIX "" CACHE PATH "The UCX to build for, if not the system's")

include(cmake/Settings.cmake)
include(cmake/Sanitizers.cmake)

add_subdirectory(src)
add_subdirectory(emulator)

if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(perf)
endif()

find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

# What the launcher and the rank agent share.
add_library(rebound_launch STATIC child.cpp environment.cpp installation.cpp open_mpi.cpp)
target_include_directories(rebound_launch PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/..)
target_link_libraries(rebound_launch PUBLIC fmt::fmt)

add_executable(rebound-rank rank_main.cpp)
set_target_properties(rebound-rank PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/libexec)
target_link_libraries(rebound-rank PRIVATE rebound_launch)
configure_file(rebound-rank.sh ${CMAKE_BINARY_DIR}/libexec/rebound-rank.sh COPYONLY)

add_executable(rebound_cli desks.cpp hydra.cpp main.cpp maintenance.cpp report.cpp round.cpp
  run.cpp)
set_target_properties(rebound_cli PROPERTIES OUTPUT_NAME rebound)
target_link_libraries(rebound_cli PRIVATE rebound_launch CLI11::CLI11 nlohmann_json::nlohmann_json)
add_dependencies(rebound_cli rebound-rank rebound_preload)

# The modelled NIC, kernel and control network. Its objects come before the product's libraries, so
# they take the place of libibverbs, UCX's logger, and random, limits, news and fork.cpp.
add_library(sim_model OBJECT model/device.cpp model/kernel.cpp model/memory.cpp
  model/network.cpp model/queues.cpp model/scheduler.cpp model/verbs.cpp model/wire.cpp)
target_include_directories(sim_model PUBLIC .)
target_link_libraries(sim_model PUBLIC rebound_recovery)
set(wrapped close epoll_create1 epoll_ctl epoll_wait eventfd eventfd_read eventfd_write fcntl
  madvise mmap msync munmap nanosleep open pthread_mutex_lock sched_yield write _Znwm _ZdlPv _ZdlPvm
  _ZNSt6chrono3_V212steady_clock3nowEv _ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE)
list(TRANSFORM wrapped PREPEND LINKER:--wrap=)
target_link_options(sim_model INTERFACE LINKER:--as-needed ${wrapped})

add_executable(simulator flow.cpp ledger.cpp main.cpp program.cpp run.cpp scale.cpp world.cpp)
target_link_libraries(simulator PRIVATE sim_model)
# recovery::Peer::step, which scale.cpp counts.
target_link_options(simulator PRIVATE
  LINKER:--wrap=_ZN7rebound8recovery4Peer4stepENSt6chrono10time_pointINS2_3_V212steady_clockENS2_8durationIlSt5ratioILl1ELl1000000000EEEEEE)
set_target_properties(simulator PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_test(NAME sim.runs COMMAND simulator --seeds 1..12000 --marks)
add_test(NAME sim.one_seed_one_run
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/repeatable $<TARGET_FILE:simulator>)
add_test(NAME sim.peers COMMAND simulator --peers 1000)
add_test(NAME sim.full_host COMMAND simulator --full-host 20)
add_soak_test(NAME sim.soak.peers COMMAND simulator --peers 10000)
add_soak_test(NAME sim.soak.full_host COMMAND simulator --full-host 128)
# Two halves, side by side.
add_soak_test(NAME sim.soak
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/halves $<TARGET_FILE:simulator> 1000000)
set_tests_properties(sim.soak PROPERTIES TIMEOUT 7200 PROCESSORS 2)

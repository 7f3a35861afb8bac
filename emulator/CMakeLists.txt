find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

# For tests, which include "emulator/probe.hpp".
add_library(hns_emu_probe INTERFACE)
target_include_directories(hns_emu_probe INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(hns_emu_probe INTERFACE ${CMAKE_DL_LIBS})

# The NIC. It runs inside the emulated programs, and in the supervisor for work that has to wait.
add_library(hns_emu_nic STATIC
  nic/completion.cpp
  nic/counts.cpp
  nic/dma.cpp
  nic/events.cpp
  nic/fabric.cpp
  nic/lifetime.cpp
  nic/receive_queue.cpp
  nic/request.cpp
  nic/requester.cpp
  nic/responder.cpp
  nic/sync.cpp
  nic/watchers.cpp
  nic/wire.cpp)
target_include_directories(hns_emu_nic PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(hns_emu_nic PUBLIC Threads::Threads)

# The kernel driver's stand-in, preloaded into every process.
add_library(hns-emu-driver MODULE
  driver/command.cpp
  driver/conduct.cpp
  driver/device_commands.cpp
  driver/doorbells.cpp
  driver/files.cpp
  driver/ip.cpp
  driver/libc.cpp
  driver/memory_commands.cpp
  driver/modify_qp.cpp
  driver/netlink.cpp
  driver/obstacles.cpp
  driver/probe.cpp
  driver/qp_commands.cpp
  driver/queue_commands.cpp
  driver/run.cpp
  driver/software_flush.cpp
  driver/usage.cpp)
target_link_libraries(hns-emu-driver PRIVATE hns_emu_nic ${CMAKE_DL_LIBS})

# Both run below C code, in programs that may bring a C++ runtime of their own.
target_compile_options(hns_emu_nic PRIVATE -fno-exceptions)
target_compile_options(hns-emu-driver PRIVATE -fno-exceptions)
target_link_options(hns-emu-driver PRIVATE -static-libstdc++ LINKER:--exclude-libs,ALL
  LINKER:--as-needed LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/driver/versions.map)

add_executable(hns-emu
  supervisor/clients.cpp
  supervisor/device_faults.cpp
  supervisor/faults.cpp
  supervisor/link_faults.cpp
  supervisor/main.cpp
  supervisor/options.cpp
  supervisor/process.cpp
  supervisor/record.cpp
  supervisor/reset.cpp
  supervisor/stream.cpp
  supervisor/sysfs.cpp
  supervisor/system.cpp
  supervisor/worker.cpp)
target_compile_definitions(hns-emu PRIVATE
  HNS_EMU_DRIVER_NAME="$<TARGET_FILE_NAME:hns-emu-driver>")
target_link_libraries(hns-emu PRIVATE
  hns_emu_nic hns_emu_probe CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
add_dependencies(hns-emu hns-emu-driver)

find_package(PkgConfig REQUIRED)
list(PREPEND CMAKE_PREFIX_PATH ${UCX_PREFIX})
set(wanted "${UCX_PREFIX}")
# This sets UCX_PREFIX to what it finds, and a build folder keeps its first answer.
pkg_check_modules(UCX REQUIRED IMPORTED_TARGET GLOBAL ucx)
if(wanted)
  file(REAL_PATH ${wanted} wanted)
  file(REAL_PATH ${UCX_LIBDIR} found)
  cmake_path(IS_PREFIX wanted ${found} inside)
  if(NOT inside)
    message(FATAL_ERROR "UCX_PREFIX is ${wanted}, but the UCX found is in ${found}. Either the "
      "prefix has no ucx.pc of its own, or this build folder is for another UCX.")
  endif()
endif()
pkg_check_modules(VERBS REQUIRED IMPORTED_TARGET GLOBAL libibverbs)

# One library for each layer, so that a layer can be linked, and tested, without those above it.
add_library(rebound_protocol STATIC
  protocol/greeting.cpp protocol/handshake.cpp protocol/log.cpp protocol/pairing.cpp
  protocol/store.cpp)
target_include_directories(rebound_protocol PUBLIC .)

add_library(rebound_transport STATIC
  transport/buffers.cpp transport/channel_fault.cpp transport/channel_post.cpp
  transport/channel_receive.cpp transport/channel_send.cpp transport/epoch.cpp transport/fork.cpp
  transport/handles.cpp transport/hns.cpp
  transport/interface.cpp transport/limits.cpp transport/link.cpp transport/mappings.cpp
  transport/news.cpp transport/pins.cpp transport/port.cpp
  transport/queues.cpp transport/random.cpp transport/receive_queue.cpp transport/regions.cpp)
target_link_libraries(rebound_transport PUBLIC rebound_protocol PkgConfig::VERBS)

add_library(rebound_recovery STATIC
  recovery/attendant.cpp recovery/background.cpp recovery/background_commands.cpp
  recovery/connector.cpp recovery/counters.cpp
  recovery/desk.cpp recovery/device_recovery.cpp recovery/links.cpp recovery/listener.cpp
  recovery/log.cpp recovery/outage.cpp recovery/peer.cpp
  recovery/peer_calls.cpp recovery/peer_fences.cpp recovery/peer_moves.cpp recovery/peer_turns.cpp
  recovery/peer_words.cpp recovery/poller.cpp recovery/rail.cpp recovery/socket.cpp recovery/supervisor.cpp
  recovery/tcp_control.cpp recovery/turns.cpp)
target_link_libraries(rebound_recovery PUBLIC rebound_transport PkgConfig::UCX Threads::Threads)

add_library(rebound_ucx OBJECT
  ucx/abi/abi.cpp ucx/abi/cache.cpp ucx/abi/mismatch.cpp ucx/boundary.cpp ucx/discovery.cpp
  ucx/endpoint.cpp ucx/iface.cpp ucx/iface_ops.cpp ucx/md.cpp ucx/module.cpp ucx/rails.cpp
  ucx/settings.cpp)
target_link_libraries(rebound_ucx PUBLIC rebound_recovery)
# UCX and the background thread hold pointers into the module until the process ends. Functions are
# bound lazily, so that a UCX which lacks one is refused by its version.
set(module_options LINKER:-z,nodelete LINKER:-z,lazy
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/ucx/exports.map)
target_link_options(rebound_ucx INTERFACE ${module_options})

# Of UCX's libraries it names only libucp, which brings the rest. Otherwise a preloaded module would
# put its own libuct under a program's libucp from another prefix.
add_library(uct_rebound SHARED $<TARGET_OBJECTS:rebound_ucx> $<TARGET_OBJECTS:rebound_recovery>)
set(libucp ${UCX_LINK_LIBRARIES})
list(FILTER libucp INCLUDE REGEX "/libucp[^/]*$")
target_link_libraries(uct_rebound PRIVATE rebound_transport ${libucp} Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(uct_rebound PRIVATE ${module_options})
set_target_properties(uct_rebound PROPERTIES SOVERSION 0)

add_subdirectory(preload)
add_subdirectory(cli)

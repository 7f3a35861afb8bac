# Instruments everything that the project builds. scripts/sanitize runs the tests on such a build.
set(REBOUND_SANITIZER "" CACHE STRING "address (with undefined), thread, or fuzzer (for tests/fuzz)")

if(NOT REBOUND_SANITIZER)
  return()
elseif(REBOUND_SANITIZER STREQUAL address)
  set(sanitizers address,undefined)
  # Beside ASan, GCC's UBSan can report only to stderr, where a child's words may go unread. ASan
  # reports a trap like any other error.
  add_compile_options(-fsanitize-undefined-trap-on-error)
elseif(REBOUND_SANITIZER STREQUAL thread)
  set(sanitizers thread)
  # TSan does not model fences, which can only add reports.
  add_compile_options(-Wno-tsan)
  # The emulated NIC's locks and atomics would order the threads that use it, as no real NIC does,
  # and so hide races. And what is preloaded reaches shells too, where TSan's runtime crashes.
  function(exempt_preloads)
    foreach(target hns_emu_nic hns-emu-driver rebound_preload)
      target_compile_options(${target} PRIVATE -fno-sanitize=thread)
      target_link_options(${target} PRIVATE -fno-sanitize=thread)
    endforeach()
    # With tail calls, TSan sees the program, not the driver, close a descriptor.
    set_source_files_properties(${PROJECT_SOURCE_DIR}/emulator/driver/libc.cpp
      TARGET_DIRECTORY hns-emu-driver PROPERTIES COMPILE_OPTIONS -foptimize-sibling-calls)
  endfunction()
  cmake_language(DEFER CALL exempt_preloads)
elseif(REBOUND_SANITIZER STREQUAL fuzzer)
  set(sanitizers address,undefined,fuzzer-no-link)
else()
  message(FATAL_ERROR "REBOUND_SANITIZER is ${REBOUND_SANITIZER}, not address, thread or fuzzer")
endif()

# Assertions stay on, with the standard library's own.
set(CMAKE_CXX_FLAGS_RELWITHDEBINFO "-O1 -g1 -D_GLIBCXX_ASSERTIONS")
add_compile_options(-fsanitize=${sanitizers} -fno-sanitize-recover=all -fno-omit-frame-pointer)
add_link_options(-fsanitize=${sanitizers})

find_library(IBVERBS_LIBRARY ibverbs REQUIRED)

add_executable(emulator_verbs_test
  checks_test.cpp
  events_test.cpp
  faults_test.cpp
  loss_test.cpp
  node.cpp
  outage.cpp
  processes_test.cpp
  stages_test.cpp
  transfer_test.cpp
  variants_test.cpp
  watchers_test.cpp)
target_link_libraries(emulator_verbs_test PRIVATE GTest::gtest_main hns_emu_probe ${IBVERBS_LIBRARY})
target_compile_options(emulator_verbs_test PRIVATE -O1 -g1) # Quicker to build.
add_dependencies(emulator_verbs_test hns-emu)

function(add_emulator_test name)
  add_test(NAME emulator.${name} COMMAND ${ARGN})
  set_tests_properties(emulator.${name} PROPERTIES TIMEOUT 300)
endfunction()

# Runs the GoogleTest cases that match `filter`, under hns-emu with the remaining arguments.
function(add_verbs_test name filter)
  add_emulator_test(${name} $<TARGET_FILE:hns-emu> ${ARGN} --
    $<TARGET_FILE:emulator_verbs_test> --gtest_filter=${filter})
endfunction()

set(resets --fault reset --every 30 --down 60)
add_verbs_test(transfer Transfer.* --devices 2)
add_verbs_test(checks Checks.*)
add_verbs_test(events Events.*)
add_verbs_test(processes Processes.*)
add_verbs_test(stages Stages.* ${resets})
add_verbs_test(long_reset LongReset.* --fault reset --every 50 --down 20000)
add_verbs_test(many_resets ManyResets.* --fault reset --every 15 --down 5)
add_verbs_test(loss Loss.* --devices 2 --target hns_0 ${resets})
foreach(flavor upstream proposal openeuler)
  add_verbs_test(flavor.${flavor} Flavor.${flavor} --flavor ${flavor} ${resets})
endforeach()

foreach(suite Faults GidChange Rename Final)
  string(TOLOWER ${suite} name)
  add_verbs_test(${name} ${suite}.* --devices 2 --log ${name}.jsonl)
  set_tests_properties(emulator.${name} PROPERTIES ENVIRONMENT FAULT_LOG=${name}.jsonl)
endforeach()

add_verbs_test(quiet Quiet.* --devices 2 --flavor proposal)
add_verbs_test(usage Usage.* --devices 2)
add_verbs_test(cut_ip CutIp.* --devices 2 --cut-ip)
add_verbs_test(window Window.* --window 86400000)
add_verbs_test(hip08 Hip08.* --chip hip08)
add_verbs_test(no_srq NoSrq.* --no-srq)
add_verbs_test(max_qp MaxQp.* --devices 2 --max-qp 3)
add_verbs_test(counts Counts.*)
add_verbs_test(provider Provider.* --flavor openeuler --provider openeuler)
add_verbs_test(flavor.linux-6.1 Kernel.LateRevocation --flavor linux-6.1)
add_verbs_test(flavor.linux-2021 Kernel.EarlyFalse* --flavor linux-2021)
add_verbs_test(flavor.openeuler-4.19 Kernel.Early* --flavor openeuler-4.19)
add_verbs_test(flavor.openeuler-5.10 Kernel.AFreed* --flavor openeuler-5.10)
add_verbs_test(flavor.port-events Kernel.PortEvents --flavor port-events)

foreach(script command_line watchers)
  add_emulator_test(${script} ${CMAKE_CURRENT_SOURCE_DIR}/${script}_test.sh
    $<TARGET_FILE:hns-emu> $<TARGET_FILE:emulator_verbs_test>)
endforeach()
foreach(group verbs ucx)
  add_emulator_test(tools.${group} ${CMAKE_CURRENT_SOURCE_DIR}/tools_test.sh
    $<TARGET_FILE:hns-emu> ${group})
endforeach()

# Debian's MPI libraries run on Debian's UCX. The tests of conda-forge's make their own build.
if(NOT UCX_LIBDIR MATCHES "^/usr/lib")
  return()
endif()

find_package(PkgConfig REQUIRED)
pkg_check_modules(OPENMPI REQUIRED IMPORTED_TARGET ompi-c)
pkg_check_modules(MPICH REQUIRED IMPORTED_TARGET mpich)

function(add_workload program library)
  add_executable(${program}.${library} ${program}.cpp)
  target_compile_definitions(${program}.${library} PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  target_include_directories(${program}.${library} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${program}.${library} PRIVATE Threads::Threads ${ARGN})
  set_target_properties(${program}.${library} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

find_library(OSHMEM oshmem HINTS ${OPENMPI_LIBRARY_DIRS} REQUIRED)
add_workload(mpi_workload openmpi4 PkgConfig::OPENMPI)
add_workload(shmem_workload openmpi4 ${OSHMEM} PkgConfig::OPENMPI)
add_workload(mpi_workload mpich4 PkgConfig::MPICH)
# clang-tidy need see the source only once.
set_target_properties(mpi_workload.mpich4 PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

# Registers it with the function that `add` names.
function(add_script_test name script)
  cmake_language(CALL ${add} NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${ARGN})
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT BUILD_DIR=${CMAKE_BINARY_DIR} TIMEOUT 900 PROCESSORS 2)
  if(name MATCHES "\\.(openmpi5\\.|mpich5\\.|compatibility)")
    set_tests_properties(${name} PROPERTIES FIXTURES_REQUIRED conda_mpi)
    set_property(TEST ${name} APPEND PROPERTY LABELS conda)
  endif()
endfunction()

set(add add_test)
add_script_test(programs.install install ${CMAKE_CXX_COMPILER})
set_tests_properties(programs.install PROPERTIES FIXTURES_SETUP conda_mpi LABELS conda)

# add_case(LIBRARY CASE RECOVERIES [SIZE]): the emulator's flavours take turns.
set(flavors upstream proposal openeuler)
macro(add_case library case)
  list(POP_FRONT flavors flavor)
  list(APPEND flavors ${flavor})
  add_script_test(${group}.${library}.${case} emulated ${library} ${case} ${flavor} ${ARGN})
endmacro()

set(group programs)
foreach(library openmpi4 openmpi5 mpich4 mpich5)
  add_case(${library} two_sided 5)
  add_case(${library} other_hosts 5)
  add_case(${library} host_without_rebound 0)
endforeach()
foreach(library openmpi4 openmpi5)
  add_case(${library} one_sided 5 2000)
  add_case(${library} openshmem 5 5000)
endforeach()
add_case(mpich4 one_sided 5 100)
add_case(mpich5 one_sided 5 100)
add_case(openmpi4 mpi4py 10 40)
add_case(openmpi4 lammps 10 1500)
add_script_test(programs.compatibility compatibility)

set(add add_soak_test)
add_script_test(rig.soak.programs rig)
set(group programs.soak)
add_case(openmpi5 one_sided 10 1000000)
# Otherwise Open MPI takes a lock on the target for each fetch, and the workers mostly wait for it.
set_property(TEST programs.soak.openmpi5.one_sided APPEND PROPERTY
  ENVIRONMENT OMPI_MCA_osc_ucx_acc_single_intrinsic=1 EVERY_MS=400)
add_case(openmpi4 one_sided 20 20000)
add_case(openmpi4 lammps 100 10000)

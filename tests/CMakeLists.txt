find_package(GTest REQUIRED)

add_subdirectory(emulator)
add_subdirectory(cli)
add_subdirectory(mpi)
add_subdirectory(rig)

# Preloaded into every process of a job, so it links nothing but the C library.
add_library(rebound_preload MODULE preload.cpp)
target_compile_options(rebound_preload PRIVATE -fno-exceptions)
target_link_options(rebound_preload PRIVATE LINKER:--as-needed)
target_link_libraries(rebound_preload PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

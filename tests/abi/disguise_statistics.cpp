// Preloaded, this gives the running UCX a function that it has only if built with statistics.
extern "C" [[gnu::visibility("default")]] void ucs_stats_node_alloc() {}

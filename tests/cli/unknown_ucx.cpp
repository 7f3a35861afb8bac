// Preloaded, this makes the running UCX claim a version that does not exist.
extern "C" [[gnu::visibility("default")]] void ucp_get_version(unsigned* major, unsigned* minor,
                                                               unsigned* release) {
  *major = 1;
  *minor = 99;
  *release = 0;
}

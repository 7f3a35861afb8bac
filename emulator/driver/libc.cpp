// The C library calls through which programs reach the kernel's RDMA drivers.
//
// Each replacement is bound to its symbol by an assembler name, so that it does not clash with the
// declarations, attributes and inline wrappers in the system headers.
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "driver/command.hpp"
#include "driver/files.hpp"
#include "driver/ip.hpp"
#include "driver/netlink.hpp"
#include "driver/replace.hpp"
#include "driver/run.hpp"
#include "driver/usage.hpp"

/// The next definition of a C library function.
#define NEXT(function)                                            \
  [] {                                                            \
    static std::atomic<void*> found;                              \
    if (found == nullptr) found = dlsym(RTLD_NEXT, #function);    \
    return reinterpret_cast<decltype(&::function)>(found.load()); \
  }()

namespace hns_emu {

namespace {

bool is_own_status(const char* path) {
  return path != nullptr && std::strcmp(path, "/proc/self/status") == 0;
}

File* mapped_file(int flags, int fd) {
  return (flags & MAP_ANONYMOUS) == 0 ? uverbs_file(fd) : nullptr;
}

}  // namespace

static_assert(sizeof(off_t) == 8, "the functions named ...64 are taken to be the plain ones");

// `mode` is a variadic argument of open. On the supported ABIs it arrives like a fixed one.
REPLACE(int, openat, (int folder, const char* path, int flags, mode_t mode)) {
  if (is_own_status(path)) return amend_status(NEXT(openat)(folder, path, flags, mode));
  const Redirected target(path);
  if (target.node() == kNone) return NEXT(openat)(folder, target.get(), flags, mode);
  return NEXT(access)(target.get(), F_OK) == 0 ? open_node(target.node(), flags) : -1;
}

REPLACE(int, open, (const char* path, int flags, mode_t mode)) {
  const Redirected target(path);
  if (target.node() == kNone && !is_own_status(path)) return NEXT(open)(target.get(), flags, mode);
  return replaced_openat(AT_FDCWD, path, flags, mode);
}

REPLACE(int, close, (int fd)) {
  release_descriptor(fd);
  return NEXT(close)(fd);
}

REPLACE(ssize_t, write, (int fd, const void* data, size_t size)) {
  File* file = uverbs_file(fd);
  if (file == nullptr) return NEXT(write)(fd, data, size);
  const int error = execute_command(*file, {static_cast<const std::byte*>(data), size});
  if (error == 0) return static_cast<ssize_t>(size);
  errno = error;
  return -1;
}

REPLACE(ssize_t, read, (int fd, void* data, size_t size)) {
  EventFile* file = event_file(fd);
  return file != nullptr ? read_event(*file, data, size) : NEXT(read)(fd, data, size);
}

REPLACE(void*, found_mmap,
        (void* address, size_t size, int protection, int flags, int fd, off_t at)) {
  File* file = mapped_file(flags, fd);
  if (file != nullptr) return map_node(*file, address, size, protection, at);
  return NEXT(mmap)(address, size, protection, flags, fd, at);
}

// UCX looks mmap up with dlsym and overwrites the code that it finds, which would cut the driver
// out. So dlsym gets the function above, under a version of our own. Linked callers ask for the C
// library's version (of x86-64 or aarch64), and come here first.
REPLACE(void*, linked_mmap,
        (void* address, size_t size, int protection, int flags, int fd, off_t at)) {
  File* file = mapped_file(flags, fd);
  if (file != nullptr) return map_node(*file, address, size, protection, at);
  auto* volatile patchable = replaced_found_mmap;
  return patchable(address, size, protection, flags, fd, at);
}
__asm__(".symver found_mmap, mmap@@HNS_EMU");
__asm__(".symver linked_mmap, mmap@GLIBC_2.2.5");
__asm__(".symver linked_mmap, mmap@GLIBC_2.17");
__asm__(".symver linked_mmap, mmap64@GLIBC_2.2.5");
__asm__(".symver linked_mmap, mmap64@GLIBC_2.17");

REPLACE(int, fstat, (int fd, struct stat* status)) {
  const int result = NEXT(fstat)(fd, status);
  if (const File* file = uverbs_file(fd); file != nullptr && result == 0) {
    status->st_mode = S_IFCHR | DEFFILEMODE;
    status->st_rdev = makedev(kNodeMajor, kFirstNodeMinor + file->node);
  }
  return result;
}

/// With RDMA netlink out of the way, libibverbs looks for devices in sysfs.
REPLACE(int, socket, (int family, int type, int protocol)) {
  if (family == AF_NETLINK && protocol == NETLINK_RDMA && run_folder() != nullptr) {
    errno = EPROTONOSUPPORT;
    return -1;
  }
  return NEXT(socket)(family, type, protocol);
}

REPLACE(int, bind, (int fd, const sockaddr* address, socklen_t size)) {
  if (const auto result = join_announcements(fd, address, size)) return *result;
  return on_loopback(NEXT(bind), fd, address, size);
}

REPLACE(int, connect, (int fd, const sockaddr* address, socklen_t size)) {
  silence_if_cut_off(fd, address, size);
  return on_loopback(NEXT(connect), fd, address, size);
}

REPLACE(int, stat, (const char* path, struct stat* status)) {
  return NEXT(stat)(Redirected(path).get(), status);
}

REPLACE(int, access, (const char* path, int mode)) {
  return NEXT(access)(Redirected(path).get(), mode);
}

REPLACE(FILE*, fopen, (const char* path, const char* mode)) {
  if (!is_own_status(path)) return NEXT(fopen)(Redirected(path).get(), mode);
  const int fd = replaced_open(path, O_RDONLY | O_CLOEXEC, 0);
  return fd >= 0 ? fdopen(fd, "r") : nullptr;
}

REPLACE(DIR*, opendir, (const char* path)) {
  return NEXT(opendir)(Redirected(path).get());
}

REPLACE(ssize_t, readlink, (const char* path, char* target, size_t size)) {
  return NEXT(readlink)(Redirected(path).get(), target, size);
}

REPLACE(char*, realpath, (const char* path, char* resolved)) {
  return NEXT(realpath)(Redirected(path).get(), resolved);
}

REPLACE(int, inotify_add_watch, (int fd, const char* path, uint32_t mask)) {
  return NEXT(inotify_add_watch)(fd, Redirected(path).get(), mask);
}

// Other names for the same calls: large-file, fortified, and those of older C libraries.
ALSO_REPLACE(open64, open);
ALSO_REPLACE(__open_2, open);
ALSO_REPLACE(__open64_2, open);
ALSO_REPLACE(openat64, openat);
ALSO_REPLACE(fstat64, fstat);
ALSO_REPLACE(stat64, stat);
ALSO_REPLACE(fopen64, fopen);

int versioned_stat(int, const char* path, struct stat* status) EXPORT_AS(__xstat);
int versioned_stat(int, const char* path, struct stat* status) {
  return replaced_stat(path, status);
}

int versioned_fstat(int, int fd, struct stat* status) EXPORT_AS(__fxstat);
int versioned_fstat(int, int fd, struct stat* status) {
  return replaced_fstat(fd, status);
}

}  // namespace hns_emu

#include "driver/files.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <cstring>

#include "driver/conduct.hpp"
#include "driver/run.hpp"
#include "nic/events.hpp"
#include "nic/lifetime.hpp"

namespace hns_emu {
namespace {

constexpr int kMaxDescriptors = 1 << 20;

/// For each descriptor: 0, a uverbs file's slot + 1, or the negative of an event file's slot + 1.
std::atomic<int16_t> descriptors[kMaxDescriptors];
static_assert(kMaxFiles < INT16_MAX);
std::atomic<int> descriptors_end;

int entry_for(int fd) {
  return fd >= 0 && fd < kMaxDescriptors ? descriptors[fd].load() : 0;
}

void note_inheritance() {
  for (int fd = 0; fd < descriptors_end; ++fd) {
    if (File* file = uverbs_file(fd)) file->is_inherited = true;
  }
}

/// A forked child has the sockets, but the objects remain its parent's.
void forget_descriptors() {
  for (int fd = 0; fd < descriptors_end; ++fd) descriptors[fd] = 0;
}

int fail(int error) {
  errno = error;
  return -1;
}

void* refuse_mapping(int error) {
  errno = error;
  return MAP_FAILED;
}

/// Creates an object, and a descriptor that stands for it. Returns the descriptor, or -1.
template <class T, class Fill>
int open_descriptor(const Owner& owner, Greeting::Kind kind, Fill fill) {
  UniqueFd socket = connect_to_supervisor();
  const int fd = socket.get();
  if (!socket) return -1;
  if (fd >= kMaxDescriptors) return fail(EMFILE);
  const T* object = create<T>(owner, kNone, [&](T& fresh) { return fill(fresh, fd); });
  if (object == nullptr) return -1;
  greet(socket, {kind, ref_to(*object)});

  int end = descriptors_end;
  while (end <= fd && !descriptors_end.compare_exchange_weak(end, fd + 1)) {
  }
  if (end == 0) pthread_atfork(note_inheritance, nullptr, forget_descriptors);
  const int entry = static_cast<int>(slot_of(*object)) + 1;
  descriptors[fd] = static_cast<int16_t>(kind == Greeting::Kind::kUverbs ? entry : -entry);
  return socket.release();
}

/// Plain memory: doorbells are noticed in the verbs that ring them.
void* map_doorbell_page(File& file, void* address, size_t size, int protection) {
  void* page = mmap(address, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page != MAP_FAILED && file.doorbell_page == 0) {
    file.doorbell_page = reinterpret_cast<uint64_t>(page);
  }
  return page;
}

void* map_reset_page(const File& file, void* address, size_t size) {
  const UniqueFd page = open_reset_page(file.owner.device);
  // By now the name may lead to the page of the device's next life.
  if (stage_of(file) == Stage::kGone) return refuse_mapping(EIO);
  note_reset_page(file);
  return page ? mmap(address, size, PROT_READ, MAP_SHARED, page.get(), 0) : MAP_FAILED;
}

}  // namespace

File* uverbs_file(int fd) {
  const int entry = entry_for(fd);
  return entry > 0 ? &fabric().files[entry - 1] : nullptr;
}

EventFile* event_file(int fd) {
  const int entry = entry_for(fd);
  return entry < 0 ? &fabric().event_files[-entry - 1] : nullptr;
}

int open_node(uint32_t node, int flags) {
  if (!join_run()) return -1;
  const uint32_t device = node % fabric().device_count;
  const Owner owner{own_pid(), device, fabric().devices[device].epoch()};
  if (fabric().devices[device].label != node) return fail(ENOENT);
  const int fd = open_descriptor<File>(owner, Greeting::Kind::kUverbs, [&](File& file, int) {
    file.owner.file = file.serial;
    file.node = node;
    file.has_context = file.is_closed = false;
    file.is_inherited = (flags & O_CLOEXEC) == 0;
    file.doorbell_page = file.pinned_pages = 0;
    std::ranges::fill(file.record_pages, File::RecordPage{});
    return true;
  });
  if (fd < 0) return fail(errno == EIO ? ENOENT : errno);
  if ((flags & O_CLOEXEC) == 0) fcntl(fd, F_SETFD, 0);
  return fd;
}

uint64_t reset_page_key() {
  return getpagesize();
}

void* map_node(File& file, void* address, size_t size, int protection, off_t offset) {
  if (!file.has_context) return refuse_mapping(EINVAL);
  if (is_revoked(file)) return refuse_mapping(stage_of(file) == Stage::kGone ? EIO : EPERM);
  if (size > static_cast<size_t>(getpagesize())) return refuse_mapping(EINVAL);

  if (offset == 0) return map_doorbell_page(file, address, size, protection);
  if (!model().flavor.page.exists || static_cast<uint64_t>(offset) != reset_page_key() ||
      (protection & (PROT_WRITE | PROT_EXEC)) != 0) {
    return refuse_mapping(EINVAL);
  }
  return map_reset_page(file, address, size);
}

EventFile* open_event_file(const File& parent, bool is_channel) {
  return event_file(open_descriptor<EventFile>(parent.owner, Greeting::Kind::kEvents,
                                               [&](EventFile& file, int fd) {
                                                 const std::lock_guard lock(file.lock);
                                                 file.fd = fd;
                                                 file.is_channel = is_channel;
                                                 file.readable = file.hung_up = false;
                                                 file.count = 0;
                                                 return true;
                                               }));
}

ssize_t read_event(EventFile& file, void* data, size_t size) {
  // A completion event is the first field of an async one.
  const size_t event_size =
      file.is_channel ? sizeof(ib_uverbs_comp_event_desc) : sizeof(ib_uverbs_async_event_desc);
  if (size < event_size) return fail(EINVAL);
  const int fd = file.fd;
  for (bool connected = true; event_file(fd) == &file;) {
    EventFile::Event event{};
    const Taken taken = take_event(file, event);
    if (taken == Taken::kEvent) {
      const ib_uverbs_async_event_desc description{event.user_handle, event.type};
      std::memcpy(data, &description, event_size);
      return static_cast<ssize_t>(event_size);
    }
    if (taken == Taken::kHungUp || !connected) return fail(EIO);

    // Blocks, restarts and cancels just as a read of this descriptor would.
    char byte = 0;
    const ssize_t peeked = recv(fd, &byte, 1, MSG_PEEK);
    if (peeked < 0 && errno != ECONNRESET) return -1;
    connected = peeked > 0;
  }
  return fail(EBADF);
}

void release_descriptor(int fd) {
  // A child of vfork shares this table with its parent, and has run no fork handler.
  if (entry_for(fd) == 0 || getpid() != own_pid()) return;
  File* file = uverbs_file(fd);
  EventFile* events = event_file(fd);
  descriptors[fd] = 0;
  if (events != nullptr) return destroy(*events);
  watch_close(*file);
  file->is_closed = true;
  if (!file->is_inherited) close_file(*file);
}

}  // namespace hns_emu

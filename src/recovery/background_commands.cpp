// What the background thread does for `rebound pause` and `rebound resume`.
#include "recovery/background.hpp"
#include "recovery/log.hpp"

namespace rebound::recovery {
namespace {

namespace command = protocol::command;

// By GUID. Listing opens no device, and fails while the kernel's verbs module is unloaded.
std::map<uint64_t, std::string> listed_devices() {
  std::map<uint64_t, std::string> names;
  const transport::DeviceList list(ibv_get_device_list(nullptr));
  if (!list && errno != ENOSYS) transport::throw_error(errno, "ibv_get_device_list");
  for (size_t i = 0; list && list[i]; ++i) names[ibv_get_device_guid(list[i])] = list[i]->name;
  return names;
}

}  // namespace

Supervisor* Background::find(uint64_t guid) const {
  const auto found = std::ranges::find(supervisors_, guid, &Shared::guid);
  return found == supervisors_.end() ? nullptr : found->supervisor.get();
}

void Background::open_desk() try {
  desk_.emplace(poller_, [this](const Desk::Words& request) { return obey(request); });
} catch (const std::system_error& error) {
  warn(std::string("'rebound pause' will not reach this process: ") + error.what());
}

Desk::Outcome Background::obey(const Desk::Words& request) {
  const bool resuming = request[0] == command::kResume;
  if (request.size() < 2 || (!resuming && request[0] != command::kPause)) {
    return Desk::at_once({command::kUnsupported});
  }
  const std::set<uint64_t> guids = devices_called(request[1], resuming);
  if (guids.empty()) return Desk::at_once({command::kNoSuchDevice});
  if (resuming) return Desk::at_once({resume(guids)});
  pause(*guids.begin(), request[1]);
  return [this, guid = *guids.begin()](Time now) { return outcome_of_pause(guid, now); };
}

// Reloading a driver can take a name away, or give it to another device. So several devices
// can have been paused under one name.
std::set<uint64_t> Background::devices_called(const std::string& name, bool resuming) {
  std::set<uint64_t> listed, paused, opened;
  for (const auto& [guid, its_name] : listed_devices()) {
    if (its_name == name) listed.insert(guid);
  }
  const std::lock_guard lock(mutex_);
  for (const auto& [guid, names] : paused_) {
    if (names.contains(name)) paused.insert(guid);
  }
  for (const Shared& shared : supervisors_) {
    if (shared.supervisor->device().info().name == name) opened.insert(shared.guid());
  }
  if (!paused.empty() && (resuming || listed.empty())) return paused;
  return listed.empty() ? opened : listed;
}

// Only this thread destroys supervisors, so it may use one without the mutex.
void Background::pause(uint64_t guid, const std::string& name) {
  std::unique_lock lock(mutex_);
  paused_[guid].insert(name);
  Supervisor* supervisor = find(guid);
  lock.unlock();
  if (supervisor) supervisor->pause();
}

std::optional<Desk::Words> Background::outcome_of_pause(uint64_t guid, Time now) {
  std::unique_lock lock(mutex_);
  if (!paused_.contains(guid)) return Desk::Words{command::kOverruled};
  Supervisor* supervisor = find(guid);
  lock.unlock();
  if (!supervisor) return Desk::Words{command::kUnused};
  if (supervisor->at_rest(now)) return Desk::Words{command::kClosed};
  return std::nullopt;
}

const char* Background::resume(const std::set<uint64_t>& guids) {
  const auto listed = listed_devices();
  const char* outcome = command::kUnused;
  for (const uint64_t guid : guids) {
    std::unique_lock lock(mutex_);
    const bool was_paused = paused_.erase(guid) != 0;
    Supervisor* supervisor = find(guid);
    lock.unlock();
    if (!supervisor) continue;
    if (!was_paused) return command::kNotPaused;
    supervisor->resume();
    if (outcome != command::kAwaited) {
      outcome = listed.contains(guid) ? command::kResumed : command::kAwaited;
    }
  }
  return outcome;
}

}  // namespace rebound::recovery

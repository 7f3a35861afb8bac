#include "supervisor/worker.hpp"

#include <map>

#include "supervisor/system.hpp"

namespace hns_emu {

std::jthread start_worker(Worklist& list, std::function<Time(uint32_t slot)> attend) {
  return start_thread([&list, attend = std::move(attend)](const std::stop_token& stop) {
    const std::stop_callback wake(stop, [&] { list.ring(); });
    std::map<uint32_t, Time> due;
    for (;;) {
      const uint32_t ticket = list.take_all([&](uint32_t slot) { due[slot] = Time{}; });
      if (stop.stop_requested()) return;
      const Time start = now();
      Time next = kNever;
      for (auto& [slot, time] : due) {
        if (time <= start) time = attend(slot);
        next = std::min(next, time);
      }
      std::erase_if(due, [](const auto& entry) { return entry.second == kNever; });
      list.wait(ticket, next);
    }
  });
}

}  // namespace hns_emu

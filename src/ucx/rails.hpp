#pragma once

#include <set>
#include <vector>

#include "recovery/background.hpp"
#include "ucx/settings.hpp"

namespace rebound::ucx {

// The ports that a device's interfaces may move to. It keeps their devices open.
class Rails {
 public:
  Rails(const transport::DeviceInfo& device, const Settings& settings);

  // An interface's rails: `home`, and then the others in order of preference.
  std::vector<recovery::Berth> berths(recovery::Supervisor& supervisor,
                                      const transport::Port& home) const;
  // Where its process listens. That is the same for every interface, so that one port will do.
  std::set<protocol::Ip> hosts(const transport::Port& home) const;

 private:
  struct Spare {
    const transport::Port* port;
    recovery::Background::Supervised supervisor;
  };

  std::vector<Spare> spares_;
  std::set<protocol::Ip> hosts_;
};

}  // namespace rebound::ucx

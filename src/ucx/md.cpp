#include "ucx/md.hpp"

#include <cstring>

#include "recovery/counters.hpp"
#include "recovery/log.hpp"
#include "transport/mappings.hpp"
#include "ucx/boundary.hpp"

namespace rebound::ucx {
namespace {

using transport::Pinning;
using transport::Region;

recovery::Background::Supervised supervise(const transport::DeviceInfo& device,
                                           const Settings& settings) {
  recovery::counters(settings.counters_dir.c_str());
  return recovery::Background::get().supervise(device, settings.recovery_timeout);
}

}  // namespace

Md::Md(const transport::DeviceInfo& device, const RawSettings& settings)
    : device_(device),
      settings_(settings),
      rails_(device, settings_),
      supervisor_(supervise(device, settings_)),
      cache_(supervisor_->device().pins(), settings.cache) {}

ucs_status_t Md::query(uct_md_attr_t& attributes) {
  attributes = {};
  attributes.cap.flags =
      UCT_MD_FLAG_REG | UCT_MD_FLAG_NEED_MEMH | UCT_MD_FLAG_NEED_RKEY | UCT_MD_FLAG_INVALIDATE;
  attributes.cap.max_reg = SIZE_MAX;
  attributes.cap.reg_mem_types = attributes.cap.access_mem_types = UCS_BIT(UCS_MEMORY_TYPE_HOST);
  attributes.reg_cost = ucs_linear_func_make(180e-9, 0);  // A hit in the cache.
  attributes.rkey_packed_size = sizeof(protocol::Key);
  std::memset(&attributes.local_cpus, 0xff, sizeof attributes.local_cpus);
  return UCS_OK;
}

// UCP aborts if this fails, so an outage only puts the hardware's part off until first use.
ucs_status_t Md::add_region(void* address, size_t length, unsigned flags, uct_mem_h& region) {
  transport::Regions& regions = supervisor_->device().regions();
  Pinning pinning = Pinning::kDone;
  const auto release = [this](transport::Pin* pin) { cache_.release(*pin); };
  std::unique_ptr<transport::Pin, decltype(release)> pin(cache_.acquire(address, length, pinning),
                                                         release);
  if (pin) {
    Region& added = regions.add(*pin, address, length,
                                {(flags & UCT_MD_MEM_ACCESS_REMOTE_PUT) != 0,
                                 (flags & UCT_MD_MEM_ACCESS_REMOTE_ATOMIC) != 0});
    // Registering now gives the packed key a hint, and the peer need not ask.
    pinning = regions.ensure(added);
    // The CPU stores a peer's puts, and would fault where the kernel has not vouched.
    if (pinning == Pinning::kLater && !transport::is_writable(address, length)) {
      pinning = Pinning::kUnmapped;
    }
    if (pinning == Pinning::kDone || pinning == Pinning::kLater) {
      region = &added;
      std::ignore = pin.release();
      return UCS_OK;
    }
    regions.remove(added);
  }
  if ((flags & UCT_MD_MEM_FLAG_HIDE_ERRORS) == 0) {
    REBOUND_LOG(ERROR, "cannot register " + std::to_string(length) + " bytes: " + explain(pinning));
  }
  return pinning == Pinning::kOverLimit ? UCS_ERR_EXCEEDS_LIMIT : UCS_ERR_IO_ERROR;
}

ucs_status_t Md::remove_region(uct_mem_h region, bool invalidate) {
  if (!region) return UCS_ERR_INVALID_PARAM;
  transport::Pin& pin = static_cast<Region*>(region)->shared_pin();
  const std::vector<uint64_t> grantees =
      supervisor_->device().regions().remove(*static_cast<Region*>(region));
  // Deregistering would not do: others may share the pin, and its key would soon be reused.
  if (invalidate && !grantees.empty())
    recovery::Background::get().break_links(*supervisor_, grantees);
  cache_.release(pin);
  return UCS_OK;
}

recovery::Background::Opened Md::open_interface(const std::string& port,
                                                const transport::BufferLayout& layout) {
  const auto found = std::ranges::find(ports(), port, &transport::Port::resource);
  if (found == ports().end()) throw Error(UCS_ERR_NO_DEVICE, "there is no port " + port);
  return recovery::Background::get().open(
      *supervisor_, rails_.berths(*supervisor_, *found), rails_.hosts(*found),
      settings_.control_ports,
      {layout, settings_.recovery_timeout, settings_.share_receives, settings_.failback_delay});
}

ucs_status_t pack_key(uct_mem_h region, bool revocable, void* packed) {
  const protocol::Key key = static_cast<const Region*>(region)->key(revocable);
  std::memcpy(packed, &key, sizeof key);
  return UCS_OK;
}

ucs_status_t unpack_key(const void* packed, uct_rkey_t& key) {
  const auto unpacked = protocol::read_key(packed);
  if (!unpacked) throw Error(UCS_ERR_INVALID_PARAM, "this is not a packed key");
  key = reinterpret_cast<uct_rkey_t>(new protocol::Key(*unpacked));
  return UCS_OK;
}

ucs_status_t release_key(uct_rkey_t key) {
  delete &key_of(key);
  return UCS_OK;
}

}  // namespace rebound::ucx

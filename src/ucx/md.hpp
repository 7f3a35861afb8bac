#pragma once

#include <memory>
#include <string>

#include "recovery/background.hpp"
#include "ucx/abi/cache.hpp"
#include "ucx/rails.hpp"

namespace rebound::ucx {

// UCT's memory domain: one device. A memory handle is a transport::Region.
class Md : public abi::MdBase {
 public:
  // `device` is one that discover() lists.
  Md(const transport::DeviceInfo& device, const RawSettings& settings);

  uct_md_h handle() { return reinterpret_cast<uct_md_h>(static_cast<abi::Md*>(this)); }
  const std::vector<transport::Port>& ports() const { return device_.ports; }

  static ucs_status_t query(uct_md_attr_t& attributes);
  ucs_status_t add_region(void* address, size_t length, unsigned flags, uct_mem_h& region);
  // With `invalidate`, it returns only when no revocable key can reach the memory any more.
  ucs_status_t remove_region(uct_mem_h region, bool invalidate);

  recovery::Background::Opened open_interface(const std::string& port,
                                              const transport::BufferLayout& layout);

 private:
  const transport::DeviceInfo& device_;
  const Settings settings_;
  const Rails rails_;
  const recovery::Background::Supervised supervisor_;
  abi::Cache cache_;
};

// An unpacked key points to a protocol::Key.
ucs_status_t pack_key(uct_mem_h region, bool revocable, void* packed);
ucs_status_t unpack_key(const void* packed, uct_rkey_t& key);
ucs_status_t release_key(uct_rkey_t key);

inline const protocol::Key& key_of(uct_rkey_t key) {
  return *reinterpret_cast<const protocol::Key*>(key);
}

}  // namespace rebound::ucx

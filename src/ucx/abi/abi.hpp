#pragma once

#include <optional>
#include <string>

#include "ucx/abi/imports.hpp"

// The seam: only this folder knows UCX's versions and private layouts.
namespace rebound::ucx::abi {

// Why the UCX in this process is not the one that these layouts describe, if it is not.
std::optional<std::string> mismatch();

// Makes the component and its transport known to UCX.
void register_transport();
uct_component_h component();

// The settings that fill CacheSettings.
ucs_config_field_t* cache_table();

// Fills `values` from the UCX_ variables that the table names, and from ucx.conf.
ucs_status_t read_settings(void* values, ucs_config_field_t* table);

// Sets up the part of an interface that UCX owns, and takes it down again.
class IfaceBase : public Iface {
 public:
  IfaceBase(const uct_iface_ops_t& operations, uct_md_h domain, uct_worker_h owner,
            const uct_iface_params_t& params, const uct_iface_config_t& settings);
  IfaceBase(const IfaceBase&) = delete;
  IfaceBase& operator=(const IfaceBase&) = delete;
  ~IfaceBase();

  // Clears the attributes, and sets those that UCX fills in or that only some versions have.
  void begin_query(uct_iface_attr_t& attributes);
};

// Sets up the part of a memory domain that UCX owns.
struct MdBase : Md {
  MdBase();
};

}  // namespace rebound::ucx::abi

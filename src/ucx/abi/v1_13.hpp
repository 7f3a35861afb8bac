#pragma once

#include <ucs/config/parser.h>
#include <ucs/type/class.h>
#include <uct/api/uct.h>

#include <array>

// The private layouts of UCX 1.13, built without statistics. Only their order and sizes matter.
namespace rebound::ucx::abi {

// uct_component
struct Component {
  char name[UCT_COMPONENT_NAME_MAX];
  ucs_status_t (*list_mds)(uct_component_h, uct_md_resource_desc_t**, unsigned*);
  ucs_status_t (*open_md)(uct_component_h, const char*, const uct_md_config_t*, uct_md_h*);
  ucs_status_t (*open_cm)();
  ucs_status_t (*unpack_key)(uct_component_h, const void*, uct_rkey_t*, void**);
  ucs_status_t (*key_to_pointer)();
  ucs_status_t (*release_key)(uct_component_h, uct_rkey_t, void*);
  ucs_config_global_list_entry_t md_settings;
  ucs_config_global_list_entry_t cm_settings;
  ucs_list_link_t transports;
  ucs_list_link_t link;
  uint64_t flags;
  void (*publish_md)(uct_md_h);
};

// uct_tl_device_resource
struct TlDevice {
  char name[UCT_DEVICE_NAME_MAX];
  uct_device_type_t type;
  ucs_sys_device_t system_device;
};

// uct_tl
struct Tl {
  char name[UCT_TL_NAME_MAX];
  ucs_status_t (*list_devices)(uct_md_h, TlDevice**, unsigned*);
  ucs_status_t (*open_iface)(uct_md_h, uct_worker_h, const uct_iface_params_t*,
                             const uct_iface_config_t*, uct_iface_h*);
  ucs_config_global_list_entry_t settings;
  ucs_list_link_t link;
};

// uct_md_mem_dereg_params
struct DeregParams {
  static constexpr uint64_t kHasFlags = 2;
  static constexpr unsigned kInvalidate = 1;

  uint64_t fields;
  unsigned flags;
  uct_mem_h handle;
  uct_completion_t* completion;
};

// uct_md_mkey_pack_params
struct PackParams {
  static constexpr uint64_t kHasFlags = 1;
  static constexpr unsigned kInvalidate = 1;

  uint64_t fields;
  unsigned flags;
};

// uct_md_ops
struct MdOps {
  void (*close)(uct_md_h);
  ucs_status_t (*query)(uct_md_h, uct_md_attr_t*);
  ucs_status_t (*allocate)();
  ucs_status_t (*free)();
  ucs_status_t (*advise)();
  ucs_status_t (*add_region)(uct_md_h, void*, size_t, unsigned, uct_mem_h*);
  ucs_status_t (*remove_region)(uct_md_h, const DeregParams*);
  ucs_status_t (*query_memory)();
  ucs_status_t (*pack_key)(uct_md_h, uct_mem_h, const PackParams*, void*);
  int (*reaches_sockaddr)();
  ucs_status_t (*detect_memory_type)();
};

// uct_md
struct Md {
  const MdOps* ops;
  Component* component;
};

// uct_iface_config
struct IfaceSettings {
  ucs_config_names_array_t allocation_methods;
  int failure_log_level;
  size_t max_endpoints;
};

// uct_md_rcache_config
struct CacheSettings {
  size_t alignment;
  unsigned event_priority;
  uint64_t overhead;
  unsigned long max_regions;
  size_t max_size;
  size_t max_unreleased;
  int purge_on_fork;
};

// uct_iface_internal_ops
struct InternalOps;

// uct_base_iface
struct Iface : uct_iface_t {
  struct Handler {
    uct_am_callback_t call;
    void* argument;
    uint32_t flags;
  };

  const InternalOps* internal_ops;
  uct_md_h md;
  uct_worker_h worker;
  std::array<Handler, UCT_AM_ID_MAX> handlers;
  uct_am_tracer_t tracer;
  void* tracer_argument;
  uct_error_handler_t error_handler;
  void* error_handler_argument;
  uint32_t error_handler_flags;
  std::array<uint32_t, 2> progress_callback;
  unsigned progress_flags;
  unsigned allocation_method_count;
  std::array<uct_alloc_method_t, UCT_ALLOC_METHOD_LAST> allocation_methods;
  ucs_log_level_t failure_log_level;
  size_t max_endpoints;
};

}  // namespace rebound::ucx::abi

// Exported by libuct and libucs, but declared in no installed header.
struct ucs_rcache_params;
#pragma GCC visibility push(default)
extern "C" {
extern ucs_class_t uct_base_iface_t_class;
extern const rebound::ucx::abi::InternalOps uct_base_iface_internal_ops;
extern ucs_config_field_t uct_iface_config_table[];
extern ucs_config_field_t uct_md_config_rcache_table[];

void uct_component_register(rebound::ucx::abi::Component*);
void uct_tl_register(rebound::ucx::abi::Component*, rebound::ucx::abi::Tl*);
ucs_status_t uct_base_iface_t_init(rebound::ucx::abi::Iface*, ucs_class_t*, int*,
                                   const uct_iface_ops_t*, const rebound::ucx::abi::InternalOps*,
                                   uct_md_h, uct_worker_h, const uct_iface_params_t*,
                                   const uct_iface_config_t*);
void uct_base_iface_query(rebound::ucx::abi::Iface*, uct_iface_attr_t*);
void uct_base_iface_progress_enable(uct_iface_h, unsigned);
void uct_base_iface_progress_disable(uct_iface_h, unsigned);
ucs_status_t uct_iface_handle_ep_err(uct_iface_h, uct_ep_h, ucs_status_t);
void uct_md_set_rcache_params(ucs_rcache_params*, const rebound::ucx::abi::CacheSettings*);
void* ucs_calloc(size_t, size_t, const char*);
}
#pragma GCC visibility pop

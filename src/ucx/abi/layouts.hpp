#pragma once

#include <ucs/config/parser.h>
#include <ucs/type/class.h>
#include <uct/api/uct.h>

#include <array>

#define REBOUND_UCX UCT_VERNO_MINOR
#if UCT_VERNO_MAJOR != 1 || REBOUND_UCX < 13 || REBOUND_UCX > 22
#error "Rebound builds for UCX 1.13 to 1.22"
#endif

// The private layouts of each UCX release, built without statistics. Only their order and sizes
// matter. scripts/check-abi compares them with a source tree.
namespace rebound::ucx::abi {

// An entry of a table whose arguments Rebound never looks at.
using Stub = ucs_status_t (*)();

inline ucs_status_t unsupported() {
  return UCS_ERR_UNSUPPORTED;
}

struct Component {
  char name[UCT_COMPONENT_NAME_MAX];
  ucs_status_t (*list_mds)(uct_component_h, uct_md_resource_desc_t**, unsigned*);
  ucs_status_t (*open_md)(uct_component_h, const char*, const uct_md_config_t*, uct_md_h*);
  Stub open_cm = unsupported;
#if REBOUND_UCX >= 19
  ucs_status_t (*unpack_key)(uct_component_h, const void*, const void* params, uct_rkey_t*, void**);
#else
  ucs_status_t (*unpack_key)(uct_component_h, const void*, uct_rkey_t*, void**);
#endif
  Stub key_to_pointer = unsupported;
  ucs_status_t (*release_key)(uct_component_h, uct_rkey_t, void*);
#if REBOUND_UCX >= 16
  ucs_status_t (*compare_keys)(uct_component_h, uct_rkey_t, uct_rkey_t, const void* params, int*);
#endif
  ucs_config_global_list_entry_t md_settings;
  ucs_config_global_list_entry_t cm_settings;
  ucs_list_link_t transports;
  ucs_list_link_t link;
  uint64_t flags;
  void (*publish_md)(uct_md_h);
};

struct TlDevice {
  char name[UCT_DEVICE_NAME_MAX];
  uct_device_type_t type;
  ucs_sys_device_t system_device;
};

struct Tl {
  char name[UCT_TL_NAME_MAX];
  ucs_status_t (*list_devices)(uct_md_h, TlDevice**, unsigned*);
  ucs_status_t (*open_iface)(uct_md_h, uct_worker_h, const uct_iface_params_t*,
                             const uct_iface_config_t*, uct_iface_h*);
  ucs_config_global_list_entry_t settings;
  ucs_list_link_t link;
};

// Of each structure that UCX passes in, only the beginning that Rebound uses is declared.
struct RegParams {
  static constexpr uint64_t kHasFlags = 1;

  uint64_t fields;
  uint64_t flags;
};

struct DeregParams {
  static constexpr uint64_t kHasFlags = 2;
  static constexpr unsigned kInvalidate = 1;

  uint64_t fields;
  unsigned flags;
  uct_mem_h handle;
  uct_completion_t* completion;
};

struct PackParams {
  static constexpr uint64_t kHasFlags = 1;
  static constexpr unsigned kInvalidateRma = 1;
  static constexpr unsigned kInvalidateAtomics = REBOUND_UCX >= 15 ? 2 : 0;

  uint64_t fields;
  unsigned flags;
};

struct ReachParams {
  static constexpr uint64_t kHasDevice = 1;
  static constexpr uint64_t kHasScope = 16;
  static constexpr unsigned kSameDevice = 0;

  uint64_t fields;
  const uct_device_addr_t* device;
  const uct_iface_addr_t* iface;
  char* explanation;
  size_t explanation_size;
  unsigned scope;
};

struct ConnectedParams {
  static constexpr uint64_t kHasIface = 2;

  uint64_t fields;
  const uct_device_addr_t* device;
  const uct_iface_addr_t* iface;
};

#if REBOUND_UCX >= 14
struct MdAttributes {
  static constexpr uint64_t kInvalidatesRma = REBOUND_UCX >= 15 ? 1 << 11 : 0;
  static constexpr uint64_t kInvalidatesAtomics = REBOUND_UCX >= 15 ? 1 << 12 : 0;

  uint64_t fields;
  uint64_t max_allocation;
  size_t max_region;
  uint64_t flags;
  // Each of these is a set of memory types.
  uint64_t registers;
#if REBOUND_UCX >= 15
  uint64_t registers_lazily;
#endif
  uint64_t cacheable;
#if REBOUND_UCX >= 18
  uint64_t registers_globally;
#endif
  uint64_t detects;
  uint64_t allocates;
  uint64_t accesses;
  uint64_t exports_dmabuf;
  ucs_linear_func_t region_cost;
  char component[UCT_COMPONENT_NAME_MAX];
  size_t key_size;
  ucs_cpu_set_t near_cpus;
  size_t exported_key_size;
  char global_id[UCT_MD_GLOBAL_ID_MAX];
#if REBOUND_UCX >= 16
  size_t region_alignment;
#endif
};
using RegArgument = const RegParams*;
#else
using MdAttributes = uct_md_attr_t;
using RegArgument = unsigned;
#endif

struct MdOps {
  void (*close)(uct_md_h);
  ucs_status_t (*query)(uct_md_h, MdAttributes*);
  Stub allocate = unsupported;
  Stub free = unsupported;
  Stub advise;
  ucs_status_t (*add_region)(uct_md_h, void*, size_t, RegArgument, uct_mem_h*);
  ucs_status_t (*remove_region)(uct_md_h, const DeregParams*);
  Stub query_memory = unsupported;
#if REBOUND_UCX >= 16
  ucs_status_t (*pack_key)(uct_md_h, uct_mem_h, void*, size_t, const PackParams*, void*);
#else
  ucs_status_t (*pack_key)(uct_md_h, uct_mem_h, const PackParams*, void*);
#endif
#if REBOUND_UCX >= 14
  Stub attach = unsupported;
#endif
#if REBOUND_UCX < 16
  int (*reaches_sockaddr)() = [] { return 0; };
#endif
  Stub detect_memory_type = unsupported;
#if REBOUND_UCX >= 21
  Stub pack_for_gpu = unsupported;
#endif
};

struct Md {
  const MdOps* ops;
  Component* component;
};

struct IfaceSettings {
  struct {
    uct_alloc_method_t* items;
    unsigned count;
  } allocation_methods;
  int failure_log_level;
  size_t max_endpoints;
};

// From 1.16 on, the cache and its settings are UCP's.
struct CacheSettings {
#if REBOUND_UCX < 16
  size_t alignment;
  unsigned event_priority;
  uint64_t overhead;
  unsigned long max_regions;
  size_t max_size;
  size_t max_unreleased;
  int purge_on_fork;
#endif
};

struct CostQuery {
  static constexpr uint64_t kHasOperation = 1, kWantsBeforePost = 1 << 5, kWantsAfterPost = 1 << 6,
                            kWantsAtTarget = 1 << 7,
                            kWantsLatency = 1 << (REBOUND_UCX >= 19 ? 10 : 9);
  enum Operation : uint32_t {
    kMessageBuffered = 1,
    kPutBuffered = 4,
    kPut,
    kGetBuffered = 7,
    kGet
  };

  uint64_t fields;
  Operation operation;
  ucs_memory_type_t near_memory;
  ucs_memory_type_t far_memory;
  ucs_sys_device_t near_device;
  ucs_sys_device_t far_device;
  double before_post;
  double after_post;
  double at_target;
  uct_ppn_bandwidth_t bandwidth;
#if REBOUND_UCX >= 19
  uct_ppn_bandwidth_t path_bandwidth;
#endif
  ucs_linear_func_t latency;
};

#define REBOUND_UCX_QUERIES_MORE (REBOUND_UCX == 20 || REBOUND_UCX >= 22)

struct InternalOps {
#if REBOUND_UCX_QUERIES_MORE
  ucs_status_t (*query_more)(uct_iface_h, void* attributes);
#endif
  ucs_status_t (*estimate_performance)(uct_iface_h, void* attributes);
  void (*publish)(uct_iface_h);
#if REBOUND_UCX == 20
  Stub pack_for_gpu = unsupported;
#endif
  Stub query_endpoint = unsupported;
  Stub invalidate_endpoint = unsupported;
#if REBOUND_UCX >= 14
  Stub connect_to_endpoint = unsupported;
#endif
#if REBOUND_UCX >= 15
  int (*reaches)(uct_iface_h, const ReachParams*);
#endif
#if REBOUND_UCX >= 16
  int (*is_connected)(uct_ep_h, const ConnectedParams*);
#endif
#if REBOUND_UCX >= 20
  Stub gpu_endpoint = unsupported;
#endif
#if REBOUND_UCX >= 22
  Stub put_scattered = unsupported;
#endif
};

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

#pragma once

#include "ucx/abi/layouts.hpp"

// What libuct and libucs export, but no installed header declares. Each is weak, so that a UCX
// without it is refused by the module, with the cause, and not by the dynamic linker.
#define REBOUND_IMPORT(name) asm(#name) __attribute__((weak, visibility("default")))

#if REBOUND_UCX >= 17
#pragma weak ucs_config_doc_nop  // Every table of settings points to it.
#endif

struct ucs_rcache_params;

namespace rebound::ucx {

extern ucs_class_t uct_base_iface_t_class REBOUND_IMPORT(uct_base_iface_t_class);
extern ucs_config_field_t uct_iface_config_table[] REBOUND_IMPORT(uct_iface_config_table);

void uct_component_register(abi::Component*) REBOUND_IMPORT(uct_component_register);
void uct_tl_register(abi::Component*, abi::Tl*) REBOUND_IMPORT(uct_tl_register);
ucs_status_t uct_base_iface_t_init(abi::Iface*, ucs_class_t*, int*, const uct_iface_ops_t*,
                                   const abi::InternalOps*, uct_md_h, uct_worker_h,
                                   const uct_iface_params_t*, const uct_iface_config_t*)
    REBOUND_IMPORT(uct_base_iface_t_init);
void uct_base_iface_query(abi::Iface*, uct_iface_attr_t*) REBOUND_IMPORT(uct_base_iface_query);
ucs_status_t uct_base_iface_estimate_perf(uct_iface_h, void*)
    REBOUND_IMPORT(uct_base_iface_estimate_perf);
void uct_base_iface_progress_enable(uct_iface_h, unsigned)
    REBOUND_IMPORT(uct_base_iface_progress_enable);
void uct_base_iface_progress_disable(uct_iface_h, unsigned)
    REBOUND_IMPORT(uct_base_iface_progress_disable);
ucs_status_t uct_iface_handle_ep_err(uct_iface_h, uct_ep_h, ucs_status_t)
    REBOUND_IMPORT(uct_iface_handle_ep_err);
void* ucs_calloc(size_t, size_t, const char*) REBOUND_IMPORT(ucs_calloc);

#if REBOUND_UCX < 16
extern ucs_config_field_t uct_md_config_rcache_table[] REBOUND_IMPORT(uct_md_config_rcache_table);
void uct_md_set_rcache_params(ucs_rcache_params*, const abi::CacheSettings*)
    REBOUND_IMPORT(uct_md_set_rcache_params);
#endif
#if REBOUND_UCX_QUERIES_MORE
ucs_status_t uct_iface_base_query_v2(uct_iface_h, void*) REBOUND_IMPORT(uct_iface_base_query_v2);
#endif

}  // namespace rebound::ucx

// Applies a macro to the name of each of the above.
#define REBOUND_EACH_IMPORT(APPLY)       \
  APPLY(uct_base_iface_t_class)          \
  APPLY(uct_iface_config_table)          \
  APPLY(uct_component_register)          \
  APPLY(uct_tl_register)                 \
  APPLY(uct_base_iface_t_init)           \
  APPLY(uct_base_iface_query)            \
  APPLY(uct_base_iface_estimate_perf)    \
  APPLY(uct_base_iface_progress_enable)  \
  APPLY(uct_base_iface_progress_disable) \
  APPLY(uct_iface_handle_ep_err)         \
  APPLY(ucs_calloc)                      \
  REBOUND_EACH_RELEASE_IMPORT(APPLY)

#if REBOUND_UCX < 16
#define REBOUND_EACH_RELEASE_IMPORT(APPLY) \
  APPLY(uct_md_config_rcache_table) APPLY(uct_md_set_rcache_params)
#elif REBOUND_UCX_QUERIES_MORE
#define REBOUND_EACH_RELEASE_IMPORT(APPLY) APPLY(uct_iface_base_query_v2)
#else
#define REBOUND_EACH_RELEASE_IMPORT(APPLY)
#endif

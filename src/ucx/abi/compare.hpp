#pragma once

// The program behind scripts/check-abi. It is compiled against the private headers of a UCX source
// tree, and is no part of the module.
#include <ucs/memory/rcache.h>
#include <uct/base/uct_component.h>
#include <uct/base/uct_iface.h>
#include <uct/base/uct_md.h>

#include "ucx/abi/imports.hpp"
#include "ucx/abi/shape.hpp"

namespace rebound::ucx::abi {

// One declared member for each of UCX's. A member that both lack belongs to another release.
#define FIELD(ours, theirs) \
  findings.compare(structure, #theirs, REBOUND_MEMBER(Ours, ours), REBOUND_MEMBER(Theirs, theirs))
// UCX allocates a `PREFIX`, so it may be longer than what is declared.
#define PREFIX(ours, theirs) \
  using Ours = ours;         \
  using Theirs = theirs;     \
  const char* structure = #theirs
#define WHOLE(ours, theirs) \
  PREFIX(ours, theirs);     \
  findings.compare(structure, "size", std::to_string(sizeof(Ours)), std::to_string(sizeof(Theirs)))
#define VALUE(ours, theirs) \
  findings.compare(#theirs, "value", std::to_string(ours), std::to_string(theirs))
#define IMPORT(name) \
  findings.compare(#name, "type", shape<decltype(ucx::name)>(), shape<decltype(::name)>());

inline void compare_component(Findings& findings) {
  {
    WHOLE(Component, uct_component);
    FIELD(name, name);
    FIELD(list_mds, query_md_resources);
    FIELD(open_md, md_open);
    FIELD(open_cm, cm_open);
    FIELD(unpack_key, rkey_unpack);
    FIELD(key_to_pointer, rkey_ptr);
    FIELD(release_key, rkey_release);
    FIELD(compare_keys, rkey_compare);
    FIELD(md_settings, md_config);
    FIELD(cm_settings, cm_config);
    FIELD(transports, tl_list);
    FIELD(link, list);
    FIELD(flags, flags);
    FIELD(publish_md, md_vfs_init);
  }
  {
    WHOLE(TlDevice, uct_tl_device_resource);
    FIELD(name, name);
    FIELD(type, type);
    FIELD(system_device, sys_device);
  }
  {
    WHOLE(Tl, uct_tl);
    FIELD(name, name);
    FIELD(list_devices, query_devices);
    FIELD(open_iface, iface_open);
    FIELD(settings, config);
    FIELD(link, list);
  }
}

inline void compare_md(Findings& findings) {
  {
    WHOLE(Md, uct_md);
    FIELD(ops, ops);
    FIELD(component, component);
  }
  {
    WHOLE(MdOps, uct_md_ops);
    FIELD(close, close);
    FIELD(query, query);
    FIELD(allocate, mem_alloc);
    FIELD(free, mem_free);
    FIELD(advise, mem_advise);
    FIELD(add_region, mem_reg);
    FIELD(remove_region, mem_dereg);
    FIELD(query_memory, mem_query);
    FIELD(pack_key, mkey_pack);
    FIELD(attach, mem_attach);
    FIELD(reaches_sockaddr, is_sockaddr_accessible);
    FIELD(detect_memory_type, detect_memory_type);
    FIELD(pack_for_gpu, mem_elem_pack);
  }
#if REBOUND_UCX >= 14
  {
    PREFIX(MdAttributes, uct_md_attr_v2_t);
    FIELD(fields, field_mask);
    FIELD(max_allocation, max_alloc);
    FIELD(max_region, max_reg);
    FIELD(flags, flags);
    FIELD(registers, reg_mem_types);
    FIELD(registers_lazily, reg_nonblock_mem_types);
    FIELD(cacheable, cache_mem_types);
    FIELD(registers_globally, gva_mem_types);
    FIELD(detects, detect_mem_types);
    FIELD(allocates, alloc_mem_types);
    FIELD(accesses, access_mem_types);
    FIELD(exports_dmabuf, dmabuf_mem_types);
    FIELD(region_cost, reg_cost);
    FIELD(component, component_name);
    FIELD(key_size, rkey_packed_size);
    FIELD(near_cpus, local_cpus);
    FIELD(exported_key_size, exported_mkey_packed_size);
    FIELD(global_id, global_id);
    FIELD(region_alignment, reg_alignment);
  }
#endif
#if REBOUND_UCX >= 15
  VALUE(MdAttributes::kInvalidatesRma, UCT_MD_FLAG_INVALIDATE_RMA);
  VALUE(MdAttributes::kInvalidatesAtomics, UCT_MD_FLAG_INVALIDATE_AMO);
#endif
#if REBOUND_UCX < 16
  {
    WHOLE(CacheSettings, uct_md_rcache_config);
    FIELD(alignment, alignment);
    FIELD(event_priority, event_prio);
    FIELD(overhead, overhead);
    FIELD(max_regions, max_regions);
    FIELD(max_size, max_size);
    FIELD(max_unreleased, max_unreleased);
    FIELD(purge_on_fork, purge_on_fork);
  }
#endif
}

inline void compare_region_params(Findings& findings) {
#if REBOUND_UCX >= 14
  {
    PREFIX(RegParams, uct_md_mem_reg_params);
    FIELD(fields, field_mask);
    FIELD(flags, flags);
    VALUE(Ours::kHasFlags, UCT_MD_MEM_REG_FIELD_FLAGS);
  }
#endif
  {
    PREFIX(DeregParams, uct_md_mem_dereg_params);
    FIELD(fields, field_mask);
    FIELD(flags, flags);
    FIELD(handle, memh);
    FIELD(completion, comp);
    VALUE(Ours::kHasFlags, UCT_MD_MEM_DEREG_FIELD_FLAGS);
    VALUE(Ours::kInvalidate, UCT_MD_MEM_DEREG_FLAG_INVALIDATE);
  }
  {
    PREFIX(PackParams, uct_md_mkey_pack_params);
    FIELD(fields, field_mask);
    FIELD(flags, flags);
    VALUE(Ours::kHasFlags, UCT_MD_MKEY_PACK_FIELD_FLAGS);
#if REBOUND_UCX >= 15
    VALUE(Ours::kInvalidateRma, UCT_MD_MKEY_PACK_FLAG_INVALIDATE_RMA);
    VALUE(Ours::kInvalidateAtomics, UCT_MD_MKEY_PACK_FLAG_INVALIDATE_AMO);
#else
    VALUE(Ours::kInvalidateRma, UCT_MD_MKEY_PACK_FLAG_INVALIDATE);
#endif
  }
}

inline void compare_iface(Findings& findings) {
  {
    WHOLE(Iface, uct_base_iface);
    FIELD(ops, super.ops);
    FIELD(internal_ops, internal_ops);
    FIELD(md, md);
    FIELD(worker, worker);
    FIELD(handlers, am);
    FIELD(tracer, am_tracer);
    FIELD(tracer_argument, am_tracer_arg);
    FIELD(error_handler, err_handler);
    FIELD(error_handler_argument, err_handler_arg);
    FIELD(error_handler_flags, err_handler_flags);
    FIELD(progress_callback, prog);
    FIELD(progress_flags, progress_flags);
    FIELD(allocation_method_count, config.num_alloc_methods);
    FIELD(allocation_methods, config.alloc_methods);
    FIELD(failure_log_level, config.failure_level);
    FIELD(max_endpoints, config.max_num_eps);
  }
  {
    WHOLE(Iface::Handler, uct_am_handler);
    FIELD(call, cb);
    FIELD(argument, arg);
    FIELD(flags, flags);
  }
  {
    WHOLE(IfaceSettings, uct_iface_config);
    FIELD(allocation_methods, alloc_methods);
    FIELD(failure_log_level, failure);
    FIELD(max_endpoints, max_num_eps);
  }
}

inline void compare_internal_ops(Findings& findings) {
  {
    WHOLE(InternalOps, uct_iface_internal_ops);
    FIELD(query_more, iface_query_v2);
    FIELD(estimate_performance, iface_estimate_perf);
    FIELD(publish, iface_vfs_refresh);
    FIELD(pack_for_gpu, iface_mem_element_pack);
    FIELD(query_endpoint, ep_query);
    FIELD(invalidate_endpoint, ep_invalidate);
    FIELD(connect_to_endpoint, ep_connect_to_ep_v2);
    FIELD(reaches, iface_is_reachable_v2);
    FIELD(is_connected, ep_is_connected);
    FIELD(gpu_endpoint, ep_get_device_ep);
    FIELD(put_scattered, ep_put_sgl_zcopy);
  }
  {
    PREFIX(CostQuery, uct_perf_attr_t);
    FIELD(fields, field_mask);
    FIELD(operation, operation);
    FIELD(before_post, send_pre_overhead);
    FIELD(after_post, send_post_overhead);
    FIELD(at_target, recv_overhead);
    FIELD(latency, latency);
    VALUE(Ours::kHasOperation, UCT_PERF_ATTR_FIELD_OPERATION);
    VALUE(Ours::kWantsBeforePost, UCT_PERF_ATTR_FIELD_SEND_PRE_OVERHEAD);
    VALUE(Ours::kWantsAfterPost, UCT_PERF_ATTR_FIELD_SEND_POST_OVERHEAD);
    VALUE(Ours::kWantsAtTarget, UCT_PERF_ATTR_FIELD_RECV_OVERHEAD);
    VALUE(Ours::kWantsLatency, UCT_PERF_ATTR_FIELD_LATENCY);
    VALUE(Ours::kMessageBuffered, UCT_EP_OP_AM_BCOPY);
    VALUE(Ours::kPutBuffered, UCT_EP_OP_PUT_BCOPY);
    VALUE(Ours::kPut, UCT_EP_OP_PUT_ZCOPY);
    VALUE(Ours::kGetBuffered, UCT_EP_OP_GET_BCOPY);
    VALUE(Ours::kGet, UCT_EP_OP_GET_ZCOPY);
  }
#if REBOUND_UCX >= 15
  {
    PREFIX(ReachParams, uct_iface_is_reachable_params);
    FIELD(fields, field_mask);
    FIELD(device, device_addr);
    FIELD(iface, iface_addr);
    FIELD(explanation, info_string);
    FIELD(explanation_size, info_string_length);
    FIELD(scope, scope);
    VALUE(Ours::kHasDevice, UCT_IFACE_IS_REACHABLE_FIELD_DEVICE_ADDR);
    VALUE(Ours::kHasScope, UCT_IFACE_IS_REACHABLE_FIELD_SCOPE);
    VALUE(Ours::kSameDevice, UCT_IFACE_REACHABILITY_SCOPE_DEVICE);
  }
#endif
#if REBOUND_UCX >= 16
  {
    PREFIX(ConnectedParams, uct_ep_is_connected_params);
    FIELD(fields, field_mask);
    FIELD(device, device_addr);
    FIELD(iface, iface_addr);
    VALUE(Ours::kHasIface, UCT_EP_IS_CONNECTED_FIELD_IFACE_ADDR);
  }
#endif
}

// Prints each difference, and returns whether there was none.
inline bool compare() {
  Findings findings;
  compare_component(findings);
  compare_md(findings);
  compare_region_params(findings);
  compare_iface(findings);
  compare_internal_ops(findings);
  REBOUND_EACH_IMPORT(IMPORT)
  return findings.conclude();
}

}  // namespace rebound::ucx::abi

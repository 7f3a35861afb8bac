// Fills UCX's private tables with the module's version-free classes.
#include "ucx/abi/abi.hpp"

#include <ucs/sys/string.h>

#include "ucx/boundary.hpp"
#include "ucx/costs.hpp"
#include "ucx/discovery.hpp"
#include "ucx/iface.hpp"
#include "ucx/md.hpp"

namespace rebound::ucx::abi {
namespace {

// Nothing shows at load time that a fork has added entries to the end of a table. It finds stubs.
template <class Table>
struct WithSpares {
  Table table;
  std::array<Stub, 4> spares{unsupported, unsupported, unsupported, unsupported};
};

ucx::Md& domain_of(uct_md_h md) {
  return *static_cast<ucx::Md*>(reinterpret_cast<Md*>(md));
}

// UCX frees the list.
template <class Item, class Source, class Fill>
ucs_status_t hand_over(const std::vector<Source>& sources, Item** items, unsigned* count,
                       Fill fill) {
  *items = static_cast<Item*>(ucs_calloc(sources.size(), sizeof(Item), "rebound resources"));
  if (!*items) return UCS_ERR_NO_MEMORY;
  *count = static_cast<unsigned>(sources.size());
  for (size_t i = 0; i < sources.size(); ++i) fill((*items)[i], sources[i]);
  return UCS_OK;
}

ucs_status_t list_mds(uct_component_h, uct_md_resource_desc_t** list, unsigned* count) {
  return guarded([&] {
    return hand_over(discover().listed, list, count,
                     [](auto& item, const transport::DeviceInfo& device) {
                       ucs_strncpy_zero(item.md_name, device.name.c_str(), sizeof item.md_name);
                     });
  });
}

ucs_status_t open_md(uct_component_h, const char* name, const uct_md_config_t* settings,
                     uct_md_h* md) {
  return guarded([&] {
    for (const transport::DeviceInfo& device : discover().listed) {
      if (device.name.substr(0, UCT_MD_NAME_MAX - 1) != name) continue;
      Md* opened = new ucx::Md(device, *reinterpret_cast<const RawSettings*>(settings));
      *md = reinterpret_cast<uct_md_h>(opened);
      return UCS_OK;
    }
    return UCS_ERR_NO_DEVICE;
  });
}

ucs_status_t list_devices(uct_md_h md, TlDevice** list, unsigned* count) {
  return hand_over(domain_of(md).ports(), list, count, [](auto& item, const transport::Port& port) {
    ucs_strncpy_zero(item.name, port.resource.c_str(), sizeof item.name);
    item.type = UCT_DEVICE_TYPE_NET;
    item.system_device = UCS_SYS_DEVICE_ID_UNKNOWN;
  });
}

ucs_status_t open_iface(uct_md_h md, uct_worker_h worker, const uct_iface_params_t* params,
                        const uct_iface_config_t* settings, uct_iface_h* iface) {
  return guarded([&] {
    *iface = new ucx::Iface(domain_of(md), worker, *params, *settings);
    return UCS_OK;
  });
}

ucs_status_t query_md(uct_md_h, MdAttributes* attributes) {
#if REBOUND_UCX >= 14
  uct_md_attr_t plain;
  const ucs_status_t status = ucx::Md::query(plain);
  attributes->flags =
      plain.cap.flags | MdAttributes::kInvalidatesRma | MdAttributes::kInvalidatesAtomics;
  attributes->max_region = plain.cap.max_reg;
  attributes->registers = attributes->cacheable = plain.cap.reg_mem_types;
  attributes->accesses = plain.cap.access_mem_types;
  attributes->region_cost = plain.reg_cost;
  attributes->key_size = plain.rkey_packed_size;
  attributes->near_cpus = plain.local_cpus;
#if REBOUND_UCX >= 16
  // As rc_verbs. UCP wants the cost of a miss in its cache, and knows that of a hit.
  attributes->region_cost = ucs_linear_func_make(16e-6, 0.06e-9);
  attributes->region_alignment = 1;
#endif
  return status;
#else
  return ucx::Md::query(*attributes);
#endif
}

template <class Params>
unsigned flags_of(const Params* params) {
  return (params->fields & Params::kHasFlags) != 0 ? static_cast<unsigned>(params->flags) : 0;
}

[[maybe_unused]] unsigned flags_of(unsigned flags) {
  return flags;
}

ucs_status_t add_region(uct_md_h md, void* address, size_t length, RegArgument how,
                        uct_mem_h* handle) {
  // Before 1.17, UCP's cache hands out a region whatever rights it was registered with.
  const unsigned flags = flags_of(how) | (REBOUND_UCX < 17 ? UCT_MD_MEM_ACCESS_ALL : 0);
  return guarded([&] { return domain_of(md).add_region(address, length, flags, *handle); });
}

ucs_status_t remove_region(uct_md_h md, const DeregParams* params) {
  const bool invalidate = (flags_of(params) & DeregParams::kInvalidate) != 0;
  return guarded([&] {
    const ucs_status_t status = domain_of(md).remove_region(params->handle, invalidate);
    if (invalidate && status == UCS_OK) complete(*params->completion, UCS_OK);
    return status;
  });
}

#if REBOUND_UCX >= 16
ucs_status_t pack(uct_md_h, uct_mem_h handle, void*, size_t, const PackParams* params, void* to) {
#else
ucs_status_t pack(uct_md_h, uct_mem_h handle, const PackParams* params, void* to) {
#endif
  constexpr unsigned kRevocable = PackParams::kInvalidateRma | PackParams::kInvalidateAtomics;
  return pack_key(handle, (flags_of(params) & kRevocable) != 0, to);
}

#if REBOUND_UCX >= 19
ucs_status_t unpack(uct_component_h, const void* from, const void*, uct_rkey_t* key,
                    void** handle) {
#else
ucs_status_t unpack(uct_component_h, const void* from, uct_rkey_t* key, void** handle) {
#endif
  *handle = nullptr;
  return guarded([&] { return unpack_key(from, *key); });
}

Travel travel_of(const CostQuery& query) {
  if ((query.fields & CostQuery::kHasOperation) == 0) return Travel::kShortFrame;
  switch (query.operation) {
    case CostQuery::kMessageBuffered:
    case CostQuery::kPutBuffered:
      return Travel::kLongFrame;
    case CostQuery::kPut:
      return Travel::kWrite;
    case CostQuery::kGetBuffered:
    case CostQuery::kGet:
      return Travel::kRead;
  }
  return Travel::kShortFrame;
}

ucs_status_t estimate_costs(uct_iface_h iface, void* attributes) {
  const ucs_status_t status = uct_base_iface_estimate_perf(iface, attributes);
  auto& query = *static_cast<CostQuery*>(attributes);
  const Costs costs = costs_of(travel_of(query));
  if ((query.fields & CostQuery::kWantsBeforePost) != 0) query.before_post = costs.before_post;
  if ((query.fields & CostQuery::kWantsAfterPost) != 0) query.after_post = costs.after_post;
  if ((query.fields & CostQuery::kWantsAtTarget) != 0) query.at_target = costs.at_target;
  if ((query.fields & CostQuery::kWantsLatency) != 0) query.latency.c += costs.extra_latency;
  return status;
}

#if REBOUND_UCX >= 15
// UCP asks about the same device to learn whether the peer is on this host.
int reaches(uct_iface_h iface, const ReachParams* params) {
  if ((params->fields & ReachParams::kHasDevice) == 0 ||
      iface->ops.iface_is_reachable(iface, params->device, nullptr) == 0) {
    return 0;
  }
  if ((params->fields & ReachParams::kHasScope) == 0 || params->scope != ReachParams::kSameDevice) {
    return 1;
  }
  const protocol::PortAddress& near = static_cast<ucx::Iface*>(iface)->core().port().address;
  const auto far = protocol::load<protocol::PortAddress>(params->device);
  return int{near.gid == far.gid && near.lid == far.lid};
}
#endif

#if REBOUND_UCX >= 16
int is_connected(uct_ep_h ep, const ConnectedParams* params) {
  return int{(params->fields & ConnectedParams::kHasIface) != 0 && params->iface &&
             static_cast<Endpoint*>(ep)->far.token ==
                 protocol::load<protocol::InterfaceAddress>(params->iface).token};
}

// The hints are left out: keys to one region are equal, whichever epoch they were packed in.
ucs_status_t compare_keys(uct_component_h, uct_rkey_t first, uct_rkey_t second, const void*,
                          int* order) {
  const uint64_t left = key_of(first).region;
  const uint64_t right = key_of(second).region;
  *order = int{left > right} - int{left < right};
  return UCS_OK;
}
#endif

constexpr WithSpares<MdOps> kMdOps{{
    .close = [](uct_md_h md) { delete &domain_of(md); },
    .query = query_md,
    .advise = [] { return UCS_OK; },
    .add_region = add_region,
    .remove_region = remove_region,
    .pack_key = pack,
}};

constexpr WithSpares<InternalOps> kInternalOps{{
#if REBOUND_UCX_QUERIES_MORE
    .query_more = uct_iface_base_query_v2,
#endif
    .estimate_performance = estimate_costs,
    .publish = [](uct_iface_h) {},
#if REBOUND_UCX >= 15
    .reaches = reaches,
#endif
#if REBOUND_UCX >= 16
    .is_connected = is_connected,
#endif
}};

Component rebound_component {
  .name = "rebound", .list_mds = list_mds, .open_md = open_md, .unpack_key = unpack,
  .release_key = [](uct_component_h, uct_rkey_t key, void*) { return release_key(key); },
#if REBOUND_UCX >= 16
  .compare_keys = compare_keys,
#endif
  .md_settings = {"Rebound memory domain", "REBOUND_", settings_table, sizeof(RawSettings)},
  .cm_settings = {"", "", nullptr, 0}, .publish_md = [](uct_md_h) {},
};

ucs_config_field_t iface_table[] = {
    {"", "", nullptr, 0, UCS_CONFIG_TYPE_TABLE(uct_iface_config_table)},
    {},
};

Tl rebound_tl{
    .name = "rebound",
    .list_devices = list_devices,
    .open_iface = open_iface,
    .settings = {"Rebound transport", "REBOUND_", iface_table, sizeof(IfaceSettings)},
};

}  // namespace

void register_transport() {
  ucs_list_head_init(&rebound_component.transports);
  uct_component_register(&rebound_component);
  uct_tl_register(&rebound_component, &rebound_tl);
}

uct_component_h component() {
  return reinterpret_cast<uct_component_h>(&rebound_component);
}

ucs_status_t read_settings(void* values, ucs_config_field_t* table) {
#if REBOUND_UCX >= 15
  ucs_config_global_list_entry_t entry{"", nullptr, table};
  return ucs_config_parser_fill_opts(values, &entry, UCS_DEFAULT_ENV_PREFIX, 0);
#else
  return ucs_config_parser_fill_opts(values, table, UCS_DEFAULT_ENV_PREFIX, nullptr, 0);
#endif
}

MdBase::MdBase() : Md{&kMdOps.table, &rebound_component} {}

IfaceBase::IfaceBase(const uct_iface_ops_t& operations, uct_md_h domain, uct_worker_h owner,
                     const uct_iface_params_t& params, const uct_iface_config_t& settings)
    : Iface{} {
  int depth = 1;
  const ucs_status_t status =
      uct_base_iface_t_init(this, &uct_base_iface_t_class, &depth, &operations, &kInternalOps.table,
                            domain, owner, &params, &settings);
  if (status != UCS_OK) throw Error(status, "UCX refused the interface's parameters");
}

IfaceBase::~IfaceBase() {
  uct_base_iface_progress_disable(this, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
  ucs_class_call_cleanup_chain(&uct_base_iface_t_class, static_cast<Iface*>(this), -1);
}

void IfaceBase::begin_query(uct_iface_attr_t& attributes) {
  uct_base_iface_query(this, &attributes);
#if REBOUND_UCX >= 18
  attributes.cap.flags |= UCT_IFACE_FLAG_INTER_NODE;
#endif
#if REBOUND_UCX >= 22
  attributes.cap.flags |= UCT_IFACE_FLAG_PUT_AM_ORDER;
  attributes.ctl_device = UCS_SYS_DEVICE_ID_UNKNOWN;
#endif
}

}  // namespace rebound::ucx::abi

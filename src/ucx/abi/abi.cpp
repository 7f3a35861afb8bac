// Fills UCX's private tables with the module's version-free classes.
#include "ucx/abi/abi.hpp"

#include <ucp/api/ucp.h>
#include <ucs/sys/string.h>

#include "ucx/boundary.hpp"
#include "ucx/discovery.hpp"
#include "ucx/iface.hpp"
#include "ucx/md.hpp"

namespace rebound::ucx::abi {
namespace {

ucs_status_t unsupported() {
  return UCS_ERR_UNSUPPORTED;
}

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
    return hand_over(discover(), list, count, [](auto& item, const transport::DeviceInfo& device) {
      ucs_strncpy_zero(item.md_name, device.name.c_str(), sizeof item.md_name);
    });
  });
}

ucs_status_t open_md(uct_component_h, const char* name, const uct_md_config_t* settings,
                     uct_md_h* md) {
  return guarded([&] {
    for (const transport::DeviceInfo& device : discover()) {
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

ucs_status_t remove_region(uct_md_h md, const DeregParams* params) {
  const bool invalidate = (params->fields & DeregParams::kHasFlags) != 0 &&
                          (params->flags & DeregParams::kInvalidate) != 0;
  return guarded([&] {
    const ucs_status_t status = domain_of(md).remove_region(params->handle, invalidate);
    if (invalidate && status == UCS_OK) complete(*params->completion, UCS_OK);
    return status;
  });
}

ucs_status_t pack_key(uct_md_h, uct_mem_h handle, const PackParams* params, void* packed) {
  const bool revocable = (params->fields & PackParams::kHasFlags) != 0 &&
                         (params->flags & PackParams::kInvalidate) != 0;
  return ucx::pack_key(handle, revocable, packed);
}

constexpr MdOps kMdOps{
    .close = [](uct_md_h md) { delete &domain_of(md); },
    .query = [](uct_md_h md,
                uct_md_attr_t* attributes) { return domain_of(md).query(*attributes); },
    .allocate = unsupported,
    .free = unsupported,
    .advise = [] { return UCS_OK; },
    .add_region =
        [](uct_md_h md, void* address, size_t length, unsigned flags, uct_mem_h* handle) {
          return guarded([&] { return domain_of(md).add_region(address, length, flags, *handle); });
        },
    .remove_region = remove_region,
    .query_memory = unsupported,
    .pack_key = pack_key,
    .reaches_sockaddr = [] { return 0; },
    .detect_memory_type = unsupported,
};

Component rebound_component{
    .name = "rebound",
    .list_mds = list_mds,
    .open_md = open_md,
    .open_cm = unsupported,
    .unpack_key =
        [](uct_component_h, const void* packed, uct_rkey_t* key, void** handle) {
          *handle = nullptr;
          return guarded([&] { return unpack_key(packed, *key); });
        },
    .key_to_pointer = unsupported,
    .release_key = [](uct_component_h, uct_rkey_t key, void*) { return release_key(key); },
    .md_settings = {"Rebound memory domain", "REBOUND_", settings_table, sizeof(RawSettings)},
    .cm_settings = {"", "", nullptr, 0},
    .transports = {&rebound_component.transports, &rebound_component.transports},
    .publish_md = [](uct_md_h) {},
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

std::optional<std::string> mismatch() {
  unsigned major = 0;
  unsigned minor = 0;
  unsigned release = 0;
  ucp_get_version(&major, &minor, &release);
  const auto name = [](unsigned first, unsigned second) {
    return "UCX " + std::to_string(first) + '.' + std::to_string(second);
  };
  const std::string built_for = "the module was built for " + name(UCP_API_MAJOR, UCP_API_MINOR);
  if (major != UCP_API_MAJOR || minor != UCP_API_MINOR) {
    return built_for + ", but this is " + name(major, minor);
  }
  if (uct_base_iface_t_class.size != sizeof(Iface)) {
    return built_for + " with its usual layouts, but this one has others, as with --enable-stats";
  }
  return std::nullopt;
}

void register_transport() {
  uct_component_register(&rebound_component);
  uct_tl_register(&rebound_component, &rebound_tl);
}

uct_component_h component() {
  return reinterpret_cast<uct_component_h>(&rebound_component);
}

MdBase::MdBase() : Md{&kMdOps, &rebound_component} {}

IfaceBase::IfaceBase(const uct_iface_ops_t& operations, uct_md_h domain, uct_worker_h owner,
                     const uct_iface_params_t& params, const uct_iface_config_t& settings)
    : Iface{} {
  int depth = 1;
  const ucs_status_t status =
      uct_base_iface_t_init(this, &uct_base_iface_t_class, &depth, &operations,
                            &uct_base_iface_internal_ops, domain, owner, &params, &settings);
  if (status != UCS_OK) throw Error(status, "UCX refused the interface's parameters");
}

IfaceBase::~IfaceBase() {
  uct_base_iface_progress_disable(this, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
  ucs_class_call_cleanup_chain(&uct_base_iface_t_class, static_cast<Iface*>(this), -1);
}

}  // namespace rebound::ucx::abi

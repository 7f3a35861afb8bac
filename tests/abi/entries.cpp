// The entries that UCX 1.16 and later have besides the plain tables give the right answers.
// It needs two devices. UCX declares the calls only in headers that it does not install.
#include <ucs/async/async_fwd.h>

#include <cstdio>
#include <cstring>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>

#include "ucx/abi/imports.hpp"

namespace abi = rebound::ucx::abi;

int reaches(uct_iface_h, const abi::ReachParams*) REBOUND_IMPORT(uct_iface_is_reachable_v2);
int is_connected(uct_ep_h, const abi::ConnectedParams*) REBOUND_IMPORT(uct_ep_is_connected);
ucs_status_t compare_keys(uct_component_h, uct_rkey_t, uct_rkey_t, const uint64_t* params, int*)
    REBOUND_IMPORT(uct_rkey_compare);

namespace {

void expect(bool holds, const char* claim) {
  if (!holds) throw std::runtime_error(std::string("it is not so that ") + claim);
}

void check(ucs_status_t status) {
  if (status != UCS_OK) throw std::runtime_error(ucs_status_string(status));
}

template <class Handle, class Open, class... Arguments>
std::shared_ptr<Handle> make(auto close, Open open, Arguments... arguments) {
  Handle* made = nullptr;
  check(open(arguments..., &made));
  return {made, close};
}

uct_component_h rebound_component() {
  uct_component_h* list = nullptr;
  unsigned count = 0;
  check(uct_query_components(&list, &count));
  const std::shared_ptr<uct_component_h> owner(list, uct_release_component_list);
  for (uct_component_h component : std::span(list, count)) {
    if (std::strcmp(reinterpret_cast<abi::Component*>(component)->name, "rebound") == 0) {
      return component;
    }
  }
  throw std::runtime_error("Rebound is not loaded");
}

struct Side {
  Side(uct_component_h component, uct_worker_h worker, const std::string& device_name) {
    const auto md_settings =
        make<uct_md_config_t>(uct_config_release, uct_md_config_read, component, nullptr, nullptr);
    md = make<uct_md>(uct_md_close, uct_md_open, component, device_name.c_str(), md_settings.get());
    const auto settings = make<uct_iface_config_t>(uct_config_release, uct_md_iface_config_read,
                                                   md.get(), "rebound", nullptr, nullptr);
    const std::string port = device_name + ":1";
    uct_iface_params_t params{UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE};
    params.open_mode = UCT_IFACE_OPEN_MODE_DEVICE;
    params.mode.device = {"rebound", port.c_str()};
    iface =
        make<uct_iface>(uct_iface_close, uct_iface_open, md.get(), worker, &params, settings.get());
    check(uct_iface_get_device_address(iface.get(), device));
    check(uct_iface_get_address(iface.get(), address));
  }

  std::shared_ptr<uct_md> md;
  std::shared_ptr<uct_iface> iface;
  std::array<std::array<char, 64>, 2> bytes{};
  uct_device_addr_t* device = reinterpret_cast<uct_device_addr_t*>(bytes[0].data());
  uct_iface_addr_t* address = reinterpret_cast<uct_iface_addr_t*>(bytes[1].data());
};

void check_reach(const Side& near, const Side& twin, const Side& far) {
  const auto within = [&](uint64_t scope_field, const Side& side) {
    const abi::ReachParams params{abi::ReachParams::kHasDevice | scope_field, side.device};
    return reaches(near.iface.get(), &params) != 0;
  };
  expect(within(0, twin) && within(0, far), "both devices are in reach");
  expect(within(abi::ReachParams::kHasScope, twin), "a second interface is on the same device");
  expect(!within(abi::ReachParams::kHasScope, far), "the other device is told apart");
}

void check_connection(const Side& near, const Side& twin) {
  uct_ep_params_t params{UCT_EP_PARAM_FIELD_IFACE | UCT_EP_PARAM_FIELD_DEV_ADDR |
                         UCT_EP_PARAM_FIELD_IFACE_ADDR};
  params.iface = near.iface.get();
  params.dev_addr = twin.device;
  params.iface_addr = twin.address;
  const auto ep = make<uct_ep>(uct_ep_destroy, uct_ep_create, &params);
  const auto leads_to = [&](const Side& side) {
    const abi::ConnectedParams query{abi::ConnectedParams::kHasIface, side.device, side.address};
    return is_connected(ep.get(), &query) != 0;
  };
  expect(leads_to(twin), "an endpoint is connected to its peer");
  expect(!leads_to(near), "an endpoint tells apart the interfaces of one device");
}

void check_keys(uct_component_h component, uct_md_h md) {
  std::array<char, 64> memory{};
  const auto add_region = [&] {
    return make<void>([md](uct_mem_h region) { uct_md_mem_dereg(md, region); }, uct_md_mem_reg, md,
                      memory.data(), memory.size(), UCT_MD_MEM_ACCESS_ALL);
  };
  const auto key_to = [&](const std::shared_ptr<void>& region) {
    std::array<char, 256> packed{};
    uct_rkey_bundle_t key{};
    check(uct_md_mkey_pack(md, region.get(), packed.data()));
    check(uct_rkey_unpack(component, packed.data(), &key));
    return std::shared_ptr<uct_rkey_bundle_t>(new uct_rkey_bundle_t(key), [=](auto* unpacked) {
      uct_rkey_release(component, unpacked);
      delete unpacked;
    });
  };
  const auto order = [&](const auto& left, const auto& right) {
    const uint64_t no_params = 0;
    int result = 0;
    check(compare_keys(component, key_to(left)->rkey, key_to(right)->rkey, &no_params, &result));
    return result;
  };
  const auto first = add_region();
  const auto second = add_region();
  expect(order(first, first) == 0, "two keys to one region are equal");
  expect(order(first, second) * order(second, first) < 0, "keys to two regions have an order");
}

}  // namespace

int main() try {
  uct_component_h component = rebound_component();
  const auto async = make<ucs_async_context_t>(ucs_async_context_destroy, ucs_async_context_create,
                                               UCS_ASYNC_MODE_POLL);
  const auto worker =
      make<uct_worker>(uct_worker_destroy, uct_worker_create, async.get(), UCS_THREAD_MODE_SINGLE);
  const Side near(component, worker.get(), "hns_0");
  const Side twin(component, worker.get(), "hns_0");
  const Side far(component, worker.get(), "hns_1");
  check_reach(near, twin, far);
  check_connection(near, twin);
  check_keys(component, near.md.get());
} catch (const std::exception& error) {
  std::fprintf(stderr, "entries: %s\n", error.what());
  return 1;
}

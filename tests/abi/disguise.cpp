// Preloaded, this makes the running UCX look like another build of it, as DISGUISE says.
#include <dlfcn.h>

#include <cstdlib>
#include <string_view>

#include "ucx/abi/imports.hpp"

namespace {

namespace abi = rebound::ucx::abi;

bool as(std::string_view disguise) {
  const char* chosen = std::getenv("DISGUISE");
  return chosen && disguise == chosen;
}

// The table, as in a fork that has put an entry of its own first.
template <class Table>
const Table* shifted(const Table* table) {
  static struct {
    abi::Stub first;
    Table rest;
  } longer{abi::unsupported, *table};
  return reinterpret_cast<const Table*>(&longer);
}

template <class Function>
Function* real(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

[[gnu::constructor]] void resize() {
  if (as("longer_iface")) rebound::ucx::uct_base_iface_t_class.size += sizeof(void*);
  if (!as("longer_settings")) return;
  ucs_config_field_t* last = rebound::ucx::uct_iface_config_table;
  while (last[1].name) ++last;
  last->offset += sizeof(void*);
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

ucs_status_t uct_md_open(uct_component_h component, const char* name, const uct_md_config_t* config,
                         uct_md_h* md_p) {
  const ucs_status_t status =
      real<decltype(uct_md_open)>("uct_md_open")(component, name, config, md_p);
  if (status != UCS_OK || !as("shifted_md")) return status;
  const abi::MdOps*& ops = reinterpret_cast<abi::Md*>(*md_p)->ops;
  // UCX itself, which does not know of the change, closes it through the first entry.
  ops = shifted(ops);
  return status;
}

ucs_status_t uct_iface_open(uct_md_h md, uct_worker_h worker, const uct_iface_params_t* params,
                            const uct_iface_config_t* config, uct_iface_h* iface_p) {
  const ucs_status_t status =
      real<decltype(uct_iface_open)>("uct_iface_open")(md, worker, params, config, iface_p);
  if (status != UCS_OK || !as("shifted_iface")) return status;
  const abi::InternalOps*& ops = static_cast<abi::Iface*>(*iface_p)->internal_ops;
  ops = shifted(ops);
  return status;
}
}
#pragma GCC visibility pop

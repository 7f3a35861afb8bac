// Decides whether the UCX in this process has the declared layouts. Each step relies only on what
// those before it have shown, so that a foreign UCX is refused before it can cause a crash.
#include <dlfcn.h>
#include <link.h>
#include <ucp/api/ucp.h>
#include <ucs/async/async_fwd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <memory>
#include <set>
#include <stdexcept>
#include <string_view>

#include "ucx/abi/abi.hpp"

namespace rebound::ucx {

// UCX's own transports show what it expects of one.
extern abi::Tl uct_self_tl REBOUND_IMPORT(uct_self_tl);
extern abi::Component uct_tcp_component REBOUND_IMPORT(uct_tcp_component);
extern ucs_class_t uct_iface_t_class REBOUND_IMPORT(uct_iface_t_class);
void succeeding_stub() REBOUND_IMPORT(ucs_empty_function_return_success);
void failing_stub() REBOUND_IMPORT(ucs_empty_function_return_unsupported);
void dummy_add_region() REBOUND_IMPORT(uct_md_dummy_mem_reg);
void base_is_connected() REBOUND_IMPORT(uct_base_ep_is_connected);
void only_with_statistics() REBOUND_IMPORT(ucs_stats_node_alloc);

namespace abi {
namespace {

using Mismatch = std::runtime_error;

std::string release_name(unsigned major, unsigned minor) {
  return "UCX " + std::to_string(major) + '.' + std::to_string(minor);
}

std::string built_for() {
  return "the module was built for " + release_name(UCT_VERNO_MAJOR, UCT_VERNO_MINOR);
}

[[noreturn]] void refuse_fork(const std::string& difference) {
  throw Mismatch(built_for() + " as released, but this one " + difference +
                 "; scripts/check-abi tells more from its source");
}

void expect(bool matches, const char* structure) {
  if (!matches) refuse_fork(std::string("has another layout of ") + structure);
}

// Only libucp tells its version, so the other two must be its neighbours.
void check_folders() {
  std::set<std::filesystem::path> folders;
  for (const link_map* loaded = _r_debug.r_map; loaded; loaded = loaded->l_next) {
    const std::filesystem::path path = loaded->l_name;
    const std::string name = path.filename();
    const std::string stem = name.substr(0, name.find_first_of(".-"));
    if (stem != "libucp" && stem != "libuct" && stem != "libucs") continue;
    folders.insert(std::filesystem::weakly_canonical(path).parent_path());
  }
  if (folders.size() < 2) return;
  throw Mismatch(built_for() + ", but this process mixes UCX libraries from " +
                 folders.begin()->string() + " and " + folders.rbegin()->string());
}

void check_version() {
  unsigned major = 0;
  unsigned minor = 0;
  unsigned patch = 0;
  ucp_get_version(&major, &minor, &patch);
  if (major != UCT_VERNO_MAJOR || minor != UCT_VERNO_MINOR) {
    throw Mismatch(built_for() + ", but this is " + release_name(major, minor));
  }
}

template <class Symbol>
void require(Symbol* address, const char* name) {
  if (!address) refuse_fork(std::string("lacks ") + name);
}

void check_symbols() {
  if (only_with_statistics) {
    throw Mismatch(built_for() + " without statistics, but this one has --enable-stats");
  }
#define REBOUND_REQUIRE(name) require(&(name), #name);
  REBOUND_EACH_IMPORT(REBOUND_REQUIRE)
  REBOUND_REQUIRE(uct_self_tl)
  REBOUND_REQUIRE(uct_tcp_component)
  REBOUND_REQUIRE(uct_iface_t_class)
#undef REBOUND_REQUIRE
}

size_t exported_size(const void* object) {
  Dl_info place;
  void* symbol = nullptr;
  const bool found = dladdr1(object, &place, &symbol, RTLD_DL_SYMENT) != 0 && symbol;
  return found ? static_cast<const ElfW(Sym)*>(symbol)->st_size : 0;
}

// Whether the parser, given this table, would write only within `size` bytes.
bool fits(const ucs_config_field_t* table, size_t size) {
  if (exported_size(table) % sizeof *table != 0) return false;
  for (; table->name; ++table) {
    if (table->offset >= size && table->offset != UCS_CONFIG_DEPRECATED_FIELD_OFFSET) return false;
  }
  return true;
}

void check_sizes() {
  expect(uct_iface_t_class.size == sizeof(uct_iface_t), "uct_iface_ops");
  expect(uct_base_iface_t_class.size == sizeof(Iface), "uct_base_iface");
  expect(exported_size(&uct_tcp_component) == sizeof(Component), "uct_component");
  expect(exported_size(&uct_self_tl) == sizeof(Tl), "uct_tl");
  expect(fits(uct_iface_config_table, sizeof(IfaceSettings)), "uct_iface_config");
  expect(fits(cache_table(), sizeof(CacheSettings)), "uct_md_rcache_config");
}

template <class Entry, class Function>
bool is(Entry* entry, Function* function) {
  return reinterpret_cast<const void*>(entry) == reinterpret_cast<const void*>(function);
}

// Calls one of UCX's functions that give a handle through their last argument.
template <class Handle, class Close, class Open, class... Arguments>
auto own(Close close, Open open, Arguments... arguments) {
  Handle* handle = nullptr;
  if (const ucs_status_t status = open(arguments..., &handle)) {
    throw Mismatch(std::string("UCX's own transport 'self', which shows its layouts, fails: ") +
                   ucs_status_string(status));
  }
  return std::unique_ptr<Handle, Close>(handle, close);
}

uct_component_h self_component() {
  auto* component = ucs_container_of(uct_self_tl.link.next, Component, transports);
  Dl_info place;
  expect(dladdr(component, &place) != 0 && std::strcmp(component->name, "self") == 0,
         "uct_component");
  return reinterpret_cast<uct_component_h>(component);
}

void check_md(uct_md_h md) {
  const MdOps& ops = *reinterpret_cast<Md*>(md)->ops;
  expect(is(ops.pack_key, succeeding_stub) && is(ops.detect_memory_type, failing_stub) &&
             (REBOUND_UCX < 14 || is(ops.add_region, dummy_add_region)),
         "uct_md_ops");
#if REBOUND_UCX >= 14
  std::array<MdAttributes, 4> room{};
  const MdAttributes& attributes = room.front();
  const auto full = [](auto word) { return ~word == 0; };
  expect(ops.query(md, room.data()) == UCS_OK &&
             attributes.accesses == UCS_BIT(UCS_MEMORY_TYPE_HOST) &&
             std::ranges::all_of(attributes.near_cpus.ucs_bits, full),
         "uct_md_attr_v2");
#endif
}

void check_iface(uct_md_h md) {
  const auto async = own<ucs_async_context_t>(ucs_async_context_destroy, ucs_async_context_create,
                                              UCS_ASYNC_MODE_POLL);
  const auto worker =
      own<uct_worker>(uct_worker_destroy, uct_worker_create, async.get(), UCS_THREAD_MODE_SINGLE);
  const auto settings = own<uct_iface_config_t>(uct_config_release, uct_md_iface_config_read, md,
                                                "self", nullptr, nullptr);
  uct_iface_params_t params{};
  params.field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE;
  params.open_mode = UCT_IFACE_OPEN_MODE_DEVICE;
  params.mode.device = {"self", "memory"};
  const auto opened =
      own<uct_iface>(uct_iface_close, uct_iface_open, md, worker.get(), &params, settings.get());

  const auto& iface = static_cast<const Iface&>(*opened);
  expect(iface.md == md && iface.worker == worker.get(), "uct_base_iface");
  const InternalOps& ops = *iface.internal_ops;
  bool matches = is(ops.estimate_performance, uct_base_iface_estimate_perf) &&
                 is(ops.query_endpoint, failing_stub) && is(ops.invalidate_endpoint, failing_stub);
#if REBOUND_UCX >= 15
  matches = matches && !is(ops.reaches, failing_stub);
#endif
#if REBOUND_UCX >= 18
  matches = matches && is(ops.is_connected, base_is_connected);
#endif
  expect(matches, "uct_iface_internal_ops");
}

void check_tables() {
  uct_component_h self = self_component();
  const auto settings =
      own<uct_md_config_t>(uct_config_release, uct_md_config_read, self, nullptr, nullptr);
  const auto md = own<uct_md>(uct_md_close, uct_md_open, self, "self", settings.get());
  check_md(md.get());
  check_iface(md.get());
}

}  // namespace

std::optional<std::string> mismatch() {
  try {
    check_folders();
    check_version();
    check_symbols();
    check_sizes();
    check_tables();
    return std::nullopt;
  } catch (const std::exception& error) {
    return error.what();
  }
}

}  // namespace abi
}  // namespace rebound::ucx

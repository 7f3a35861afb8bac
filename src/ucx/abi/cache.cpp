#include "ucx/abi/cache.hpp"

#include <ucm/api/ucm.h>
extern "C" {
#include <ucs/memory/rcache.h>
}

#include "ucx/boundary.hpp"

namespace rebound::ucx::abi {
namespace {

using transport::Pinning;

struct CachedPin : transport::Pin {
  CachedPin(transport::Pins& pins, void* address, size_t length, ucs_rcache_region_t* cached)
      : Pin(pins, address, length, true), entry(cached) {}

  ucs_rcache_region_t* entry;
};

CachedPin* make_pin(transport::Pins& pins, void* address, size_t length, ucs_rcache_region_t* entry,
                    Pinning& result) {
  auto pin = std::make_unique<CachedPin>(pins, address, length, entry);
  result = pin->ensure();
  return result == Pinning::kDone || result == Pinning::kLater ? pin.release() : nullptr;
}

#if REBOUND_UCX < 16
struct Entry : ucs_rcache_region_t {
  CachedPin* pin;
};

constexpr ucs_rcache_ops_t kOps{
    .mem_reg =
        [](void* pins, ucs_rcache_t*, void* result, ucs_rcache_region_t* entry, uint16_t) {
          return guarded([&] {
            CachedPin*& pin = static_cast<Entry*>(entry)->pin;
            pin = make_pin(
                *static_cast<transport::Pins*>(pins), reinterpret_cast<void*>(entry->super.start),
                entry->super.end - entry->super.start, entry, *static_cast<Pinning*>(result));
            return pin ? UCS_OK : UCS_ERR_IO_ERROR;
          });
        },
    .mem_dereg = [](void*, ucs_rcache_t*,
                    ucs_rcache_region_t* entry) { delete static_cast<Entry*>(entry)->pin; },
    .dump_region = [](void*, ucs_rcache_t*, ucs_rcache_region_t*, char* text,
                      size_t) { *text = '\0'; },
};
#endif

}  // namespace

ucs_config_field_t* cache_table() {
#if REBOUND_UCX < 16
  return uct_md_config_rcache_table;
#else
  static ucs_config_field_t none[1];
  return none;
#endif
}

Cache::Cache(transport::Pins& pins, [[maybe_unused]] const CacheSettings& settings)
    : pins_(pins), cache_(nullptr, ucs_rcache_destroy) {
#if REBOUND_UCX < 16
  ucs_rcache_params_t params{};
  uct_md_set_rcache_params(&params, &settings);
  params.region_struct_size = sizeof(Entry);
  params.max_alignment = transport::page_size();
  params.ucm_events = UCM_EVENT_VM_UNMAPPED;
  params.ops = &kOps;
  params.context = &pins;
  ucs_rcache_t* created = nullptr;
  if (ucs_rcache_create(&params, "rebound", nullptr, &created) == UCS_OK) cache_.reset(created);
#endif
}

transport::Pin* Cache::acquire(void* address, size_t length, Pinning& failure) {
#if REBOUND_UCX < 16
  if (cache_) {
    failure = Pinning::kUnmapped;
    ucs_rcache_region_t* entry = nullptr;
    const ucs_status_t status =
        ucs_rcache_get(cache_.get(), address, length, PROT_READ | PROT_WRITE, &failure, &entry);
    return status == UCS_OK ? static_cast<Entry*>(entry)->pin : nullptr;
  }
#endif
  return make_pin(pins_, address, length, nullptr, failure);
}

void Cache::release(transport::Pin& pin) {
  auto* cached = static_cast<CachedPin*>(&pin);
  if (cached->entry) return ucs_rcache_region_put(cache_.get(), cached->entry);
  delete cached;
}

}  // namespace rebound::ucx::abi

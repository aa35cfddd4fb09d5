// Beside the real hooks of UCX, Open MPI and libfabric, started before or after memfeed's: memfeed
// stays right, and the peer still hears of unmaps. The script `peers` says where they are.
#include <dlfcn.h>
#include <sys/uio.h>

#include "test/system/ways.hpp"

#ifdef MEMFEED_HAS_STATIC_LIBFABRIC
// libfabric starts its hooks only for a device's cache. Its static archive lets a test do so.
extern "C" {
extern void* memhooks_monitor;
extern char core_prov;
void fi_param_init();
void ofi_mem_init();
void ofi_hmem_init();
void ofi_monitors_init();
int ofi_mr_cache_init(void* domain, void** monitors, void* cache);
// These keep the linker from taking providers that need other libraries.
void fi_efa_ini() {}
void fi_psm_ini() {}
void fi_psm2_ini() {}
void fi_verbs_ini() {}
}
#endif

namespace memfeed::test {
namespace {

std::atomic<std::uintptr_t> awaited;

void peer_heard(const void* address, std::size_t length) {
  if (std::uintptr_t wanted = awaited; wanted - number(address) < length) {
    awaited.compare_exchange_strong(wanted, 0);
  }
}

void* load(const char* variable) {
  const char* path = std::getenv(variable);
  if (path == nullptr || *path == '\0') skip(std::string(variable) + " is not set");
  void* library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
  if (library == nullptr) FAIL(dlerror());
  return library;
}

template <class... Arguments>
void call(void* library, const char* name, Arguments... arguments) {
  void* function = dlsym(library, name);
  if (function == nullptr) FAIL(dlerror());
  // The status is 8 bits wide in UCX.
  if (reinterpret_cast<std::int8_t (*)(Arguments...)>(function)(arguments...) != 0) {
    FAIL(std::string(name) + " failed");
  }
}

void start_ucx() {
  constexpr int vm_unmapped = 1 << 17;
  const auto handler =
      +[](int, const iovec* event, void*) { peer_heard(event->iov_base, event->iov_len); };
  call(load("UCX_LIBRARY"), "ucm_set_event_handler", vm_unmapped, 1000, handler, nullptr);
}

void start_open_mpi() {
  void* library = load("OPEN_MPI_LIBRARY");
  call(library, "opal_init_util", nullptr, nullptr);
  call(library, "opal_mem_hooks_init");
  call(library, "mca_base_framework_open", dlsym(library, "opal_memory_base_framework"), 0);
  const auto handler =
      +[](void* address, std::size_t length, void*, bool) { peer_heard(address, length); };
  call(library, "opal_mem_hooks_register_release", handler, nullptr);
}

void start_libfabric() {
#ifdef MEMFEED_HAS_STATIC_LIBFABRIC
  fi_param_init();
  ofi_mem_init();
  ofi_hmem_init();
  ofi_monitors_init();
  // The private structures are zero but for a provider to log with and two functions never called.
  static void *domain[128], *cache[128], *monitors[16] = {memhooks_monitor};
  domain[19] = &core_prov;
  cache[46] = cache[47] = reinterpret_cast<void*>(std::abort);
  REQUIRE_OK(ofi_mr_cache_init(domain, monitors, cache));
#else
  skip("needs libfabric 1.17's static archive");
#endif
}

struct Peer {
  const char* name;
  void (*start)();
};

void require_peer_hears() {
  char* mapped = map_apart(page);
  awaited = number(mapped);
  munmap(mapped, page);
  REQUIRE_THAT(awaited, ==, 0);
  void* block = std::malloc(40 * MiB);
  awaited = number(block);
  std::free(block);
  REQUIRE_THAT(awaited, ==, 0);
}

void check(const Peer& peer, bool peer_first) {
  if (peer_first) peer.start();
  Cache cache;
  char* early = map_apart(page);
  cache.transfer(early, page);
  if (!peer_first) peer.start();
  discard(early, page);
  cache.transfer(early, page);  // a new patch may cost one miss
  cache.warm(early, page);
  require_peer_hears();
  require_level_of_system();
  for (const Way& way : main_ways()) {
    if (way.is_claimed_by(this_system()) && (way.traits & Way::recent) == 0) way.try_on(cache);
  }
  race(3, [&](unsigned) {
    char* block = static_cast<char*>(std::malloc(40 * MiB));
    cache.transfer(block, 2 * page);
    std::free(block);
  });
  require_peer_hears();
  cache.require_working();
}

const bool added = [] {
  for (const Peer peer :
       {Peer{"UCX", start_ucx}, {"Open MPI", start_open_mpi}, {"libfabric", start_libfabric}}) {
    for (const bool first : {true, false}) {
      const CaseOn each(
          systems_with_sites(),
          "peers/" + std::string(peer.name) + (first ? " starts first" : " starts later"),
          [=] { check(peer, first); });
    }
  }
  return true;
}();

}  // namespace
}  // namespace memfeed::test

#ifdef MEMFEED_HAS_STATIC_LIBFABRIC
extern "C" void __wrap_ofi_monitor_notify(void*, const void* address, std::size_t length) {
  memfeed::test::peer_heard(address, length);
}
#endif

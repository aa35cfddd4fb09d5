// libfabric 1.17's MR cache with its default monitor, memhooks, which is the faster of its two.
//
// The cache is private to the library, and its header is not installed. The static archive has its
// symbols. The fields used here are declared below, and checked against the library as it runs.
#include <sys/uio.h>

#include <array>

#include "test/bench/workloads.hpp"

namespace bench::ofi {

struct Request {
  iovec range;
  std::array<std::uint64_t, 11> device{};  // Zero for host memory.
};

struct Entry {
  Request request;
  void* node;
  int holders;
  std::array<std::uint64_t, 3> internal;
  void* key;  // The first of the caller's own bytes.
};

struct Cache {
  void* domain;
  std::array<void*, 18> monitors;
  std::size_t own_bytes;
  std::array<std::uint64_t, 17> internal;
  std::size_t regions, bytes;
  std::array<std::uint64_t, 7> counters;
  int (*add)(Cache*, Entry*);
  void (*remove)(Cache*, Entry*);
};

struct Limits {
  std::size_t regions, bytes;
};
extern "C" {
extern Limits cache_params;
extern void* memhooks_monitor;
void fi_param_init();
void ofi_mem_init();
void ofi_hmem_init();
void ofi_monitors_init();
int ofi_mr_cache_init(void* domain, void** monitors, Cache* cache);
void ofi_mr_cache_cleanup(Cache* cache);
int ofi_mr_cache_search(Cache* cache, const Request* request, Entry** entry);
void ofi_mr_cache_delete(Cache* cache, Entry* entry);
extern char core_prov;

// These keep the linker from taking providers that need other libraries, one of which sleeps for
// 200 ms as it loads. Nothing calls them.
void fi_efa_ini() {}
void fi_psm_ini() {}
void fi_psm2_ini() {}
void fi_verbs_ini() {}
}

}  // namespace bench::ofi

namespace bench {

class Libfabric : ofi::Cache {
 public:
  Libfabric(Registrar& registrar, std::size_t max_regions) : Cache{}, registrar_(registrar) {
    // Only what the cache needs: starting the providers would count against its start-up.
    [[maybe_unused]] static const bool started = [] {
      ofi::fi_param_init();
      ofi::ofi_mem_init();
      ofi::ofi_hmem_init();
      ofi::ofi_monitors_init();
      return true;
    }();
    require(ofi::cache_params.regions != 0, "FI_MR_CACHE_MAX_COUNT turns the cache off");
    ofi::cache_params = {max_regions, SIZE_MAX};
    own_bytes = sizeof(void*);
    add = [](Cache* cache, ofi::Entry* entry) {
      require(entry->holders == 1 && entry->node == nullptr, "ofi_mr_entry has another layout");
      const iovec range = entry->request.range;
      entry->key = static_cast<Libfabric*>(cache)->registrar_.pin(range.iov_base, range.iov_len);
      return 0;
    };
    remove = [](Cache* cache, ofi::Entry* entry) {
      static_cast<Libfabric*>(cache)->registrar_.unpin(entry->key);
    };
    domain_.provider = &ofi::core_prov;
    std::array<void*, 6> wanted{ofi::memhooks_monitor};
    require(ofi::ofi_mr_cache_init(&domain_, wanted.data(), this) == 0, "ofi_mr_cache_init failed");
    require(domain == &domain_ && monitors[0] == ofi::memhooks_monitor && domain_.users == 1,
            "ofi_mr_cache has another layout");
  }
  Libfabric(const Libfabric&) = delete;
  Libfabric& operator=(const Libfabric&) = delete;
  ~Libfabric() {
    require(regions <= registrar_.pins() - registrar_.unpins() && bytes >= regions * page,
            "ofi_mr_cache's counts are not where they were expected");
    ofi::ofi_mr_cache_cleanup(this);
  }

  ofi::Entry* acquire(std::byte* address, std::size_t length) {
    const ofi::Request request{{address, length}};
    ofi::Entry* entry;
    require(ofi::ofi_mr_cache_search(this, &request, &entry) == 0, "ofi_mr_cache_search failed");
    return entry;
  }
  void release(ofi::Entry* entry) { ofi::ofi_mr_cache_delete(this, entry); }
  static void* key(const ofi::Entry* entry) { return entry->key; }
  static bool caches() { return true; }

 private:
  Registrar& registrar_;
  struct {
    std::array<std::uint64_t, 18> internal;
    int users;
    void* provider;  // For its log.
  } domain_{};
};

}  // namespace bench

int main(int argc, char** argv) {
  return bench::run(argc, argv, bench::workloads<bench::Libfabric>());
}

// UCX's rcache, in its fastest thread-safe form: no LRU list unless there is a limit, no purge on
// fork, and page alignment, which keeps its page table small.
extern "C" {
#include <ucm/api/ucm.h>
#include <ucs/memory/rcache.h>
}

#include "test/bench/workloads.hpp"

namespace bench {

class Ucx {
 public:
  struct Region : ucs_rcache_region_t {
    void* key;
  };

  Ucx(Registrar& registrar, std::size_t max_regions) {
    static const ucs_rcache_ops_t operations = {
        .mem_reg =
            [](void* context, ucs_rcache_t*, void*, ucs_rcache_region_t* region, uint16_t) {
              void* const start = reinterpret_cast<void*>(region->super.start);
              static_cast<Region*>(region)->key = static_cast<Registrar*>(context)->pin(
                  start, region->super.end - region->super.start);
              return UCS_OK;
            },
        .mem_dereg =
            [](void* context, ucs_rcache_t*, ucs_rcache_region_t* region) {
              static_cast<Registrar*>(context)->unpin(key(region));
            },
        .merge = [](void*, ucs_rcache_t*, void*, ucs_rcache_region_t*) {},
        .dump_region = [](void*, ucs_rcache_t*, ucs_rcache_region_t*, char* text,
                          size_t) { *text = 0; },
    };
    ucs_rcache_params_t settings;
    ucs_rcache_set_default_params(&settings);
    settings.region_struct_size = sizeof(Region);
    settings.ucm_events = UCM_EVENT_VM_UNMAPPED;
    settings.ops = &operations;
    settings.context = &registrar;
    if (max_regions != unlimited) {
      settings.max_regions = max_regions;
      settings.flags = UCS_RCACHE_FLAG_NEED_LRU_LOCK;
    }
    require(ucs_rcache_create(&settings, "bench", nullptr, &cache_) == UCS_OK,
            "ucs_rcache_create failed");
  }
  Ucx(const Ucx&) = delete;
  Ucx& operator=(const Ucx&) = delete;
  ~Ucx() { ucs_rcache_destroy(cache_); }

  ucs_rcache_region_t* acquire(std::byte* address, std::size_t length) {
    ucs_rcache_region_t* region;
    require(ucs_rcache_get(cache_, address, length, page, PROT_READ | PROT_WRITE, nullptr,
                           &region) == UCS_OK,
            "ucs_rcache_get failed");
    return region;
  }
  void release(ucs_rcache_region_t* region) { ucs_rcache_region_put(cache_, region); }
  static void* key(ucs_rcache_region_t* region) { return static_cast<Region*>(region)->key; }
  static bool caches() { return true; }

 private:
  ucs_rcache_t* cache_ = nullptr;
};

}  // namespace bench

int main(int argc, char** argv) { return bench::run(argc, argv, bench::workloads<bench::Ucx>()); }

// memfeed, through its C ABI.
#pragma once

#include <memfeed/cache.h>

#include "test/bench/harness.hpp"
#include "test/bench/peer.hpp"

namespace bench {

inline int check(int result) {
  if (result < 0) [[unlikely]] {
    fail(memfeed_last_error());
  }
  return result;
}

class Memfeed {
 public:
  Memfeed(Registrar& registrar, std::size_t max_regions) {
    memfeed_registrar calls{};
    calls.context = &registrar;
    calls.register_range = [](void* context, void* address, size_t length, unsigned, void** key) {
      *key = static_cast<Registrar*>(context)->pin(address, length);
      return 0;
    };
    calls.deregister = [](void* context, void* key) {
      static_cast<Registrar*>(context)->unpin(key);
    };
    memfeed_cache_options options = MEMFEED_CACHE_OPTIONS_INIT;
    options.max_bytes = std::size_t{1} << 47U;
    options.max_regions = max_regions;
    check(memfeed_cache_create(&calls, &options, &cache_));
  }
  Memfeed(const Memfeed&) = delete;
  Memfeed& operator=(const Memfeed&) = delete;

  // Figures count only if the process ends at the level that they will be reported under.
  ~Memfeed() {
    const memfeed_cache_stats now = stats();
    if (now.level != parameter("level", MEMFEED_LEVEL_FULL)) {
      skip(std::string("the level is ") + memfeed_level_name(now.level) + ": " + now.reason);
    }
    check(memfeed_cache_destroy(cache_));
  }

  [[gnu::always_inline]] memfeed_region* acquire(std::byte* address, std::size_t length) {
    memfeed_region* region;
    check(memfeed_cache_acquire(cache_, address, length, MEMFEED_ACCESS_LOCAL_WRITE, &region));
    return region;
  }
  void release(memfeed_region* region) { memfeed_cache_release(cache_, region); }
  void keep(std::byte* address, std::size_t length) {
    check(memfeed_cache_keep(cache_, address, length, MEMFEED_ACCESS_LOCAL_WRITE));
  }
  static void* key(const memfeed_region* region) { return memfeed_region_key(region); }
  [[nodiscard]] bool caches() const { return stats().level != MEMFEED_LEVEL_OFF; }

 private:
  [[nodiscard]] memfeed_cache_stats stats() const {
    memfeed_cache_stats now = MEMFEED_CACHE_STATS_INIT;
    check(memfeed_cache_get_stats(cache_, &now));
    return now;
  }

  memfeed_cache* cache_ = nullptr;
};

}  // namespace bench

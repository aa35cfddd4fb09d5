// What caching would find on this system.
#pragma once

#include <memfeed/cache.h>

#include <string>
#include <vector>

namespace memfeed::cli {

struct Device {
  std::string name;  // Such as mlx5_0.
  std::string node;  // Its file in /dev.
  int error = 0;     // Why this user cannot open it.
};
std::vector<Device> rdma_devices();

// A cache whose registrar pins nothing. Throws if a setting is bad.
class TrialCache {
 public:
  TrialCache();
  TrialCache(const TrialCache&) = delete;
  TrialCache& operator=(const TrialCache&) = delete;
  ~TrialCache() { memfeed_cache_destroy(cache_); }

  // Acquires and releases. Says whether that reused a registration.
  bool hits(const void* address, size_t length);
  [[nodiscard]] memfeed_cache_stats stats() const;

 private:
  memfeed_cache* cache_ = nullptr;
};

}  // namespace memfeed::cli

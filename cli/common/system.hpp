// What caching would find on this system.
#pragma once

#include <memfeed/cache.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <vector>

namespace memfeed::cli {

struct Device {
  std::string name;  // Such as mlx5_0.
  std::string node;  // Its file in /dev.
  int error = 0;     // Why this user cannot open it.
};

inline std::vector<Device> rdma_devices() {
  std::vector<Device> devices;
  std::error_code absent;
  for (const auto& entry :
       std::filesystem::directory_iterator{"/sys/class/infiniband_verbs", absent}) {
    Device device{{}, "/dev/infiniband" / entry.path().filename()};
    if (!(std::ifstream{entry.path() / "ibdev"} >> device.name)) continue;
    if (access(device.node.c_str(), R_OK | W_OK) != 0) device.error = errno;
    devices.push_back(device);
  }
  return devices;
}

// A cache whose registrar pins nothing. Throws if a setting is bad.
class TrialCache {
 public:
  TrialCache() {
    memfeed_registrar registrar{};
    registrar.register_range = [](void*, void*, size_t, unsigned, void**) { return 0; };
    registrar.deregister = [](void*, void*) {};
    if (memfeed_cache_create(&registrar, nullptr, &cache_) < 0) {
      throw std::runtime_error{memfeed_last_error()};
    }
  }
  TrialCache(const TrialCache&) = delete;
  ~TrialCache() { memfeed_cache_destroy(cache_); }

  // Acquires and releases. Says whether that reused a registration.
  bool hits(const void* address, size_t length) {
    const uint64_t before = stats().hits;
    memfeed_region* region = nullptr;
    if (memfeed_cache_acquire(cache_, address, length, 0, &region) < 0) return false;
    memfeed_cache_release(cache_, region);
    return stats().hits != before;
  }

  [[nodiscard]] memfeed_cache_stats stats() const {
    memfeed_cache_stats stats = MEMFEED_CACHE_STATS_INIT;
    memfeed_cache_get_stats(cache_, &stats);
    return stats;
  }

 private:
  memfeed_cache* cache_ = nullptr;
};

}  // namespace memfeed::cli

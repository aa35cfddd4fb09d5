#pragma once

#include <memfeed/cache.h>

#include "lib/settings.hpp"

namespace memfeed {

struct Limit {
  enum class Origin { system, setting, option };

  std::uint64_t value = 0;
  const char* source = "";
  const char* remedy = "";
  Origin origin = Origin::system;
};

struct Limits {
  Limit bytes, regions;
};

// Registered now, with registrar calls in progress, against a limit.
struct Budget {
  Limits limits;
  std::uint64_t bytes = 0, regions = 0, peak_bytes = 0;

  // The limit that a further region of this size would break.
  [[nodiscard]] const Limit* obstacle(std::uint64_t size) const {
    if (bytes + size > limits.bytes.value) return &limits.bytes;
    return regions >= limits.regions.value ? &limits.regions : nullptr;
  }
  void charge(std::uint64_t size) {
    bytes += size;
    ++regions;
    peak_bytes = bytes > peak_bytes ? bytes : peak_bytes;
  }
  void refund(std::uint64_t size) {
    bytes -= size;
    --regions;
  }
};

// From the settings, or else from what the system gives this rank.
Limits limits_of_process(const Settings& settings);

Limits limits_of_cache(const Limits& process, const memfeed_cache_options& options);

}  // namespace memfeed

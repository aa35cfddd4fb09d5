// The C++20 layer over <memfeed/uring.h>.
#ifndef MEMFEED_URING_HPP
#define MEMFEED_URING_HPP

#include <memfeed/uring.h>

#include <memfeed/memfeed.hpp>

namespace memfeed {
inline namespace v0 {

[[nodiscard]] inline Cache uring_cache(io_uring* ring, const CacheOptions& options = {}) {
  return Cache{internal::make<memfeed_cache>(memfeed_uring_cache_create, ring, &options)};
}

[[nodiscard]] inline int uring_index(const Region& region) noexcept {
  return memfeed_uring_index(region.get());
}

}  // namespace v0
}  // namespace memfeed
#endif

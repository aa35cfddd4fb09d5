// The C++20 layer over <memfeed/verbs.h>.
#ifndef MEMFEED_VERBS_HPP
#define MEMFEED_VERBS_HPP

#include <memfeed/verbs.h>

#include <memfeed/memfeed.hpp>

namespace memfeed {
inline namespace v0 {

[[nodiscard]] inline Cache verbs_cache(ibv_pd* pd, const CacheOptions& options = {}) {
  return Cache{internal::make<memfeed_cache>(memfeed_verbs_cache_create, pd, &options)};
}

[[nodiscard]] inline ibv_mr* verbs_mr(const Region& region) noexcept {
  return static_cast<ibv_mr*>(region.key());
}

}  // namespace v0
}  // namespace memfeed
#endif

/* A cache of verbs memory regions. pkg-config: memfeed-verbs. */
#ifndef MEMFEED_VERBS_H
#define MEMFEED_VERBS_H

#include <memfeed/cache.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ibv_mr;
struct ibv_pd;

/* Makes a cache that registers in `pd`. Destroy the cache before the domain. `device_regions`
 * defaults to the device's max_mr, and `on_destroy` is given `pd`. */
MEMFEED_API int memfeed_verbs_cache_create(struct ibv_pd* pd,
                                           const memfeed_cache_options* options_or_null,
                                           memfeed_cache** out);

/* The region's key as what it is. Work requests name its bytes by their ordinary addresses. The
 * cache owns it: never pass it to ibv_dereg_mr or ibv_rereg_mr, nor leave a window bound to it. */
MEMFEED_HOT_API struct ibv_mr* memfeed_verbs_mr(const memfeed_region* region);
#ifdef memfeed_region_key /* hits are inline */
#define memfeed_verbs_mr(...) ((struct ibv_mr*)memfeed_region_key(__VA_ARGS__))
#endif

#ifdef __cplusplus
}
#endif
#endif

#include "cache/keep.hpp"

#include "cache/events.hpp"
#include "cache/lifetime.hpp"
#include "cache/miss.hpp"
#include "cache/shortcuts.hpp"
#include "lib/abi.hpp"
#include "lib/unread.hpp"

namespace memfeed {
namespace {

// Small ranges from one heap share pages, but are dropped one by one. So a kept region that lies
// within another is chained to it, and takes its place in the index when that one goes.
void chain(Region*& list, Region* first) {
  Region* last = first;
  while (last->next_enclosed != nullptr) last = last->next_enclosed;
  last->next_enclosed = list;
  list = first;
}

void take_out(Index& index, Region* region, Region*& list) {
  while (region != nullptr) {
    Region* also = index.remove(region);
    chain(list, region);
    region = also;
  }
}

void end_keeping(Region& region) {
  Cache& cache = *region.cache;
  --cache.kept_regions;
  bury(region, MEMFEED_FATE_DROPPED);
  // What was cached on the strength of the caller's word goes too.
  retire_all(cache, region.pages, MEMFEED_FATE_DROPPED, [](const Region&) {});
}

// Returns false if memory ran out, and a region had to be dropped.
bool put_in(Index& index, Region* list) {
  bool complete = true;
  while (Region* region = list) {
    list = region->next_enclosed;
    region->next_enclosed = nullptr;
    Region* other = index.nested(region->pages);
    if (other != nullptr && other->pages.contains(region->pages)) {
      chain(other->next_enclosed, region);
      continue;
    }
    for (; other != nullptr; other = index.nested(region->pages)) take_out(index, other, list);
    if (!reserve_index(*region)) {
      end_keeping(*region);
      complete = false;
      continue;
    }
    index.insert(region);
    warm(*region);
  }
  return complete;
}

}  // namespace

bool is_kept(Cache& cache, Range pages) {
  bool found = false;
  if (cache.kept_regions == 0) return false;
  for_each_class(cache, [&](const RightsClass& rights) {
    const Region* region = rights.kept.at(pages.start);
    found |= region != nullptr && region->pages.contains(pages);
  });
  return found;
}

void drop(Cache& cache, Range bytes) {
  const Range pages = os::pages_of(bytes);
  for_each_class(cache, [&](RightsClass& rights) {
    Region *nearby = nullptr, *staying = nullptr;
    rights.kept.remove_all(pages, [&](Region& region) { take_out(rights.kept, &region, nearby); });
    while (Region* region = nearby) {
      nearby = region->next_enclosed;
      region->next_enclosed = nullptr;
      if (region->asked.overlaps(bytes)) {
        end_keeping(*region);
      } else {
        chain(staying, region);
      }
    }
    put_in(rights.kept, staying);
  });
  retire_all(cache, pages, MEMFEED_FATE_DROPPED, [](const Region&) {});
  count_holds();
}

}  // namespace memfeed

using namespace memfeed;

int memfeed_cache_keep(memfeed_cache* cache, const void* address, size_t length, unsigned access) {
  Request request{};
  if (const int error = make_request("memfeed_cache_keep", cache, address, length, access, request))
    return error;
  if (!Index::Map::extent.contains(request.pages))
    return fail(-EFAULT, "memfeed_cache_keep: %p is above the first 256 TiB", address);

  // An earlier change must not seem to have come during a later hold.
  await_reader();
  const Locked locked;
  apply_events();
  Region* region = nullptr;
  if (const int error = register_region(*cache, request, Purpose::keep, region)) return error;
  region->state = Region::State::cold;
  file(*region);
  ++cache->kept_regions;
  const bool complete = put_in(class_of(*region).kept, region);
  count_holds();
  return complete ? 0 : fail(-ENOMEM, "memfeed_cache_keep: out of memory");
}

int memfeed_cache_drop(memfeed_cache* cache, const void* address, size_t length) {
  Range bytes;
  if (const int error = check_cache("memfeed_cache_drop", cache)) return error;
  if (const int error = check_range("memfeed_cache_drop", address, length, bytes)) return error;
  const Locked locked;
  drop(*cache, bytes);
  collect_all(*cache);
  return 0;
}

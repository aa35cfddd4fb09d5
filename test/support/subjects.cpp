#include "test/support/subjects.hpp"

#include <algorithm>
#include <cstring>

namespace memfeed::test {

memfeed_status status() {
  memfeed_status now = MEMFEED_STATUS_INIT;
  REQUIRE_OK(memfeed_get_status(&now));
  return now;
}

bool last_error_has(const char* text) { return std::strstr(memfeed_last_error(), text) != nullptr; }

void require_level_of_system() {
  const memfeed_status now = status();
  const System& system = this_system();
  if (now.level != system.level || now.reason[0] == '\0') {
    FAIL(std::string("the level is ") + memfeed_level_name(now.level) + ": " + now.reason);
  }
  if (system.level != MEMFEED_LEVEL_OFF) REQUIRE_THAT(now.sources, ==, system.sources);
}

Cache::Cache(Device::Kind kind, Limits limits) : device(kind) {
  const memfeed_registrar registrar = device.registrar();
  memfeed_cache_options options = MEMFEED_CACHE_OPTIONS_INIT;
  options.max_bytes = limits.bytes;
  options.max_regions = limits.regions;
  options.flags = limits.flags;
  REQUIRE_OK(memfeed_cache_create(&registrar, &options, &cache_));
}

Cache::~Cache() {
  REQUIRE_OK(memfeed_cache_destroy(cache_));
  REQUIRE_THAT(device.regions, ==, 0);
}

memfeed_region* Cache::acquire(const char* address, std::size_t length, unsigned access) {
  memfeed_region* region = nullptr;
  REQUIRE_OK(memfeed_cache_acquire(cache_, address, length, access, &region));
  return region;
}

void* Cache::key_for(const char* address, std::size_t length, unsigned access) {
  memfeed_region* region = acquire(address, length, access);
  void* key = memfeed_region_key(region);
  const Device::Registration registration = device.find(key);
  constexpr unsigned local = MEMFEED_ACCESS_LOCAL_WRITE;
  REQUIRE(registration.address <= address &&
          address + length <= registration.address + registration.length);
  REQUIRE_THAT(registration.access & ~local, ==, access & ~local);
  REQUIRE_THAT(registration.access & local, >=, access & local);
  release(region);
  return key;
}

void* Cache::transfer(char* address, std::size_t length, unsigned access, const char* file,
                      int line) {
  memfeed_region* region = acquire(address, length, access);
  void* key = memfeed_region_key(region);
  if (!device.is_fresh(key, address, length)) fail(file, line, "STALE: the key has the old pages");
  release(region);
  return key;
}

void* Cache::warm(char* address, std::size_t length, unsigned access, const char* file, int line) {
  void* key = transfer(address, length, access, file, line);
  const bool caches = this_system().level != MEMFEED_LEVEL_OFF;
  // The first reuse and later ones take different paths.
  for (int reuse = 0; reuse < 2; ++reuse) {
    if ((key_for(address, length, access) == key) != caches) {
      fail(file, line, std::string(caches ? "no hit: " : "a hit: ") + status().reason);
    }
  }
  return key;
}

void Cache::require_working() {
  char* buffer = map_apart(2 * page);
  warm(buffer, 2 * page);
  discard(buffer, page);
  warm(buffer, 2 * page);
  if (status().level != MEMFEED_LEVEL_HOOKS) {
    discard_unhooked(buffer, page);
    warm(buffer, 2 * page);
  }
  map(2 * page, read_write, anonymous | MAP_FIXED, -1, buffer);
  warm(buffer, 2 * page);
  REQUIRE(munmap(buffer - page, 4 * page) == 0);
}

memfeed_cache_stats Cache::stats() const {
  memfeed_cache_stats now = MEMFEED_CACHE_STATS_INIT;
  REQUIRE_OK(memfeed_cache_get_stats(cache_, &now));
  return now;
}

bool cover(const Events& events, const char* address, std::size_t length) {
  for (std::uintptr_t at = number(address); at < number(address) + length;) {
    const auto event = std::find_if(events.begin(), events.end(), [&](const memfeed_event& each) {
      return each.start <= at && at < each.end;
    });
    if (event == events.end()) return false;
    at = event->end;
  }
  return true;
}

Feed::Feed(const memfeed_options* options) { REQUIRE_OK(memfeed_open(options, &feed_)); }

Events Feed::drain() {
  Events events;
  memfeed_event batch[7];
  while (const int count = memfeed_read(feed_, batch, std::size(batch))) {
    REQUIRE_THAT(count, >, 0);
    events.insert(events.end(), batch, batch + count);
  }
  for (const memfeed_event& event : events) {
    REQUIRE(event.start < event.end && event.start % page == 0);
    REQUIRE(event.cause >= MEMFEED_CAUSE_UNMAP && event.cause <= MEMFEED_CAUSE_UNKNOWN);
  }
  return events;
}

}  // namespace memfeed::test

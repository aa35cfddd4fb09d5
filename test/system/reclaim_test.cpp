// Freed memory is unpinned unasked, at no cost while idle, and memfeed's own memory stays bounded.
#include <filesystem>
#include <thread>

#include "test/support/subjects.hpp"

namespace memfeed::test {
namespace {

const CaseOn unasked(main_systems(), "reclaim/freed memory is unpinned with no call", [] {
  Cache cache;
  for (auto* change : {discard, replace, discard_unhooked, replace_unhooked}) {
    if (change == discard_unhooked && !this_system().sees_unhooked()) break;
    char* buffer = map_apart(16 * page);
    cache.warm(buffer, 16 * page);
    change(buffer + page, page);
    REQUIRE(eventually([&] { return cache.device.regions == 0; }));
  }
  char* block = static_cast<char*>(std::malloc(40 * MiB));
  cache.warm(block, page);
  std::free(block);
  REQUIRE(eventually([&] { return cache.device.regions == 0; }));
});

const CaseOn solver(each_level(), "reclaim/the kernel gets a solver's pages back", [] {
  Cache cache;
  const long pinned = process_status("VmPin");
  char* memory = map_apart(4 * MiB);
  for (int part = 0; part < 4; ++part) cache.warm(memory + part * MiB, MiB);
  REQUIRE_THAT(process_status("VmPin"), >=, pinned + 4 * KiB);
  REQUIRE(munmap(memory, 4 * MiB) == 0);
  REQUIRE(eventually([&] { return process_status("VmPin") == pinned; }));
});

const CaseOn lost_wakeup(main_systems(), "reclaim/no wake-up is lost", [] {
  Cache cache(Device::counting);
  char* buffer = map_apart(page);
  race(1, [&](unsigned) {
    cache.warm(buffer, page);
    memfeed_region* held = cache.acquire(buffer, page);
    const std::jthread discarder(discard, buffer, page);
    if (cache.device.registrations % 2 == 0) std::this_thread::yield();
    cache.release(held);
    REQUIRE(eventually([&] { return cache.device.regions == 0; }));
  });
});

long switches_of_other_threads() {
  long switches = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    if (task.path().filename() == std::to_string(gettid())) continue;
    for (const char* kind : {"voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"}) {
      switches += process_status(kind, task.path() / "status");
    }
  }
  return switches;
}

const CaseOn idle(main_systems(), "reclaim/no thread wakes while nothing concerns it", [] {
  Cache cache(Device::counting);
  Feed feed;
  REQUIRE_THAT(memfeed_fd(feed), >=, 0);
  char *buffer = map_apart(page), *freed = map_apart(page), *unrelated = map_apart(page);
  cache.warm(buffer, page);
  // A stale region that is still held must not be polled.
  memfeed_region* held = cache.acquire(freed, page);
  discard(freed, page);
  REQUIRE_THAT(process_status("Threads"), >, 1);
  // Threads may take a while to settle. One that polls never has a quiet spell.
  REQUIRE(eventually([&] {
    const long before = switches_of_other_threads();
    for (int step = 0; step < 30; ++step) {
      cache.key_for(buffer, page);
      discard(unrelated, page);
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    return switches_of_other_threads() == before;
  }));
  cache.release(held);
  REQUIRE(eventually([&] { return cache.device.regions == 1; }));
});

const CaseOn caller_threads(each_level(), "reclaim/the registrar can be kept on callers' threads",
                            [] {
                              Cache other;  // which has a reclaimer
                              Cache cache(Device::pinning, {.flags = MEMFEED_CACHE_CALLER_THREADS});
                              cache.device.after_register = cache.device.before_deregister = [] {
                                REQUIRE(gettid() == getpid());
                              };
                              char* buffer = map_apart(2 * page);
                              cache.warm(buffer, page);
                              other.warm(buffer, page);
                              discard(buffer, page);
                              REQUIRE(eventually([&] { return other.device.regions == 0; }));
                              REQUIRE_THAT(cache.device.regions, ==, 1);
                              REQUIRE_RESULT(memfeed_cache_progress(cache), 1);
                              REQUIRE_THAT(cache.device.regions, ==, 0);
                              REQUIRE_RESULT(memfeed_cache_progress(cache), 0);
                              cache.require_working();
                            });

const CaseOn flood(each_level(), "reclaim/a cache that falls behind misses nothing", [] {
  Cache cache(Device::pinning, {.flags = MEMFEED_CACHE_CALLER_THREADS});
  char* memory = map_apart(5 * page);
  for (int index : {0, 2, 4}) cache.warm(memory + index * page, page);
  discard(memory, page);
  for (int event = 0; event < 20'000; ++event) discard(memory + 2 * page, page);
  discard(memory + 4 * page, page);
  for (int index : {0, 2, 4}) cache.warm(memory + index * page, page);
});

// Keeps no record, so that all growth is memfeed's.
class BareCache {
 public:
  BareCache() {
    const memfeed_registrar registrar{
        nullptr,
        [](void*, void* address, std::size_t, unsigned, void** key) { return *key = address, 0; },
        [](void*, void*) {}};
    memfeed_cache_options options = MEMFEED_CACHE_OPTIONS_INIT;
    options.max_bytes = SIZE_MAX / 2;
    REQUIRE_OK(memfeed_cache_create(&registrar, &options, &cache_));
  }

  void use(const char* address) {
    for (int time = 0; time < 2; ++time) {
      memfeed_region* region = nullptr;
      REQUIRE_OK(memfeed_cache_acquire(cache_, address, page, 0, &region));
      memfeed_cache_release(cache_, region);
    }
  }

  static memfeed_cache_stats stats() {
    memfeed_cache_stats now = MEMFEED_CACHE_STATS_INIT;
    REQUIRE_OK(memfeed_cache_get_stats(nullptr, &now));
    return now;
  }

 private:
  memfeed_cache* cache_ = nullptr;
};

// Requires that `round` adds under 1 MiB in its last nine tenths.
void require_flat(std::size_t rounds, const std::function<void(std::size_t)>& round) {
  long warmed_up = 0;
  for (std::size_t index = 0; index < rounds; ++index) {
    if (index == rounds / 10) warmed_up = process_status("RssAnon");
    round(index);
  }
  REQUIRE_THAT(process_status("RssAnon"), <, warmed_up + KiB);
}

const CaseOn million_events(default_system(), "footprint/flat over a million events", [] {
  BareCache cache;
  Feed unread;
  char* memory = map_apart(2048 * page);
  REQUIRE_OK(memfeed_watch(unread, memory, 2048 * page));
  require_flat(1'000'000, [&](std::size_t index) {
    char* buffer = memory + index % 2047 * page;
    if (index % 8 == 0) cache.use(buffer);
    discard(buffer, page);
  });
  REQUIRE_THAT(BareCache::stats().invalidations, >, 100'000);
  REQUIRE(cover(unread.drain(), memory, 2047 * page));
});

const CaseOn wandering(default_system(), "footprint/flat while buffers wander over 40 GiB", [] {
  BareCache cache;
  constexpr std::size_t rounds = 20'000, stride = 2 * MiB;
  char* space = map(rounds * stride, PROT_NONE, anonymous | MAP_NORESERVE);
  require_flat(rounds, [&](std::size_t index) {
    char* buffer = map(page, read_write, anonymous | MAP_FIXED, -1, space + index * stride);
    cache.use(buffer);
    REQUIRE(munmap(buffer, page) == 0);
  });
});

const CaseOn short_lives(default_system(), "footprint/flat while threads and caches come and go",
                         [] {
                           Cache lasting(Device::counting);
                           char* buffer = map_apart(page);
                           require_flat(2'000, [&](std::size_t) {
                             Cache brief(Device::counting);
                             const Feed feed;
                             REQUIRE_OK(memfeed_watch(feed, buffer, page));
                             brief.warm(buffer, page);
                             std::jthread([&] { lasting.warm(buffer, page); }).join();
                           });
                         });

const CaseOn million_regions(default_system(), "footprint/linear up to a million regions", [] {
  BareCache cache;
  constexpr std::size_t regions = 1'000'000;
  char* memory = map_apart(2 * regions * page);
  const long start = process_status("RssAnon");
  std::size_t used = 0;
  const auto bytes_each_at = [&](std::size_t count) {
    while (used < count) cache.use(memory + 2 * used++ * page);
    return (process_status("RssAnon") - start) * KiB / count;
  };
  const std::size_t early = bytes_each_at(regions / 10), late = bytes_each_at(regions);
  note("bytes a region", late);
  REQUIRE_THAT(BareCache::stats().regions, ==, regions);
  REQUIRE_THAT(late, <=, early + early / 10);
  REQUIRE_THAT(late, <, 400);
  REQUIRE(munmap(memory, 2 * regions * page) == 0);
  REQUIRE(eventually([] { return BareCache::stats().regions == 0; }));
});

}  // namespace
}  // namespace memfeed::test

// Limits, their defaults, eviction, and a device that runs out.
#include <sys/resource.h>
#include <sys/sysinfo.h>

#include <cstring>
#include <fstream>
#include <random>
#include <thread>

#include "test/support/subjects.hpp"

namespace memfeed::test {
namespace {

// Holds page after page until it is refused, which must be for lack of room.
std::vector<memfeed_region*> hold_until_refused(Cache& cache, std::size_t length) {
  constexpr std::size_t most = 200;
  char* memory = map_apart(most * length);
  std::vector<memfeed_region*> holds;
  for (memfeed_region* region = nullptr; holds.size() < most; holds.push_back(region)) {
    const int result =
        memfeed_cache_acquire(cache, memory + holds.size() * length, length, remote_write, &region);
    if (result == 0) continue;
    REQUIRE_RESULT(result, -ENOMEM);
    return holds;
  }
  FAIL("no limit was met");
}

void release_all(Cache& cache, const std::vector<memfeed_region*>& holds) {
  for (memfeed_region* region : holds) cache.release(region);
}

// Four threads hold at most four small regions, so there is always something to evict.
void churn(const std::vector<Cache*>& caches) {
  char* memory = map_apart(1024 * page);
  race(4, [&](unsigned thread) {
    thread_local std::minstd_rand random(run_options().seed * 4 + thread);
    char* buffer = memory + random() % 256 * 4 * page;
    caches[random() % caches.size()]->key_for(buffer, (1 + random() % 3) * page);
    if (random() % 8 == 0) discard(buffer, page);
  });
}

void slow_down(Device& device) {
  device.after_register = device.before_deregister = [] { std::this_thread::yield(); };
}

const CaseOn bytes(main_systems(), "limits/bytes, at every instant", [] {
  Cache cache(Device::counting, {.bytes = 32 * page});
  slow_down(cache.device);
  churn({&cache});
  const memfeed_cache_stats stats = cache.stats();
  REQUIRE_THAT(cache.device.peak_bytes, <=, stats.peak_bytes);
  REQUIRE_THAT(stats.peak_bytes, <=, 32 * page);
  cache.require_working();
});

const CaseOn regions(main_systems(), "limits/regions, at every instant", [] {
  Cache cache(Device::counting, {.regions = 8});
  slow_down(cache.device);
  churn({&cache});
  REQUIRE_THAT(cache.device.peak_regions, <=, 8);
  cache.require_working();
});

const CaseOn tight(each_and_off(), "limits/as many regions as threads is enough", [] {
  Cache cache(Device::counting, {.regions = 4});
  slow_down(cache.device);
  char* memory = map_apart(64 * page);
  race(4, [&](unsigned thread) {
    thread_local std::minstd_rand random(run_options().seed * 4 + thread);
    cache.key_for(memory + random() % 32 * 2 * page, page);
  });
  REQUIRE_THAT(cache.device.peak_regions, <=, 4);
});

const CaseOn all_held(each_and_off(), "limits/ENOMEM names the limit, and only when all is held",
                      [] {
                        for (const bool by_bytes : {true, false}) {
                          const char* setting =
                              by_bytes ? "MEMFEED_MAX_BYTES" : "MEMFEED_MAX_REGIONS";
                          setenv(setting, std::to_string(by_bytes ? 8 * page : 8).c_str(), 1);
                          Cache cache;
                          cache.require_working();
                          const auto holds = hold_until_refused(cache, page);
                          REQUIRE(last_error_has(setting));
                          REQUIRE_THAT(holds.size(), ==, 8);
                          release_all(cache, holds);
                          cache.require_working();
                          unsetenv(setting);
                        }
                      });

const CaseOn too_big(each_level(), "limits/a request that can never fit evicts nothing", [] {
  Cache cache(Device::counting, {.bytes = 8 * page});
  char* buffer = map_apart(page);
  void* key = cache.warm(buffer, page);
  memfeed_region* region = nullptr;
  REQUIRE_RESULT(memfeed_cache_acquire(cache, map_apart(9 * page), 9 * page, 0, &region), -ENOMEM);
  REQUIRE(last_error_has("max_bytes"));
  REQUIRE(cache.key_for(buffer, page) == key);
  cache.warm(map_apart(8 * page), 8 * page);
});

const CaseOn shared(each_level(), "limits/caches share the process's budget", [] {
  setenv("MEMFEED_MAX_BYTES", std::to_string(32 * page).c_str(), 1);
  Cache first(Device::counting), second(Device::counting);
  churn({&first, &second});
  memfeed_cache_stats process = MEMFEED_CACHE_STATS_INIT;
  REQUIRE_OK(memfeed_cache_get_stats(nullptr, &process));
  REQUIRE_THAT(process.peak_bytes, <=, 32 * page);
  // What one holds the other cannot have, and what one has idle the other takes.
  for (auto [holder, other] : {std::pair{&first, &second}, {&second, &first}}) {
    const auto holds = hold_until_refused(*holder, page);
    REQUIRE_THAT(holds.size(), ==, 32);
    REQUIRE_THAT(other->device.bytes, ==, 0);
    REQUIRE(hold_until_refused(*other, page).empty());
    release_all(*holder, holds);
  }
});

const CaseOn hot_set(default_system(), "limits/a hot set survives a scan", [] {
  constexpr std::size_t room = 100, hot = 50, scanned = 20 * room;
  Cache cache(Device::counting, {.regions = room});
  char* memory = map_apart(2 * (hot + scanned) * page);
  const auto use = [&](std::size_t from, std::size_t to) {
    const std::size_t before = cache.device.registrations;
    for (std::size_t index = from; index < to; ++index)
      cache.key_for(memory + 2 * index * page, page);
    return cache.device.registrations - before;
  };
  for (int pass = 0; pass < 3; ++pass) use(0, hot);
  use(hot, hot + scanned);
  REQUIRE_THAT(use(0, hot), ==, 0);
  REQUIRE_THAT(cache.stats().evictions, >=, scanned - room);
  // A new working set does take over.
  for (int pass = 0; pass < 20; ++pass) use(hot, hot + 80);
  REQUIRE_THAT(use(hot, hot + 80), ==, 0);
});

const CaseOn keys(each_level(), "limits/the device runs out of keys", [] {
  for (const int error : {-ENOMEM, -ENOSPC, -EAGAIN}) {
    Cache cache(Device::counting);
    cache.device.before_register = [&](char*, std::size_t, unsigned) {
      return cache.device.regions > 10 ? error : 0;
    };
    char* memory = map_apart(100 * page);
    for (int index = 0; index < 100; ++index) cache.warm(memory + index * page, page);
    if (error != -ENOMEM) continue;
    churn({&cache});
    const auto holds = hold_until_refused(cache, page);
    REQUIRE_THAT(holds.size(), ==, 10);
    release_all(cache, holds);
  }
});

void limit_memlock(rlim_t bytes) {
  const rlimit limit{bytes, bytes};
  if (setrlimit(RLIMIT_MEMLOCK, &limit) != 0) skip("memlock is lower already");
  do_without_huge_pages();
  become_ordinary_user();
}

void meet_memlock(Limits limits) {
  constexpr std::size_t memlock = 2 * MiB, length = 128 * KiB;
  limit_memlock(memlock);
  Cache cache(Device::pinning, limits);
  char* memory = map_apart(4 * memlock);
  for (std::size_t at = 0; at < 4 * memlock; at += length) cache.warm(memory + at, length);
  REQUIRE_THAT(cache.stats().evictions, >, 0);
  const auto holds = hold_until_refused(cache, length);
  REQUIRE(last_error_has("ulimit -l") || last_error_has("MEMLOCK"));
  REQUIRE_THAT(cache.device.regions, ==, holds.size());
  REQUIRE_THAT(holds.size() * length, >=, memlock / 2);
  release_all(cache, holds);
  cache.require_working();
}

const CaseOn memlock(each_level(), "limits/memlock, as an ordinary user", [] { meet_memlock({}); });
const CaseOn past_memlock(each_level(), "limits/memlock, when only the kernel enforces it",
                          [] { meet_memlock({.bytes = 64 * MiB}); });

const CaseOn memlock_default(default_system(), "limits/the default follows memlock", [] {
  limit_memlock(MiB);
  const memfeed_cache_stats stats = Cache(Device::counting).stats();
  REQUIRE(stats.max_bytes <= MiB && stats.max_bytes >= MiB / 2);
  REQUIRE(std::strstr(stats.max_bytes_source, "MEMLOCK") != nullptr);
});

const CaseOn cgroup(default_system(), "limits/the default follows the cgroup", [] {
  const char* group = std::getenv("CGROUP_OF_1_GIB");
  if (group == nullptr) skip("only the guest has a cgroup to spare");
  REQUIRE(std::ofstream(std::string(group) + "/cgroup.procs") << getpid() << std::flush);
  const memfeed_cache_stats stats = Cache(Device::counting).stats();
  REQUIRE(stats.max_bytes < 1024 * MiB && stats.max_bytes > 512 * MiB);
  REQUIRE(std::strstr(stats.max_bytes_source, "cgroup") != nullptr);
});

const CaseOn many_caches(default_system(), "limits/a cache for each of 200 devices", [] {
  char* buffer = map_apart(page);
  std::deque<Cache> caches;
  for (int device = 0; device < 200; ++device)
    caches.emplace_back(Device::counting).warm(buffer, page);
  discard(buffer, page);
  for (Cache& cache : caches) REQUIRE(eventually([&] { return cache.device.regions == 0; }));
});

const CaseOn most_caches(default_system(), "limits/4,095 caches, each with its own holds", [] {
  char* buffer = map_apart(page);
  std::deque<Cache> caches;
  std::vector<memfeed_region*> held;
  while (caches.size() < 4095) {
    Cache& cache = caches.emplace_back(Device::counting, Limits{.bytes = page});
    for (int use = 0; use < 3; ++use) cache.key_for(buffer, page);
    held.push_back(cache.acquire(buffer, page));
  }
  const memfeed_registrar registrar = caches[0].device.registrar();
  memfeed_cache* one_more = nullptr;
  REQUIRE_RESULT(memfeed_cache_create(&registrar, nullptr, &one_more), -EMFILE);
  for (; !caches.empty(); caches.pop_back(), held.pop_back()) {
    REQUIRE_THAT(caches.back().stats().hits, ==, 3);
    REQUIRE_RESULT(memfeed_cache_destroy(caches.back()), -EBUSY);
    caches.back().release(held.back());
  }
  Cache().require_working();
});

const CaseOn ranks(default_system(), "limits/the default is shared among a node's ranks", [] {
  const auto limits = [] {
    Device device(Device::counting);
    const memfeed_registrar registrar = device.registrar();
    memfeed_cache_options options = MEMFEED_CACHE_OPTIONS_INIT;
    options.device_regions = 64'000;
    memfeed_cache* cache = nullptr;
    memfeed_cache_stats stats = MEMFEED_CACHE_STATS_INIT;
    REQUIRE_OK(memfeed_cache_create(&registrar, &options, &cache));
    REQUIRE_OK(memfeed_cache_get_stats(cache, &stats));
    REQUIRE_OK(memfeed_cache_destroy(cache));
    return stats;
  };
  clearenv();
  struct sysinfo machine {};
  sysinfo(&machine);
  const memfeed_cache_stats alone = limits();
  REQUIRE_THAT(alone.max_bytes, <, machine.totalram * machine.mem_unit);
  REQUIRE(alone.max_regions <= 64'000 && alone.max_regions >= 32'000);
  const std::pair<const char*, const char*> launchers[] = {{"OMPI_COMM_WORLD_LOCAL_SIZE", "16"},
                                                           {"MPI_LOCALNRANKS", "16"},
                                                           {"MV2_COMM_WORLD_LOCAL_SIZE", "16"},
                                                           {"SLURM_STEP_TASKS_PER_NODE", "16(x2)"}};
  for (const auto& [name, value] : launchers) {
    setenv(name, value, 1);
    const memfeed_cache_stats among = limits();
    REQUIRE_THAT(among.max_regions, ==, alone.max_regions / 16);
    // Memlock is each process's own.
    if (std::strstr(alone.max_bytes_source, "MEMLOCK") == nullptr) {
      REQUIRE_THAT(among.max_bytes / MiB, ==, alone.max_bytes / 16 / MiB);
    }
    for (const char* nonsense : {"0", "", "-3", "many"}) {
      setenv(name, nonsense, 1);
      REQUIRE_THAT(limits().max_bytes, ==, alone.max_bytes);
    }
    unsetenv(name);
  }
});

const CaseOn sizes(default_system(), "limits/sizes as people type them", [] {
  for (const char* text : {"2M", "2m", "2MB", "2MiB", "2 MiB", "2048K", "2097152"}) {
    setenv("MEMFEED_MAX_BYTES", text, 1);
    REQUIRE_THAT(Cache(Device::counting).stats().max_bytes, ==, 2 * MiB);
  }
});

}  // namespace
}  // namespace memfeed::test

// What a key covers and allows: merging, rights, kept ranges, and the counts of them.
#include <memory>
#include <random>
#include <thread>
#include <utility>

#include "test/support/subjects.hpp"

namespace memfeed::test {
namespace {

constexpr Limits roomy{.bytes = 1024 * MiB};

const CaseOn sliding(default_system(), "merging/a 1 MiB window slides over 256 MiB", [] {
  for (const std::size_t step : {4 * KiB, 64 * KiB, 512 * KiB}) {
    for (const bool forwards : {true, false}) {
      Cache cache(Device::counting, roomy);
      char* memory = map_apart(256 * MiB);
      std::size_t asked = 0;
      for (std::size_t at = 0; at + MiB <= 256 * MiB; at += step, asked += MiB) {
        cache.key_for(memory + (forwards ? at : 255 * MiB - at), MiB);
      }
      note("percent of the bytes that no cache registers", 100 * cache.device.bytes_ever / asked);
      REQUIRE_THAT(cache.device.bytes_ever, <=, 4 * asked);
      REQUIRE_THAT(cache.device.peak_bytes, <=, 2 * 256 * MiB);
    }
  }
});

const CaseOn slices(default_system(), "merging/random slices of 16 MiB converge", [] {
  Cache cache(Device::counting, roomy);
  char* memory = map_apart(16 * MiB);
  std::mt19937 random(run_options().seed);
  for (int slice = 0; slice < 20'000; ++slice) {
    const std::size_t length = 1 + random() % MiB;
    cache.key_for(memory + random() % (16 * MiB - length), length);
  }
  note("registrations", cache.device.registrations);
  REQUIRE_THAT(cache.device.registrations, <, 400);
});

const CaseOn halo(each_level(), "merging/halos that share pages settle", [] {
  Cache cache;
  constexpr std::size_t row = 10'000, rows = 12;
  char* grid = map_apart(MiB) + 24;
  const auto exchange = [&] {
    for (const std::size_t index : {std::size_t{1}, rows - 2})
      cache.transfer(grid + index * row, row, remote_read);
    for (const std::size_t index : {std::size_t{0}, rows - 1})
      cache.transfer(grid + index * row, row);
    cache.transfer(grid + 2 * row, 3 * row, remote_read);
  };
  exchange();
  exchange();
  const std::size_t settled = cache.device.registrations;
  exchange();
  REQUIRE_THAT(cache.device.registrations, ==, settled);
});

const CaseOn read_only(each_level(), "merging/a read-only mapping next to a writable one", [] {
  if (!Pins::takes_read_only_pages) skip("io_uring pins no read-only pages");
  Cache cache;
  char *constant = map_apart(4 * page), *variable = constant + 2 * page;
  *constant = 42;
  REQUIRE(mprotect(constant, 2 * page, PROT_READ) == 0);
  cache.key_for(constant, 3 * page, 0);
  cache.warm(variable, 2 * page, MEMFEED_ACCESS_LOCAL_WRITE);
  cache.warm(variable, 2 * page, remote_write);
  memfeed_region* region = cache.acquire(constant, 4 * page, 0);
  REQUIRE_THAT(cache.device.load(memfeed_region_key(region), constant), ==, 42);
  cache.release(region);
  REQUIRE_RESULT(memfeed_cache_acquire(cache, constant, 4 * page, remote_write, &region), -EFAULT);
});

const CaseOn refused(each_level(), "merging/never makes a valid request fail", [] {
  for (const int error : {-EFAULT, -EINVAL, -ENOMEM}) {
    Cache cache;
    cache.device.before_register = [=](char*, std::size_t length, unsigned) {
      return length > 4 * page ? error : 0;
    };
    char* memory = map_apart(12 * page);
    for (const int first : {0, 3, 6, 2, 8, 0}) cache.warm(memory + first * page, 4 * page);
  }
  // Nor does a limit, with the first region held, or a neighbour that has become inaccessible.
  Cache cache(Device::pinning, {.bytes = 8 * page});
  char* memory = map_apart(8 * page);
  memfeed_region* held = cache.acquire(memory, 4 * page);
  cache.warm(memory + 3 * page, 4 * page);
  cache.release(held);
  REQUIRE(mprotect(memory, 4 * page, PROT_NONE) == 0);
  cache.warm(memory + 6 * page, 2 * page);
});

const CaseOn rights(each_and_off(), "merging/a key has only the remote rights asked for", [] {
  Cache cache;
  char* buffer = map_apart(8 * page);
  cache.warm(buffer, 2 * page, remote_write);
  memfeed_region* reading = cache.acquire(buffer, page, remote_read);
  REQUIRE(!cache.device.store(memfeed_region_key(reading), buffer, 1));
  cache.release(reading);
  cache.transfer(buffer, page, remote_write);
  // key_for compares the rights.
  std::mt19937 random(run_options().seed);
  for (int request = 0; request < 200; ++request) {
    const unsigned access = random() % 16;
    cache.key_for(buffer + random() % 6 * page, 1 + random() % (2 * page), access);
  }
  cache.device.before_register = [](char*, std::size_t, unsigned access) {
    return (access & MEMFEED_ACCESS_LOCAL_WRITE) != 0 ? 0 : -EINVAL;
  };
  for (const unsigned implies_write : {MEMFEED_ACCESS_REMOTE_WRITE, MEMFEED_ACCESS_REMOTE_ATOMIC}) {
    cache.key_for(map_apart(page), page, implies_write);
  }
});

const CaseOn once(each_level(), "merging/acquire_once neither merges nor caches", [] {
  Cache cache;
  char* buffer = map_apart(4 * page);
  void* cached = cache.warm(buffer, 4 * page);
  memfeed_region* region = nullptr;
  REQUIRE_OK(memfeed_cache_acquire_once(cache, buffer + page + 8, page, remote_write, &region));
  REQUIRE(memfeed_region_address(region) == buffer + page);
  REQUIRE_THAT(memfeed_region_length(region), ==, 2 * page);
  REQUIRE_THAT(memfeed_region_access(region), ==, remote_write);
  REQUIRE_THAT(cache.device.find(memfeed_region_key(region)).length, ==, 2 * page);
  cache.release(region);
  REQUIRE_THAT(cache.device.regions, ==, 1);
  REQUIRE(cache.transfer(buffer, 4 * page) == cached);
});

const CaseOn kept(every_system(), "keep/any memory hits until it is dropped", [] {
  Cache cache(Device::pinning, {.regions = 4});
  for (char* pool :
       {map_apart(4 * page), map(4 * page, read_write, MAP_SHARED, memory_file(4 * page))}) {
    REQUIRE_OK(memfeed_cache_keep(cache, pool, 4 * page, remote_write));
    REQUIRE_THAT(cache.device.bytes, ==, 4 * page);
    void* key = cache.transfer(pool + page, page);
    void* for_reading = cache.key_for(pool, page, remote_read);
    REQUIRE(for_reading != key && cache.key_for(pool, page, remote_read) == for_reading);
    for (int other = 0; other < 10; ++other) cache.transfer(map_apart(page), page);
    REQUIRE_OK(memfeed_cache_flush(cache));
    REQUIRE(cache.transfer(pool, 4 * page) == key);

    memfeed_region* held = cache.acquire(pool, page);
    REQUIRE_OK(memfeed_cache_drop(cache, pool + 3 * page, 1));
    REQUIRE(cache.device.is_fresh(key, pool, page));
    cache.release(held);
    REQUIRE(eventually([&] { return cache.device.regions == 0; }));
    REQUIRE(cache.transfer(pool, page) != key);
    REQUIRE_OK(memfeed_cache_flush(cache));
  }
});

const CaseOn kept_before(every_system(), "keep/after a drop the range is watched like any other",
                         [] {
                           Cache cache(Device::pinning, {.flags = MEMFEED_CACHE_CALLER_THREADS});
                           char* pool = map_apart(page);
                           REQUIRE_OK(memfeed_cache_keep(cache, pool, page, remote_write));
                           REQUIRE_OK(memfeed_cache_drop(cache, pool, page));
                           cache.warm(pool, page);
                           replace(pool, page);
                           cache.warm(pool, page);
                         });

const CaseOn kept_among(main_systems(), "keep/kept and cached neighbours each get their own key",
                        [] {
                          Cache cache;
                          char *pool = map_apart(4 * page), *buffer = pool + 2 * page;
                          REQUIRE_OK(memfeed_cache_keep(cache, pool, page, remote_write));
                          void* key = cache.warm(pool, page);
                          for (int round = 0; round < 5; ++round) {
                            REQUIRE(cache.warm(buffer, page) != key &&
                                    cache.warm(pool, page) == key);
                            discard(buffer, page);
                          }
                          REQUIRE_OK(memfeed_cache_drop(cache, pool, page));
                          discard(pool, page);
                          REQUIRE(cache.warm(pool, page) != key);
                        });

const CaseOn kept_limit(each_and_off(), "keep/counts against the limits", [] {
  Cache cache(Device::pinning, {.bytes = 4 * page});
  char* pool = map_apart(6 * page);
  cache.transfer(pool + 4 * page, 2 * page);
  REQUIRE_OK(memfeed_cache_keep(cache, pool, 3 * page, remote_write));
  REQUIRE_RESULT(memfeed_cache_keep(cache, pool + 4 * page, 2 * page, remote_write), -ENOMEM);
  REQUIRE_THAT(cache.device.peak_bytes, <=, 4 * page);
});

const CaseOn kept_overlap(each_and_off(), "keep/outlasts requests and keeps that overlap it", [] {
  Cache cache;
  char* pool = map_apart(8 * page);
  cache.transfer(pool, 3 * page);
  // Two small allocations of MPI_Alloc_mem may share a page.
  REQUIRE_OK(memfeed_cache_keep(cache, pool + page, 2 * page + 8, remote_write));
  REQUIRE_OK(memfeed_cache_keep(cache, pool + 3 * page + 8, 2 * page, remote_write));
  cache.transfer(pool, 8 * page);
  discard(pool + 7 * page, page);
  REQUIRE_OK(memfeed_cache_flush(cache));
  const std::size_t before = cache.device.registrations;
  cache.transfer(pool + page, 2 * page + 8);
  cache.transfer(pool + 3 * page + 8, 2 * page);
  REQUIRE_THAT(cache.device.registrations, ==, before);
  cache.transfer(pool, 8 * page);
  REQUIRE_OK(memfeed_cache_drop(cache, pool, 8 * page));
  REQUIRE(eventually([&] { return cache.device.regions == 0; }));
});

const CaseOn kept_edge(each_level(), "keep/vouches for no page beyond its own", [] {
  Cache cache;
  char* pool = map_apart(4 * page);
  cache.warm(pool, 3 * page);
  REQUIRE_OK(memfeed_cache_keep(cache, pool + 2 * page, page, remote_write));
  cache.transfer(pool + 2 * page, 2 * page);
  for (char* outside : {pool, pool + 3 * page}) {
    discard(outside, page);
    cache.transfer(pool, 4 * page);
    cache.transfer(outside, page);
  }
});

const CaseOn dropped_early(each_and_off(), "keep/a drop during a registration is not lost", [] {
  Cache cache;
  const int file = memory_file(page);
  char* window = map(page, read_write, MAP_SHARED, file);
  REQUIRE_OK(memfeed_cache_keep(cache, window, page, remote_write));
  cache.device.after_register = [&] { REQUIRE_OK(memfeed_cache_drop(cache, window, page)); };
  cache.key_for(window, page, remote_read);
  cache.device.after_register = nullptr;
  REQUIRE(ftruncate(file, 0) == 0 && ftruncate(file, page) == 0);
  cache.transfer(window, page, remote_read);
});

const CaseOn flush(each_level(), "keep/flush unpins what is idle before it returns", [] {
  Cache cache;
  char* memory = map_apart(40 * page);
  for (int index = 0; index < 20; ++index) cache.warm(memory + 2 * index * page, page);
  memfeed_region* held = cache.acquire(memory, page);
  REQUIRE_OK(memfeed_cache_flush(cache));
  REQUIRE_THAT(cache.device.regions, ==, 1);
  REQUIRE(cache.transfer(memory, page) != memfeed_region_key(held));
  cache.release(held);
});

const CaseOn counts(each_level(), "stats/count what happened", [] {
  Cache cache(Device::counting, {.regions = 2});
  char* memory = map_apart(6 * page);
  for (int index : {0, 2, 4}) cache.warm(memory + index * page, page);
  discard(memory + 4 * page, page);
  cache.key_for(map(page, read_write, MAP_SHARED | MAP_ANONYMOUS), page);
  REQUIRE(eventually([&] { return cache.stats().regions == 1; }));
  const memfeed_cache_stats stats = cache.stats();
  REQUIRE(stats.hits == 6 && stats.misses == 4 && stats.uncached == 1);
  REQUIRE(stats.registrations == 4 && stats.deregistrations == 3);
  REQUIRE(stats.evictions == 1 && stats.invalidations == 1);
  REQUIRE(stats.bytes == page && stats.peak_bytes == 2 * page &&
          stats.level == this_system().level);
});

const CaseOn by_cache(main_systems(), "stats/each cache counts its own hits, as caches come and go",
                      [] {
                        struct Subject {
                          Cache cache{Device::counting};
                          std::vector<memfeed_region*> held;
                          std::uint64_t acquires = 0;
                        };
                        std::unique_ptr<Subject> subjects[3];
                        char* buffer = map_apart(page);
                        std::mt19937 random(run_options().seed);
                        const auto end = [](Subject& subject) {
                          for (memfeed_region* region : subject.held) subject.cache.release(region);
                          REQUIRE_THAT(subject.cache.stats().hits + subject.cache.stats().misses,
                                       ==, subject.acquires);
                          REQUIRE_THAT(subject.cache.stats().misses, <, 10);
                        };
                        const auto step = [&] {
                          auto& subject = subjects[random() % std::size(subjects)];
                          if (!subject) subject = std::make_unique<Subject>();
                          auto& [cache, held, acquires] = *subject;
                          if (const unsigned choice = random() % 1000; choice == 0) {
                            end(*std::exchange(subject, nullptr));
                          } else if (choice < 600 || held.empty()) {
                            held.push_back(cache.acquire(buffer, page));
                            ++acquires;
                          } else {
                            std::swap(held[random() % held.size()], held.back());
                            REQUIRE(cache.device.find(memfeed_region_key(held.back())).address ==
                                    buffer);
                            cache.release(held.back());
                            held.pop_back();
                          }
                        };
                        for (int round = 0; round < 10; ++round) {
                          std::thread([&] {
                            for (int count = 0; count < 1000; ++count) step();
                          }).join();
                          for (int count = 0; count < 1000; ++count) step();
                        }
                        for (auto& subject : subjects)
                          if (subject) end(*subject);
                      });

const CaseOn in_flight(main_systems(), "stats/count buffers that are freed in flight", [] {
  Cache cache;
  const auto settled_count = [&] {
    REQUIRE_THAT(memfeed_cache_progress(cache), >=, 0);
    return cache.stats().freed_in_flight;
  };
  std::uint64_t expected = 0;
  for (auto* change : {discard, replace, discard_unhooked}) {
    if (change == discard_unhooked && !this_system().sees_unhooked()) break;
    for (const bool hit : {false, true}) {
      char* buffer = map_apart(4 * page);
      if (hit) cache.warm(buffer, 4 * page);
      memfeed_region* held = cache.acquire(buffer + 2 * page, page);
      // Another part of the region is not this fault, and does not hide it.
      change(buffer, page);
      REQUIRE_THAT(settled_count(), ==, expected);
      change(buffer + 2 * page, page);
      cache.release(held);
      REQUIRE_THAT(settled_count(), ==, ++expected);
      // Nor is a change after the release.
      cache.warm(buffer, 4 * page);
      change(buffer, 4 * page);
      cache.warm(buffer, 4 * page);
      REQUIRE_THAT(settled_count(), ==, expected);
    }
  }
});

const CaseOn late_event(main_systems(), "stats/a large discard before a hold is not in flight", [] {
  Cache cache(Device::counting);
  char* buffer = map_apart(4 * MiB);
  race(1, [&](unsigned) {
    cache.key_for(buffer, page);
    discard(buffer, 4 * MiB);
    memfeed_region* region = nullptr;
    REQUIRE_OK(memfeed_cache_acquire_once(cache, buffer, page, remote_write, &region));
    cache.release(region);
  });
  REQUIRE_THAT(cache.stats().freed_in_flight, ==, 0);
});

const CaseOn no_false_alarm(main_systems(), "stats/a right program frees nothing in flight", [] {
  Cache cache(Device::counting);
  race(4, [&](unsigned) {
    char* buffer = map(2 * page);
    for (int use = 0; use < 3; ++use) cache.key_for(buffer, 2 * page);
    REQUIRE(munmap(buffer, 2 * page) == 0);
  });
  REQUIRE_THAT(cache.stats().freed_in_flight, ==, 0);
});

}  // namespace
}  // namespace memfeed::test

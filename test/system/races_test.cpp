// Changes of pages that meet acquires, holds and releases on other threads.
#include <barrier>
#include <future>
#include <latch>
#include <random>
#include <thread>
#include <utility>

#include "test/support/subjects.hpp"

namespace memfeed::test {
namespace {

using Change = void (*)(char*, std::size_t);

std::vector<Change> covered_changes() {
  if (!this_system().sees_unhooked()) return {discard, replace};
  return {discard, replace, discard_unhooked, replace_unhooked};
}

const CaseOn in_registrar(main_systems(), "races/pages change just after they are pinned", [] {
  Cache cache;
  for (const Change change : covered_changes()) {
    char* buffer = map_apart(page);
    cache.device.after_register = [&, done = false]() mutable {
      if (!std::exchange(done, true)) std::jthread(change, buffer, page).join();
    };
    cache.key_for(buffer, page);
    cache.warm(buffer, page);
  }
});

// The call has been announced but not made when the old pages are acquired.
void acquire_during(long syscall_number, Change change, bool cached_before) {
  Cache cache;
  char* buffer = map_apart(2 * page);
  if (cached_before) cache.warm(buffer, 2 * page);
  std::promise<Gate> gate_made;
  std::jthread changer([&] {
    gate_made.set_value(Gate(syscall_number, buffer));
    change(buffer, page);
  });
  Gate gate = gate_made.get_future().get();
  gate.await_caller();
  for (int use = 0; use < 3; ++use) cache.transfer(buffer, 2 * page);
  gate.let_through();
  changer.join();
  cache.warm(buffer, 2 * page);
  if (this_system().sees_unhooked()) discard_unhooked(buffer, page);
  cache.warm(buffer, 2 * page);
}

const CaseOn during_discard(main_systems(), "races/an acquire during a discard", [] {
  for (const bool cached : {false, true}) acquire_during(SYS_madvise, discard, cached);
});
const CaseOn during_unmap(main_systems(), "races/an acquire during an unmap", [] {
  for (const bool cached : {false, true}) acquire_during(SYS_munmap, replace, cached);
});

const CaseOn stopped(main_systems(), "races/a thread that stops in a call hides no other", [] {
  Cache cache;
  char* buffer = map_apart(4 * page);
  cache.warm(buffer, page);
  std::promise<Gate> gate_made;
  const std::jthread changer([&] {
    gate_made.set_value(Gate(SYS_madvise, buffer));
    discard(buffer, page);
  });
  Gate gate = gate_made.get_future().get();
  gate.await_caller();
  for (const Change change : covered_changes()) {
    cache.transfer(buffer + 2 * page, page);
    change(buffer + 2 * page, page);
    cache.transfer(buffer + 2 * page, page);
  }
  cache.require_working();
  gate.let_through();
});

const CaseOn discarding(main_systems(), "races/one thread discards while another registers", [] {
  Cache cache;
  char* buffer = map_apart(2 * page);
  std::atomic<std::uint64_t> asked = 0, done = 0;
  const std::jthread discarder([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      if (done == asked) {
        std::this_thread::yield();
        continue;
      }
      discard(buffer + done % 2 * page, page);
      ++done;
    }
  });
  race(1, [&](unsigned) {
    REQUIRE_OK(memfeed_cache_drop(cache, buffer, asked % 3 == 0 ? page : 1));
    ++asked;
    while (done != asked) cache.key_for(buffer, 2 * page);
    cache.transfer(buffer, 2 * page);
  });
  cache.require_working();
});

// The kernel gives a freed address to the next thread that asks, often before munmap returns.
void reuse_one_address(bool hooked_map, bool hooked_unmap) {
  Cache cache;
  const std::size_t length = 3 * page;
  note("rounds", race(4, [&](unsigned) {
         char* buffer = hooked_map ? map(length)
                                   : reinterpret_cast<char*>(inline_syscall(
                                         SYS_mmap, 0, length, read_write, anonymous, -1, 0));
         cache.transfer(buffer, length);
         cache.key_for(buffer, length);
         REQUIRE((hooked_unmap ? munmap(buffer, length)
                               : inline_syscall(SYS_munmap, buffer, length)) == 0);
       }));
  cache.require_working();
}

const CaseOn reuse(main_systems(), "races/four threads reuse one address",
                   [] { reuse_one_address(true, true); });
const CaseOn reuse_mapped_unhooked(main_systems(), "races/four threads reuse it, mapping unhooked",
                                   [] { reuse_one_address(false, true); });
const CaseOn reuse_unmapped_unhooked(systems_with_userfaultfd(),
                                     "races/four threads reuse it, unmapping unhooked",
                                     [] { reuse_one_address(true, false); });
const CaseOn reuse_unhooked(checked_systems(), "races/four threads reuse it, all unhooked",
                            [] { reuse_one_address(false, false); });

const CaseOn learns(default_system(), "races/an unhooked unmap raises the guard", [] {
  Cache cache;
  char* buffer = map_apart(page);
  cache.warm(buffer, page);
  replace_unhooked(buffer, page);
  cache.warm(buffer, page);
  REQUIRE_THAT(status().level, ==, MEMFEED_LEVEL_CHECKED);
  reuse_one_address(false, false);
});

const CaseOn head(main_systems(), "races/the head is discarded while the tail is in flight", [] {
  Cache cache;
  char *buffer = map_apart(8 * page), *tail = buffer + 4 * page;
  void* old_key = cache.warm(buffer, 8 * page);
  memfeed_region* in_flight = cache.acquire(tail, 4 * page);
  discard(buffer, page);
  REQUIRE(cache.warm(buffer, 8 * page) != old_key);
  REQUIRE_OK(memfeed_cache_flush(cache));
  REQUIRE(memfeed_region_key(in_flight) == old_key);
  REQUIRE(cache.device.is_fresh(old_key, tail, 4 * page));
  REQUIRE_THAT(cache.stats().freed_in_flight, ==, 0);
  cache.release(in_flight);
  REQUIRE(eventually([&] { return cache.device.regions == 0; }));
});

const CaseOn orphans(main_systems(), "races/3,000 holds outlive their thread", [] {
  Cache cache;
  constexpr std::size_t buffers = 100;
  char* memory = map_apart(buffers * page);
  const auto buffer = [&](std::size_t index) { return memory + index % buffers * page; };
  std::vector<memfeed_region*> holds(3000);
  std::jthread([&] {
    for (std::size_t index = 0; index < holds.size(); ++index) {
      *buffer(index) = char(index % buffers);
      holds[index] = cache.acquire(buffer(index), page);
    }
  }).join();
  REQUIRE_THAT(cache.device.registrations, ==, buffers);
  REQUIRE(munmap(memory, buffers * page) == 0);
  // A new thread may inherit the dead one's slots.
  std::jthread([&] { cache.require_working(); }).join();
  REQUIRE_OK(memfeed_cache_flush(cache));
  REQUIRE_RESULT(memfeed_cache_destroy(cache), -EBUSY);
  for (std::size_t index = 0; index < holds.size(); ++index) {
    void* key = memfeed_region_key(holds[index]);
    REQUIRE_THAT(cache.device.find(key).length, ==, page);
    if (index + buffers >= holds.size()) {
      REQUIRE_THAT(cache.device.load(key, buffer(index)), ==, index % buffers);
    }
    cache.release(holds[index]);
  }
  REQUIRE(eventually([&] { return cache.device.regions == 0; }));
});

const CaseOn two_releases(main_systems(), "races/two threads release one stale region at once", [] {
  Cache cache(Device::counting);
  char* buffer = map_apart(page);
  memfeed_region* holds[2];
  std::barrier step(3);
  const auto release = [&](int which) {
    for (step.arrive_and_wait(); holds[which] != nullptr; step.arrive_and_wait()) {
      cache.device.find(memfeed_region_key(holds[which]));
      cache.release(holds[which]);
      step.arrive_and_wait();
    }
  };
  const std::jthread first(release, 0), second(release, 1);
  race(1, [&](unsigned) {
    cache.warm(buffer, page);
    for (auto& hold : holds) hold = cache.acquire(buffer, page);
    discard(buffer, page);
    step.arrive_and_wait();
    step.arrive_and_wait();
    REQUIRE(eventually([&] { return cache.device.regions == 0; }));
  });
  holds[0] = holds[1] = nullptr;
  step.arrive_and_wait();
});

const CaseOn retiring(main_systems(), "races/a hit never gets a key that is being retired", [] {
  constexpr std::size_t buffers = 12;
  Cache cache(Device::counting, {.regions = 8});
  char* memory = map_apart((buffers + 1) * page);
  race(4, [&](unsigned thread) {
    thread_local std::minstd_rand random(run_options().seed * 4 + thread);
    char* buffer = memory + random() % buffers * page;
    if (thread != 0) {
      for (int use = 0; use < 50; ++use) cache.key_for(buffer, page + (use == 40));
    } else if (random() % 2 == 0) {
      discard(buffer, page);
    } else {
      REQUIRE_OK(random() % 2 == 0 ? memfeed_cache_flush(cache)
                                   : memfeed_cache_drop(cache, buffer, page));
    }
  });
  REQUIRE_THAT(cache.device.peak_regions, <=, 8);
  REQUIRE_THAT(cache.stats().hits, >, 0);
});

const CaseOn last_words(each_level(), "races/a thread's last destructor acquires", [] {
  static Cache cache;
  static char* buffer = map_apart(page);
  void* key = cache.warm(buffer, page);
  pthread_key_t late;
  pthread_key_create(&late, [](void*) { cache.key_for(buffer, page); });
  race(3, [&](unsigned) {
    std::jthread([&] {
      pthread_setspecific(late, buffer);
      REQUIRE(cache.key_for(buffer, page) == key);
    });
  });
  discard(buffer, page);
  REQUIRE(eventually([&] { return cache.device.regions == 0; }));
});

}  // namespace
}  // namespace memfeed::test

// Situations in which caches that call back from their hooks deadlock.
#include <malloc.h>
#include <pthread.h>

#include <csignal>
#include <latch>
#include <thread>

#include "test/support/subjects.hpp"

namespace memfeed::test {
namespace {

void use_and_unmap(Cache& cache) {
  char* buffer = map(2 * page);
  cache.transfer(buffer, 2 * page);
  cache.transfer(buffer, 2 * page);
  REQUIRE(munmap(buffer, 2 * page) == 0);
}

const CaseOn allocating(main_systems(), "hangs/the registrar allocates and frees large blocks", [] {
  mallopt(M_MMAP_THRESHOLD, 64 * KiB);
  Cache cache(Device::pinning, {.regions = 8});
  const auto churn = [] {
    void* volatile block = std::malloc(MiB);
    std::free(block);
  };
  cache.device.after_register = cache.device.before_deregister = churn;
  race(4, [&](unsigned) {
    char* block = static_cast<char*>(std::malloc(128 * KiB));
    cache.transfer(block, 2 * page);
    std::free(block);
  });
  cache.require_working();
});

const CaseOn driver_lock(main_systems(), "hangs/a driver unmaps under its registrar's lock", [] {
  std::mutex driver;
  Cache cache(Device::pinning, {.regions = 8});
  cache.device.after_register =
      cache.device.before_deregister = [&] { const std::lock_guard lock(driver); };
  race(4, [&](unsigned thread) {
    char* buffer = map_apart(page);
    cache.transfer(buffer, page);
    const std::lock_guard lock(driver);
    if (thread == 0) discard_unhooked(buffer, page);
    REQUIRE(munmap(buffer - page, 3 * page) == 0);
  });
  cache.require_working();
});

const CaseOn stuck(main_systems(), "hangs/a stuck registrar stops no hit, miss or unmap", [] {
  Cache cache;
  char *hot = map_apart(page), *slow = map_apart(page), *freed = map_apart(page);
  void* key = cache.warm(hot, page);
  cache.warm(freed, page);
  std::latch both_stuck(2), resume(1);
  const auto stick = [&] {
    both_stuck.count_down();
    resume.wait();
  };
  std::atomic<bool> first = true;
  cache.device.before_deregister = [&] { first.exchange(false) ? stick() : void(); };
  cache.device.before_register = [&](char* address, std::size_t, unsigned) {
    if (address == slow) stick();
    return 0;
  };
  const std::jthread registering([&] { cache.transfer(slow, page); });
  REQUIRE(eventually([&] { return cache.device.regions == 3; }));
  discard(freed, page);
  both_stuck.wait();
  REQUIRE(cache.transfer(hot, page) == key);
  cache.require_working();
  resume.count_down();
  REQUIRE(eventually([&] { return cache.device.regions <= 2; }));
});

const CaseOn layered(each_level(), "hangs/the registrar uses another cache", [] {
  Cache inner;
  char* table = map_apart(page);
  Cache outer;
  std::mutex table_lock;
  outer.device.after_register = outer.device.before_deregister = [&] {
    const std::lock_guard lock(table_lock);
    discard(table, page);
    inner.transfer(table, page);
    REQUIRE_THAT(inner.stats().misses, >, 0);
  };
  race(3, [&](unsigned) { use_and_unmap(outer); });
  outer.require_working();
});

const CaseOn layered_and_full(each_level(), "hangs/the registrar's other cache finds no room", [] {
  setenv("MEMFEED_MAX_REGIONS", "3", 1);
  char* memory = map_apart(64 * page);
  std::atomic<unsigned> next = 0, successes = 0;
  const auto try_to_use = [&](Cache& cache) {
    char* buffer = memory + next++ % 32 * 2 * page;
    memfeed_region* region = nullptr;
    const int result = memfeed_cache_acquire(cache, buffer, page, 0, &region);
    REQUIRE(result == 0 || result == -ENOMEM);
    successes += result == 0;
    cache.release(region);
    if (next % 3 == 0) discard(buffer, page);
  };
  Cache inner(Device::counting), outer(Device::counting);
  outer.device.after_register = outer.device.before_deregister = [&] { try_to_use(inner); };
  race(3, [&](unsigned) { try_to_use(outer); });
  REQUIRE_THAT(successes, >, 0);
});

const CaseOn destroyed(each_level(), "hangs/destroy and flush wait for the reclaimer", [] {
  std::atomic<bool> reclaiming = false;
  Cache cache;
  cache.device.before_deregister = [&] {
    reclaiming = true;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  };
  const auto start_reclaiming = [&] {
    char* buffer = map_apart(page);
    cache.warm(buffer, page);
    discard(buffer, page);
    REQUIRE(eventually([&] { return reclaiming.exchange(false); }));
  };
  start_reclaiming();
  REQUIRE_OK(memfeed_cache_flush(cache));
  REQUIRE_THAT(cache.device.regions, ==, 0);
  start_reclaiming();
});

char* signalled_buffer;
std::atomic<unsigned> signals_handled;

void discard_in_signal_handler(void (*how)(char*, std::size_t)) {
  static auto* discard_with = how;
  Cache cache;
  signalled_buffer = map_apart(page);
  char* other = map_apart(page);
  std::signal(SIGUSR1, [](int) {
    discard_with(signalled_buffer, page);
    ++signals_handled;
  });
  // Once for certain between the pin and the return of acquire.
  cache.device.after_register = [] { REQUIRE(signals_handled != 0 || raise(SIGUSR1) == 0); };
  cache.key_for(signalled_buffer, page);
  cache.warm(signalled_buffer, page);

  std::atomic<pthread_t> victim = 0;
  std::jthread sender([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      if (victim != 0) pthread_kill(victim, SIGUSR1);
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  });
  victim = pthread_self();
  const auto deadline = std::chrono::steady_clock::now() + run_options().duration;
  while (std::chrono::steady_clock::now() < deadline || signals_handled < 20) {
    const unsigned before = signals_handled;
    memfeed_region* region = cache.acquire(signalled_buffer, page);
    const bool fresh = cache.device.is_fresh(memfeed_region_key(region), signalled_buffer, page);
    REQUIRE(fresh || signals_handled != before);
    cache.release(region);
    discard(other, page);
    for (int use = 0; use < 20; ++use) cache.key_for(other, page);
  }
  sender = {};
  cache.require_working();
}

const CaseOn handler(main_systems(), "hangs/a signal handler discards a cached range",
                     [] { discard_in_signal_handler(discard); });
const CaseOn unhooked_handler(default_system(), "hangs/a signal handler discards, unhooked",
                              [] { discard_in_signal_handler(discard_unhooked); });

const CaseOn restarts(main_systems(), "hangs/memfeed starts and stops while threads unmap", [] {
  std::atomic<char*> handed_over = nullptr;
  race(4, [&](unsigned thread) {
    if (thread < 2) {
      Cache cache;
      char* buffer = map_apart(page);
      cache.warm(buffer, page);
      buffer = handed_over.exchange(buffer);
      if (buffer != nullptr) munmap(buffer - page, 3 * page);
    } else if (char* buffer = handed_over.exchange(nullptr)) {
      if (thread == 2) discard_unhooked(buffer, page);
      REQUIRE(munmap(buffer - page, 3 * page) == 0);
    } else {
      REQUIRE(munmap(map(page), page) == 0);
    }
  });
  REQUIRE(eventually([] { return process_status("Threads") == 1; }));
  Cache().require_working();
});

const CaseOn cancelled(each_level(), "hangs/a thread with a cancellation pending calls in", [] {
  Cache cache(Device::counting);
  char* buffer = map_apart(page);
  bool finished = false;
  std::thread([&] {
    pthread_cancel(pthread_self());
    cache.warm(buffer, page);
    discard(buffer, page);
    cache.warm(buffer, page);
    replace(buffer, page);
    finished = true;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
  }).join();
  REQUIRE(finished);
  cache.require_working();
});

const CaseOn small_stack(each_level(), "hangs/a thread with the smallest stack calls in", [] {
  Cache cache(Device::counting);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN);
  const auto body = [](void* shared) -> void* {
    static_cast<Cache*>(shared)->require_working();
    return nullptr;
  };
  pthread_t thread;
  REQUIRE(pthread_create(&thread, &attributes, body, &cache) == 0);
  pthread_join(thread, nullptr);
});

}  // namespace
}  // namespace memfeed::test

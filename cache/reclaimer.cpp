#include "cache/reclaimer.hpp"

#include "cache/events.hpp"
#include "cache/lifetime.hpp"
#include "lib/coverage.hpp"

namespace memfeed {
namespace {

// While it rests, hooks have nobody to wake; so a flood of events costs one wake-up per rest.
constexpr long rest_in_nanoseconds = 10'000'000;

pthread_t thread;
os::Futex stopping;  // sequentially consistent, as Ring::wake asks

void reclaim() {
  const Locked locked;
  apply_events();
  while (domain.for_reclaimer != 0) {
    Region& region = garbage_for_any_thread();
    domain.reclaiming = &region;
    deregister(region);
    domain.reclaiming = nullptr;
  }
}

void* run(void* /*unused*/) {
  for (Position seen = 0;;) {
    process.ring.sleep_unless([&] {
      const Lock lock(domain.mutex);
      return stopping.load() != 0 || process.ring.head() != seen || has_new_events() ||
             domain.for_reclaimer != 0;
    });
    if (stopping.load() != 0) return nullptr;
    seen = process.ring.head();
    reclaim();
    update_coverage();
    os::wait(stopping, 0, rest_in_nanoseconds);
  }
}

}  // namespace

int start_reclaimer() {
  stopping.store(0);
  return os::start_thread(thread, "memfeed-reclaim", run, nullptr);
}

void stop_reclaimer() {
  stopping.store(1);
  os::wake(stopping);
  process.ring.wake();
  os::join_thread(thread);
}

}  // namespace memfeed

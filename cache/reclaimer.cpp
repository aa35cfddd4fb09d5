#include "cache/reclaimer.hpp"

#include <utility>

#include "cache/events.hpp"
#include "cache/lifetime.hpp"
#include "lib/coverage.hpp"

namespace memfeed {
namespace {

// While it rests, hooks have nobody to wake; so a flood of events costs one wake-up per rest.
constexpr long rest_in_nanoseconds = 10'000'000;

pthread_t thread;
bool has_fork_handler = false;

// All sequentially consistent, as Ring::wake asks.
std::atomic<unsigned> runs_in;  // a generation, or 0 once it is to stop
os::Futex calls;                // for a flush, or to stop
os::Futex calls_answered;
std::atomic<unsigned> progress;

std::uint32_t call_reclaimer() {
  const std::uint32_t call = ++calls;
  os::wake(calls);
  process.ring.wake();
  return call;
}

void collect_garbage() {
  while (domain.for_reclaimer != 0) {
    Cache* cache = domain.caches;
    while (!cache->uses_reclaimer() || cache->garbage.empty()) cache = cache->next;
    domain.reclaiming = cache->garbage.front();
    collect(*cache, 1);
    domain.reclaiming = nullptr;
    ++progress;
  }
}

void flush() {
  for (Cache* cache = domain.caches; cache != nullptr; cache = cache->next)
    if (cache->uses_reclaimer())
      retire_all(*cache, all_memory, MEMFEED_FATE_DROPPED, [](const Region&) {});
  count_holds();
  collect_garbage();
  // Other threads have begun on these.
  for (Region* region = domain.leaving.front(); region != nullptr; region = region->next)
    if (region->cache->uses_reclaimer() && !std::exchange(region->awaited, true)) ++domain.awaited;
}

void* run(void* /*unused*/) {
  for (Position seen = 0;;) {
    process.ring.sleep_unless([&] {
      const Lock lock(domain.mutex);
      return calls != calls_answered || process.ring.head() != seen || has_new_events() ||
             domain.for_reclaimer != 0;
    });
    const std::uint32_t called = calls;
    if (runs_in == 0) return nullptr;
    seen = process.ring.head();
    {
      const Locked locked;
      apply_events();
      called != calls_answered ? flush() : collect_garbage();
    }
    if (calls_answered.exchange(called) != called) os::wake(calls_answered);
    update_coverage();
    os::wait(calls, called, rest_in_nanoseconds);
  }
}

// After ibv_fork_init, registered pages are left out of a child; and those of idle regions may by
// now hold anything of the program's. The forking thread may hold any lock, ours or the
// registrar's; so it leaves the work to the reclaimer, and gives up if that stalls for a second.
void flush_before_fork() {
  const bool is_unsure =
      sees_changes() && !has_source(MEMFEED_SOURCE_SITES | MEMFEED_SOURCE_SYMBOLS);
  if (!process.saw_dont_fork && !is_unsure) return;
  const std::uint32_t call = call_reclaimer();
  for (std::uint64_t deadline = 0, seen = 0; runs_in != 0 && runs_in == generation();) {
    const std::uint32_t answered = calls_answered;
    const std::uint64_t now = os::now_in_nanoseconds();
    const bool is_answered = static_cast<std::int32_t>(answered - call) >= 0;
    const std::uint64_t latest = is_answered ? domain.awaited.load() : progress.load();
    if (std::exchange(seen, latest) != latest || deadline == 0) deadline = now + 1'000'000'000;
    if ((is_answered && domain.awaited == 0) || now > deadline) return;
    os::wait(calls_answered, answered, 1'000'000);
  }
}

}  // namespace

int start_reclaimer() {
  if (!has_fork_handler)
    has_fork_handler = pthread_atfork(flush_before_fork, nullptr, nullptr) == 0;
  calls_answered = calls.load();
  runs_in = generation();
  const int error = os::start_thread(thread, "memfeed-reclaim", run, nullptr);
  if (error != 0) runs_in = 0;
  return error;
}

void stop_reclaimer() {
  runs_in = 0;
  call_reclaimer();
  os::join_thread(thread);
}

}  // namespace memfeed

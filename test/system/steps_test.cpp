// An acquire and its release are stopped at each instruction in turn, while another thread acts.
#include <ucontext.h>

#include <csignal>
#include <thread>
#include <utility>

#include "test/support/subjects.hpp"

namespace memfeed::test {
namespace {

#ifdef __x86_64__
constexpr greg_t trap_flag = 0x100;

std::atomic<int> steps_left;
std::atomic<bool> has_stopped, has_acted;

// The wait is bounded, since the stopped thread may have the lock that the other needs.
void on_step(int /*signal*/, siginfo_t* /*info*/, void* context) {
  greg_t& flags = static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_EFL];
  flags = --steps_left >= 0 ? flags | trap_flag : flags & ~trap_flag;
  if (steps_left >= 0) return;
  has_stopped = true;
  for (int naps = 0; naps < 50 && !has_acted; ++naps) usleep(50);
}

void use_and_stop_after(int steps, Cache& cache, char* buffer, const std::function<void()>& act) {
  const std::jthread other([&] {
    while (!has_stopped) usleep(50);
    act();
    has_acted = true;
  });
  struct sigaction action {};
  action.sa_sigaction = on_step;
  action.sa_flags = SA_SIGINFO;
  REQUIRE(sigaction(SIGTRAP, &action, nullptr) == 0);
  memfeed_cache* const handle = cache;
  memfeed_region* region = nullptr;
  steps_left = steps;
  asm volatile("int3" : : : "memory");
  REQUIRE(memfeed_cache_acquire(handle, buffer, page, remote_write, &region) == 0);
  void* key = memfeed_region_key(region);
  if (steps_left < 0) cache.device.find(key);
  memfeed_cache_release(handle, region);
  if (steps_left > 0) steps_left = 0;
}

// The thread has made `made` holds on another buffer, and still has the first `lasting` of them.
// While it is stopped, the first of those ends and its buffer is dropped.
void stop_everywhere(std::size_t made, std::size_t lasting, int most_steps) {
  for (int steps = 0; steps < most_steps; ++steps) {
    in_child([&] {
      alarm(20);
      Cache cache(Device::counting);
      char *buffer = map_apart(page), *other = map_apart(page);
      for (int use = 0; use < 4; ++use) {
        cache.key_for(buffer, page);
        cache.key_for(other, page);
      }
      std::vector<memfeed_region*> holds(made);
      for (auto& hold : holds) hold = cache.acquire(other, page);
      for (; holds.size() > lasting; holds.pop_back()) cache.release(holds.back());

      use_and_stop_after(steps, cache, buffer, [&] {
        if (!holds.empty()) cache.release(std::exchange(holds[0], nullptr));
        REQUIRE_OK(memfeed_cache_drop(cache, buffer, page));
      });
      REQUIRE_OK(memfeed_cache_drop(cache, buffer, page));
      REQUIRE(eventually([&] { return cache.device.regions == 1; }));
      for (memfeed_region* hold : holds) cache.release(hold);
    });
  }
}
#else
void stop_everywhere(std::size_t, std::size_t, int) { skip("only x86-64 can step itself"); }
#endif

const CaseOn first(default_system(), "steps/a region is dropped during a hit",
                   [] { stop_everywhere(0, 0, 70); });
const CaseOn ring(default_system(), "steps/a region is dropped during a hit beside other holds",
                  [] {
                    stop_everywhere(3, 1, 80);
                    stop_everywhere(4, 4, 80);
                  });
const CaseOn search(default_system(), "steps/a hold ends while its thread seeks a free slot",
                    [] { stop_everywhere(2, 2, 300); });

}  // namespace
}  // namespace memfeed::test

#include "adapters/verbs/stand_ins.hpp"

#include <cstdint>
#include <span>
#include <utility>

#include "adapters/locked.hpp"

namespace memfeed::verbs {
namespace {

struct Spares {
  StandIn* top;
  unsigned count;

  void push(StandIn& spare) {
    spare.next_spare = std::exchange(top, &spare);
    ++count;
  }
  StandIn& pop() {
    --count;
    return *std::exchange(top, top->next_spare);
  }
};

// One array, so that an address tells a stand-in from a real ibv_mr. Unused ones cost no memory.
constinit std::array<StandIn, 65536> all{};

constinit pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;  // Guards the next two.
constinit size_t ever_used = 0;
constinit Spares shared{};

constexpr unsigned most_per_thread = 64;
[[gnu::tls_model("initial-exec")]] constinit thread_local Spares mine{};
[[gnu::tls_model("initial-exec")]] constinit thread_local bool shares_at_exit = false;
constinit pthread_key_t thread_exit{};

[[gnu::noinline]] void share_all_but(unsigned kept) {
  const Locked locked{mutex};
  while (mine.count > kept) shared.push(mine.pop());
}

[[gnu::noinline]] StandIn* take_shared() {
  const Locked locked{mutex};
  if (shared.count != 0) return &shared.pop();
  return ever_used < all.size() ? &all[ever_used++] : nullptr;
}

}  // namespace

StandIn* take_stand_in() { return mine.count != 0 ? &mine.pop() : take_shared(); }

void give_back(StandIn& stand_in) {
  mine.push(stand_in);
  if (!shares_at_exit) [[unlikely]] {
    shares_at_exit = pthread_setspecific(thread_exit, &mine) == 0;
  }
  if (mine.count > most_per_thread) share_all_but(most_per_thread / 2);
}

StandIn* as_stand_in(ibv_mr* mr) {
  const auto offset = reinterpret_cast<uintptr_t>(mr) - reinterpret_cast<uintptr_t>(all.data());
  return offset < sizeof all ? reinterpret_cast<StandIn*>(mr) : nullptr;
}

void end_hold(StandIn& stand_in) {
  memfeed_cache* cache = stand_in.cache.load(std::memory_order_relaxed);
  stand_in.cache.store(nullptr, std::memory_order_relaxed);
  if (stand_in.taken != nullptr) stand_in.taken->taken.store(false, std::memory_order_relaxed);
  memfeed_cache_release(cache, stand_in.hold);
}

void give_back_all_of(const memfeed_cache* cache) {
  const Locked locked{mutex};
  for (StandIn& stand_in : std::span{all}.first(ever_used)) {
    if (stand_in.cache.load(std::memory_order_relaxed) != cache) continue;
    end_hold(stand_in);
    shared.push(stand_in);
  }
}

void prepare_stand_ins() {
  pthread_key_create(&thread_exit, [](void*) {
    share_all_but(0);
    shares_at_exit = false;
  });
  constexpr auto unlock = [] { pthread_mutex_unlock(&mutex); };
  pthread_atfork([] { pthread_mutex_lock(&mutex); }, unlock, unlock);
}

}  // namespace memfeed::verbs

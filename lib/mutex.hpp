// Lock order: Process::lifecycle, then a feed's lock, then Process::coverage and patching. The
// caches' lock comes after lifecycle, and nothing is taken under it. Hits take none, nor do
// hooks, but for the program's own calls to userfaultfd.
#pragma once

#include "lib/checkers.hpp"
#include "lib/os.hpp"

namespace memfeed {

// All zeroes is the unlocked state, which is how a forked child finds those that are wiped.
class Mutex {
 public:
  // Acquire and release order the critical sections; nothing else is published through the word.
  void lock() {
    std::uint32_t expected = unlocked;
    if (!word_.compare_exchange_strong(expected, locked, std::memory_order_acquire)) contend();
    tell_thread_sanitizer();
  }
  void unlock() {
    tell_thread_sanitizer();
    if (word_.exchange(unlocked, std::memory_order_release) == contended) os::wake(word_, 1);
  }

 private:
  enum : std::uint32_t { unlocked, locked, contended };

  [[gnu::noinline]] void contend() {
    // Most critical sections are far shorter than a sleep.
    for (int spin = 0; spin < 4000; ++spin) {
      std::uint32_t seen = word_.load(std::memory_order_relaxed);
      if (seen == unlocked && word_.compare_exchange_weak(seen, locked, std::memory_order_acquire))
        return;
    }
    while (word_.exchange(contended, std::memory_order_acquire) != unlocked)
      os::wait(word_, contended);
  }

  os::Futex word_{unlocked};
};

class Lock {
 public:
  explicit Lock(Mutex& mutex) : mutex_(mutex) { mutex_.lock(); }
  ~Lock() { mutex_.unlock(); }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;

 private:
  Mutex& mutex_;
};

}  // namespace memfeed

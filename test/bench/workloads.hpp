// The workloads, each written once for every peer. Each checks that it hit or missed as it claims.
#pragma once

#include <sys/mman.h>
#include <sys/syscall.h>

#include <cstdint>
#include <deque>
#include <optional>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include "test/bench/harness.hpp"
#include "test/bench/peer.hpp"
#include "test/bench/programs.hpp"

namespace bench {

// Equal buffers in one mapping. A page lies between them, so that they neither merge nor align.
class Buffers {
 public:
  Buffers(std::size_t count, std::size_t length)
      : count_(count), length_(length), base_(reserve(count * (length + page))) {}

  std::byte* operator[](std::size_t index) const { return base_ + index * (length_ + page); }
  [[nodiscard]] std::size_t count() const { return count_; }
  [[nodiscard]] std::size_t length() const { return length_; }

  void separate_into_mappings() const {
    for (std::size_t i = 0; i < count_; ++i) {
      require(mprotect((*this)[i] + length_, page, PROT_NONE) == 0, "mprotect failed");
    }
  }

 private:
  std::size_t count_, length_;
  std::byte* base_;
};

// A peer that has some buffers of 64 KiB in its cache.
template <Peer P>
struct Warm {
  static constexpr std::size_t length = 64 * kib;

  explicit Warm(std::size_t count, std::size_t max_regions = unlimited)
      : buffers(count, length), peer(registrar, max_regions) {
    // The other peers have no such call.
    for (std::size_t i = 0; parameter("keep", 0) != 0 && i < count; ++i) {
      if constexpr (requires { &P::keep; }) peer.keep(buffers[i], length);
    }
    for (std::size_t i = 0; i < 2 * count; ++i) use(peer, buffers[i % count], length);
  }

  void repeat(std::size_t index, std::size_t count) {
    std::byte* const buffer = buffers[index];
    for (; count != 0; --count) use(peer, buffer, length);
  }

  // Serves rounds after each of which the buffers must still be cached.
  void serve_hits(const std::function<double()>& round) {
    serve([&] {
      const double figure = round();
      repeat(0, 1);
      require(!peer.caches() || registrar.pins() == buffers.count(), "a hit missed");
      return figure;
    });
  }

  Buffers buffers;
  Registrar registrar;
  P peer;
};

// Serves rounds in which every operation must register once.
inline void serve_misses(const Registrar& registrar, Batch batch) {
  const std::size_t before = registrar.pins();
  Timer timer(std::move(batch));
  serve([&] {
    const double figure = timer();
    require(registrar.pins() - before == timer.operations(), "a miss did not register once");
    return figure;
  });
}

template <Peer P>
void map_use_unmap(P& peer, std::size_t length) {
  std::byte* const buffer = map(length);
  use(peer, buffer, length);
  unmap(buffer, length);
}

template <Peer P>
void hit_one() {
  Warm<P> warm(1, parameter("max_regions", unlimited));
  std::vector<decltype(warm.peer.acquire(nullptr, 0))> lasting(parameter("lasting", 0));
  for (auto& hold : lasting) hold = warm.peer.acquire(warm.buffers[0], page);
  const Batch plain = [&](std::size_t count) { warm.repeat(0, count); };
  const Batch with_key = [&](std::size_t count) {
    for (std::byte* const buffer = warm.buffers[0]; count != 0; --count) {
      const auto hold = warm.peer.acquire(buffer, warm.length);
      require(warm.peer.key(hold) == buffer, "the key is another buffer's");
      warm.peer.release(hold);
    }
  };
  warm.serve_hits(Timer(parameter("key", 0) != 0 ? with_key : plain));
  for (const auto hold : lasting) warm.peer.release(hold);
}

template <Peer P>
void hit_random() {
  Warm<P> warm(parameter("regions", 1000));
  std::uint64_t seed = 1;
  warm.serve_hits(Timer([&](std::size_t count) {
    const Buffers buffers = warm.buffers;
    std::uint64_t random = seed;
    for (; count != 0; --count) {
      // Knuth's MMIX generator: a library's would cost as much as the hit.
      random = random * 6364136223846793005U + 1442695040888963407U;
      const std::size_t index = ((random >> 32U) * buffers.count()) >> 32U;
      use(warm.peer, buffers[index] + (random >> 16U) % (warm.length / 2), page);
    }
    seed = random;
  }));
}

// Numbers below `count`, in an order that is too long for the processor to learn.
inline std::vector<std::uint16_t> random_order(std::size_t count) {
  std::vector<std::uint16_t> order(1U << 16U);
  std::minstd_rand random(count);
  for (std::uint16_t& each : order) each = static_cast<std::uint16_t>(random() % count);
  return order;
}

// As with messages that go over several cards, each with its cache.
template <Peer P>
void hit_caches() {
  std::deque<Warm<P>> others;
  Warm<P> warm(1);
  std::vector<Warm<P>*> all{&warm};
  while (all.size() < parameter("caches", 2)) all.push_back(&others.emplace_back(1));
  const auto order = random_order(all.size());
  warm.serve_hits(Timer([&](std::size_t count) {
    for (; count != 0; --count) {
      Warm<P>& next = *all[order[static_cast<std::uint16_t>(count)]];
      use(next.peer, next.buffers[0], page);
    }
  }));
}

// As with messages in flight: each hit takes the place of the oldest hold, or of a random one.
template <Peer P>
void hit_window() {
  const std::size_t holds = parameter("holds", 16);
  Warm<P> warm(holds);
  std::vector<decltype(warm.peer.acquire(nullptr, 0))> window;
  for (std::size_t i = 0; i < holds; ++i)
    window.push_back(warm.peer.acquire(warm.buffers[i], page));
  auto order = random_order(holds);
  if (parameter("random", 0) == 0) {
    order.resize(order.size() / holds * holds);
    for (std::size_t i = 0; i < order.size(); ++i) order[i] = static_cast<std::uint16_t>(i % holds);
  }
  auto place = order.cbegin();
  warm.serve_hits(Timer([&](std::size_t count) {
    auto next = place;
    for (; count != 0; --count) {
      const std::size_t index = *next;
      warm.peer.release(window[index]);
      window[index] = warm.peer.acquire(warm.buffers[index], page);
      if (++next == order.cend()) next = order.cbegin();
    }
    place = next;
  }));
  for (const auto hold : window) warm.peer.release(hold);
}

template <Peer P>
void hit_threads() {
  const std::size_t threads = parameter("threads", 2);
  Warm<P> warm(parameter("regions", threads));
  warm.serve_hits([&] {
    return time_team(threads, threads, [&](std::size_t thread, std::size_t count) {
      warm.repeat(thread % warm.buffers.count(), count);
    });
  });
}

template <Peer P>
void hit_new_thread() {
  Warm<P> warm(1);
  warm.serve_hits(Timer([&](std::size_t count) {
    for (; count != 0; --count) std::thread([&] { warm.repeat(0, 1); }).join();
  }));
}

// Hits on one thread while another misses: with eviction, or on buffers that it maps and unmaps.
template <Peer P>
void hit_disturbed() {
  const bool unmaps = parameter("unmaps", 0) != 0;
  Warm<P> warm(1, unmaps ? unlimited : 1000);
  const Buffers others(16000, mib);
  std::size_t misses = 0;
  serve([&] {
    const double figure = time_team(2, 1, [&](std::size_t thread, std::size_t count) {
      if (thread == 0) return warm.repeat(0, count);
      for (std::size_t next = std::exchange(misses, misses + count); count != 0; --count) {
        if (unmaps) {
          map_use_unmap(warm.peer, mib);
        } else {
          use(warm.peer, others[next++ % others.count()], mib);
        }
      }
    });
    // The buffer may fairly be evicted while its thread is preempted.
    require(warm.registrar.pins() > misses, "the other thread hit");
    require(warm.registrar.pins() - misses <= 1 + misses / 500, "the hits missed");
    return figure;
  });
}

// Goes round more buffers than the cache may hold.
template <Peer P>
void miss() {
  const std::size_t regions = parameter("regions", 1000);
  const Buffers buffers(parameter("buffers", 8 * regions), parameter("bytes", mib));
  if (parameter("separate", 0) != 0) buffers.separate_into_mappings();
  Registrar registrar;
  P peer(registrar, regions);
  std::size_t next = 0;
  const Batch batch = [&](std::size_t count) {
    for (; count != 0; --count) {
      use(peer, buffers[next], buffers.length());
      if (++next == buffers.count()) next = 0;
    }
    require(registrar.pins() - registrar.unpins() <= regions + 1, "nothing was evicted");
  };
  batch(buffers.count());
  serve_misses(registrar, batch);
}

// Discards one page of a cached buffer, and acquires the buffer again.
template <Peer P>
void invalidate() {
  const std::size_t length = parameter("bytes", mib);
  std::byte* const buffer = reserve(length);
  Registrar registrar;
  P peer(registrar, unlimited);
  serve_misses(registrar, [&](std::size_t count) {
    for (; count != 0; --count) {
      use(peer, buffer, length);
      discard(buffer + length - page, page);
    }
  });
}

template <Peer P>
void remap() {
  const std::size_t length = parameter("bytes", mib);
  Registrar registrar(parameter("pins", 0) != 0 ? Registrar::Pins::io_uring
                                                : Registrar::Pins::none);
  P peer(registrar, unlimited);
  std::deque<Warm<P>> other_caches;
  for (std::size_t i = parameter("caches", 1); i > 1; --i) other_caches.emplace_back(1);
  serve_misses(registrar, [&](std::size_t count) {
    for (; count != 0; --count) map_use_unmap(peer, length);
  });
}

// What the hooks add to a call: its time through libc, less its time unhooked. The call has no
// pages to work on, which keeps the kernel's share, and so the noise, small.
template <Peer P>
void unrelated() {
  const bool unmaps = parameter("unmaps", 0) != 0;
  Warm<P> warm(16);
  // A hole of one page, which nothing else in the process is likely to fill.
  std::byte* const address = reserve(16 * mib) + 8 * mib;
  Timer timer(
      [&](std::size_t count) {
        // No wrapper here: after a system call, each further return can be mispredicted.
        for (; count != 0; --count) {
          require((unmaps ? munmap(address, page) : madvise(address, page, MADV_DONTNEED)) == 0,
                  "the call failed");
        }
      },
      30us);
  warm.serve_hits([&] {
    return timer.less([&](std::size_t count) {
      for (; count != 0; --count) {
        require(unhooked(unmaps ? SYS_munmap : SYS_madvise, address, page, MADV_DONTNEED) == 0,
                "the unhooked call failed");
      }
    });
  });
}

// As an allocator purges free space in an arena that also holds a cached buffer.
template <Peer P>
void discard_beside() {
  Warm<P> warm(0);
  warm.buffers = Buffers(1, 4 * mib);
  warm.repeat(0, 2);
  std::byte* const scratch = warm.buffers[0] + 2 * mib;
  warm.serve_hits(Timer([&](std::size_t count) {
    for (; count != 0; --count) {
      touch(scratch, 64 * kib);
      discard(scratch, 64 * kib);
    }
  }));
}

// From nothing to the first registration. A process can do it only once.
template <Peer P>
void start_up() {
  std::byte* const buffer = reserve(mib);
  Registrar registrar;
  std::optional<P> peer;
  serve([&] {
    const auto begin = Clock::now();
    use(peer.emplace(registrar, unlimited), buffer, mib);
    const Nanoseconds time = Clock::now() - begin + constructors_time();
    use(*peer, buffer, mib);
    require(!peer->caches() || registrar.pins() == 1, "the buffer was not cached");
    return time.count();
  });
}

// From the unmap of a buffer, or from its release if it was held then, to its deregistration.
template <Peer P>
void reclaim() {
  const bool held = parameter("held", 0) != 0;
  Registrar registrar(Registrar::Pins::io_uring);
  P peer(registrar, unlimited);
  serve([&] {
    std::byte* const buffer = map(mib);
    use(peer, buffer, mib);
    const auto hold = peer.acquire(buffer, mib);
    held ? unmap(buffer, mib) : peer.release(hold);
    // Long enough for background threads to fall asleep, and not in step with their timers.
    std::this_thread::sleep_for(20ms + registrar.pins() * 1700us % 20ms);
    require(registrar.pins() == registrar.unpins() + 1, "the buffer was deregistered too soon");
    const auto begin = Clock::now();
    held ? peer.release(hold) : unmap(buffer, mib);
    while (registrar.pins() != registrar.unpins()) {
      require(Clock::now() < begin + 3s, "the buffer is still registered after 3 s");
      std::this_thread::sleep_for(50us);
    }
    return Nanoseconds(Clock::now() - begin).count();
  });
}

// The cache's own resident bytes for each region, its fixed costs included.
template <Peer P>
void footprint() {
  const std::size_t regions = parameter("regions", 1000);
  const std::size_t before = resident_bytes();
  Warm<P> warm(regions);
  warm.serve_hits([&] {
    return static_cast<double>(resident_bytes() - before) / static_cast<double>(regions);
  });
}

template <Peer P>
std::map<std::string, void (*)()> workloads() {
  return {
      {"hit-one", hit_one<P>},
      {"hit-random", hit_random<P>},
      {"hit-caches", hit_caches<P>},
      {"hit-window", hit_window<P>},
      {"hit-threads", hit_threads<P>},
      {"hit-new-thread", hit_new_thread<P>},
      {"hit-disturbed", hit_disturbed<P>},
      {"miss", miss<P>},
      {"invalidate", invalidate<P>},
      {"remap", remap<P>},
      {"unrelated", unrelated<P>},
      {"discard-beside", discard_beside<P>},
      {"start-up", start_up<P>},
      {"reclaim", reclaim<P>},
      {"footprint", footprint<P>},
      {"churn", churn<P>},
      {"solver", solver<P>},
  };
}

}  // namespace bench

// The ring and the cache among threads. These also run under ThreadSanitizer.
#include <memfeed/cache.h>

#include <memory>
#include <random>
#include <thread>
#include <vector>

#include "interpose/hook.hpp"
#include "test/support/catch.hpp"

using namespace memfeed;

namespace {

constexpr Address page = 4096;

template <class Work>
void on_threads(unsigned count, Work work) {
  std::vector<std::jthread> threads;
  for (unsigned index = 0; index < count; ++index) threads.emplace_back(work, index);
}

// Buffers whose pages are numbers: a discard counts up, and a key remembers the count.
class Machine {
 public:
  static constexpr std::size_t buffers = 24, size = 65536;

  struct Key {
    std::size_t first;
    std::vector<std::uint64_t> versions;
  };

  explicit Machine(std::size_t max_regions) {
    const memfeed_registrar registrar{this, pin, unpin};
    memfeed_cache_options options = MEMFEED_CACHE_OPTIONS_INIT;
    options.max_regions = max_regions;
    options.max_bytes = std::size_t{1} << 30;
    REQUIRE(memfeed_cache_create(&registrar, &options, &cache) == 0);
  }
  ~Machine() { os::unmap(memory_, buffers * size); }

  void discard(std::size_t buffer) {
    const Call call{SYS_madvise, {reinterpret_cast<Address>(at(buffer)), size, MADV_DONTNEED}};
    Hook hook(call, MEMFEED_SOURCE_SITES);
    const std::uint64_t version = ++version_[buffer];
    hook.finish(0);
    for (std::uint64_t known = 0;
         known < version && !finished_[buffer].compare_exchange_weak(known, version);) {
    }
  }

  memfeed_region* acquire(std::size_t buffer, std::size_t length) {
    const std::uint64_t at_least = finished_[buffer];
    memfeed_region* region = nullptr;
    if (memfeed_cache_acquire(cache, at(buffer), length, 0, &region) != 0) ++refused;
    if (region != nullptr && version_in(region, buffer) < at_least) ++stale;
    return region;
  }

  // A sanitizer objects if the key has been freed.
  static std::uint64_t version_in(const memfeed_region* region, std::size_t buffer) {
    const auto* key = static_cast<const Key*>(memfeed_region_key(region));
    return key->versions.at(buffer - key->first);
  }

  memfeed_cache* cache = nullptr;
  std::atomic<std::size_t> live{0}, most_live{0}, stale{0}, refused{0};

 private:
  [[nodiscard]] char* at(std::size_t buffer) const { return memory_ + buffer * size; }

  static int pin(void* context, void* address, size_t length, unsigned /*access*/, void** out) {
    auto& self = *static_cast<Machine*>(context);
    const std::size_t live = ++self.live;
    if (live > self.most_live) self.most_live = live;
    auto* key = new Key{(static_cast<char*>(address) - self.memory_) / size, {}};
    for (std::size_t index = 0; index * size < length; ++index)
      key->versions.push_back(self.version_[key->first + index]);
    *out = key;
    return 0;
  }
  static void unpin(void* context, void* key) {
    delete static_cast<Key*>(key);
    --static_cast<Machine*>(context)->live;
  }

  char* memory_ = static_cast<char*>(os::map(buffers * size));
  std::atomic<std::uint64_t> version_[buffers]{}, finished_[buffers]{};
};

}  // namespace

TEST_CASE("a reader gets every event in order, or one that covers what it lost") {
  constexpr unsigned producers = 3, each = 20'000;
  const auto ring = std::make_unique<Ring<64>>();
  std::atomic<unsigned> running{producers}, gaps{0}, torn{0}, seen{0};
  on_threads(producers + 2, [&](unsigned thread) {
    if (thread < producers) {
      for (Address count = 1; count <= each; ++count) {
        ring->publish({{count * page, (2 * count + thread) * page}, std::uint8_t(thread + 1)});
        if (count % 16 == 0) std::this_thread::yield();
      }
      --running;
      return;
    }
    Address last[producers]{};
    bool lost[producers]{};
    for (Position at = 0; running != 0 || at != ring->head(); std::this_thread::yield()) {
      at = ring->read(at, [&](const Event& event) {
        if (event.range == all_memory) return std::fill_n(lost, producers, true), void();
        const Address from = event.cause - 1U, count = event.range.start / page;
        if (event.range.end != (2 * count + from) * page) ++torn;
        if (count <= last[from] || (count != last[from] + 1 && !lost[from])) ++gaps;
        last[from] = count;
        lost[from] = false;
        ++seen;
      });
    }
    for (unsigned from = 0; from < producers; ++from)
      if (last[from] != each && !lost[from]) ++gaps;
  });
  CHECK(ring->head() == producers * each * ring->step);
  CHECK(seen > 0);
  CHECK(gaps == 0);
  CHECK(torn == 0);
}

TEST_CASE("a reader that is a lap behind is told so") {
  Ring<4> ring;
  const Event event{{page, top_of_memory}, MEMFEED_CAUSE_MOVE, Event::vague | Event::before};
  std::vector<Event> got;
  const auto collect = [&](const Event& each) { got.push_back(each); };
  for (int count = 0; count < 3; ++count) ring.publish(event);
  ring.read(0, collect);
  REQUIRE(got.size() == 3);
  CHECK(
      (got[2].range == event.range && got[2].cause == event.cause && got[2].flags == event.flags));

  ring.publish(event);
  ring.publish(event);
  CHECK(ring.read(0, collect) == ring.head());
  REQUIRE(got.size() == 4);
  CHECK(got[3].range == all_memory);
}

TEST_CASE("hits, misses, evictions and discards race, and no key is stale or freed while held") {
  const std::size_t max_regions = GENERATE(12, 1000);
  Machine machine(max_regions);
  std::atomic<memfeed_region*> handed_over{nullptr};
  for (int wave = 0; wave < 3; ++wave) {
    on_threads(4, [&](unsigned thread) {
      std::minstd_rand dice(thread + 4 * wave + 1);
      for (int round = 0; round < 15'000; ++round) {
        const std::size_t buffer = dice() % (dice() % 2 != 0 ? 3 : Machine::buffers - 1);
        if (dice() % 32 == 0) machine.discard(buffer);
        memfeed_region* region =
            machine.acquire(buffer, dice() % 64 != 0 ? Machine::size : 2 * Machine::size);
        if (region == nullptr) continue;
        if (dice() % 64 == 0) std::this_thread::yield();
        Machine::version_in(region, buffer);
        if (dice() % 4 == 0) region = handed_over.exchange(region);
        memfeed_cache_release(machine.cache, region);
      }
    });
  }
  CHECK(memfeed_cache_destroy(machine.cache) == -EBUSY);
  memfeed_cache_release(machine.cache, handed_over);

  memfeed_cache_stats stats = MEMFEED_CACHE_STATS_INIT;
  REQUIRE(memfeed_cache_get_stats(machine.cache, &stats) == 0);
  CHECK(stats.hits > stats.misses);
  CHECK(stats.hits + stats.misses == 3 * 4 * 15'000);
  CHECK(stats.invalidations > 0);
  CHECK(memfeed_cache_destroy(machine.cache) == 0);
  CHECK(machine.stale == 0);
  CHECK(machine.refused == 0);
  CHECK(machine.most_live <= max_regions);
  CHECK(machine.live == 0);
}

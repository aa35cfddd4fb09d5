// A property: whatever memory calls threads make, no key is stale and no feed omits a change.
// Each thread works on its own pages of one mapping. --seconds and --seed vary the run.
#include <bitset>
#include <random>

#include "test/support/subjects.hpp"

namespace memfeed::test {
namespace {

constexpr unsigned threads = 4;
constexpr std::size_t pages = 32;

class Player {
 public:
  Player(Cache& cache, char* memory, unsigned thread, bool may_bypass_hooks)
      : cache_(cache),
        memory_(memory + thread * pages * page),
        random_(run_options().seed * threads + thread),
        may_bypass_hooks_(may_bypass_hooks) {}

  ~Player() {
    while (!holds_.empty()) release();
  }

  void play() {
    const Span span = pick();
    const unsigned roll = below(100);
    if (roll < 50) {
      if (below(2) == 0) last_used_ = span;
      cache_.transfer(last_used_.start, last_used_.length, rights());
      ++transfers;
    } else if (roll < 75) {
      change(span);
    } else if (roll < 85) {
      holds_.size() < 3 ? holds_.push_back(cache_.acquire(span.start, span.length, rights()))
                        : release();
    } else if (roll < 93) {
      watch(span);
    } else {
      manage(span);
    }
  }

  std::uint64_t transfers = 0;

 private:
  struct Span {
    char* start;
    std::size_t length;
  };

  unsigned below(std::size_t limit) { return random_() % limit; }
  unsigned rights() { return below(4) == 0 ? remote_read : remote_write; }

  Span pick(std::size_t length = 0) {
    if (length == 0) length = (1 + below(below(8) == 0 ? pages : 4)) * page;
    return {memory_ + below(pages - length / page + 1) * page, length};
  }

  std::bitset<pages> pages_of(std::uintptr_t start, std::uintptr_t end) const {
    std::bitset<pages> set;
    for (std::size_t index = 0; index < pages; ++index) {
      set[index] = start <= number(memory_ + index * page) && number(memory_ + index * page) < end;
    }
    return set;
  }
  std::bitset<pages> pages_of(Span span) const {
    return pages_of(number(span.start), number(span.start) + span.length);
  }

  // Through libc's wrapper, through syscall(), or past every hook.
  template <class Wrapper, class... Arguments>
  bool call(long number, Wrapper wrapper, Arguments... arguments) {
    const unsigned route = below(may_bypass_hooks_ ? 4 : 3);
    if (route == 3) return inline_syscall(number, arguments...) >= 0;
    if (route == 2) return syscall(number, (long)arguments...) >= 0;
    return (long)wrapper(arguments...) >= 0;
  }

  // Returns the pages that have certainly changed.
  std::bitset<pages> make_call(Span span) {
    auto [start, length] = span;
    const off_t offset = start - memory_;
    switch (below(16)) {
      case 0:
      case 1:
      case 2:
        REQUIRE(call(SYS_munmap, munmap, start, length));
        break;
      case 3:
      case 4:
      case 5:
        REQUIRE(call(SYS_mmap, mmap, start, length, read_write, anonymous | MAP_FIXED, -1, 0));
        break;
      case 6: {
        const int sharing = below(2) == 0 ? MAP_SHARED : MAP_PRIVATE;
        REQUIRE(
            call(SYS_mmap, mmap, start, length, read_write, sharing | MAP_FIXED, file_, offset));
        break;
      }
      case 7:
        REQUIRE(ftruncate(file_, 0) == 0 && ftruncate(file_, pages * page) == 0);
        return {};
      case 8:
      case 9: {  // It may fail: the ranges overlap, or one spans mappings.
        const Span target = pick(length);
        const int flags = MREMAP_MAYMOVE | MREMAP_FIXED | (below(4) == 0 ? MREMAP_DONTUNMAP : 0);
        if (!call(SYS_mremap, mremap, start, length, length, flags, target.start)) return {};
        return pages_of(span) | pages_of(target);
      }
      case 10:
        if (!call(SYS_mremap, mremap, start, length, page, 0)) return {};
        return pages_of({start + page, length - page});
      case 11:
        REQUIRE(mprotect(start, length, below(2) == 0 ? PROT_READ : PROT_NONE) == 0);
        REQUIRE(mprotect(start, length, read_write) == 0);
        madvise(start, length, below(2) == 0 ? MADV_DONTDUMP : MADV_DODUMP);
        return {};
      case 12:
        if (madvise(start, length, madv_guard_install) != 0) {
          madvise(start, length, madv_guard_remove);
          return {};
        }
        REQUIRE(madvise(start, length, madv_guard_remove) == 0);
        break;
      default:
        REQUIRE(call(SYS_madvise, madvise, start, length, MADV_DONTNEED));
    }
    return pages_of(span);
  }

  void change(Span span) {
    const std::bitset<pages> due = make_call(span) & watched_;
    if (msync(memory_, pages * page, MS_ASYNC) != 0) {
      for (char* at = memory_; at < memory_ + pages * page; at += page) {
        if (msync(at, page, MS_ASYNC) != 0) refill(at, page);
      }
    }
    REQUIRE_THAT((due & ~read_feed()).to_ulong(), ==, 0);
  }

  std::bitset<pages> read_feed() {
    std::bitset<pages> reported;
    for (const memfeed_event& event : feed_.drain()) {
      const std::bitset<pages> named = pages_of(event.start, event.end);
      reported |= named;
      if ((event.flags & MEMFEED_EVENT_ENDS_WATCH) != 0 || event.cause == MEMFEED_CAUSE_UNKNOWN) {
        watched_ &= ~named;
      }
    }
    return reported;
  }

  void watch(Span span) {
    if (below(4) == 0) {
      REQUIRE_OK(memfeed_unwatch(feed_, span.start, span.length));
      watched_ &= ~pages_of(span);
    } else if (const int result = memfeed_watch(feed_, span.start, span.length); result == 0) {
      watched_ |= pages_of(span);
    } else {
      REQUIRE_RESULT(result, -ENOTSUP);
    }
    read_feed();
  }

  void manage(Span span) {
    const unsigned roll = below(200);
    if (roll < 80) {
      REQUIRE_OK(memfeed_cache_drop(cache_, span.start, span.length));
    } else if (roll < 160) {
      REQUIRE_OK(memfeed_cache_keep(cache_, span.start, span.length, rights()));
      cache_.transfer(span.start, span.length, rights());
      REQUIRE_OK(memfeed_cache_drop(cache_, span.start, span.length));
    } else if (roll < 190) {
      REQUIRE_THAT(memfeed_cache_progress(cache_), >=, 0);
    } else if (roll < 199) {
      REQUIRE_OK(memfeed_cache_flush(cache_));
    } else {
      in_child([&] { munmap(span.start, span.length); });
    }
  }

  void release() {
    std::swap(holds_[below(holds_.size())], holds_.back());
    cache_.device.find(memfeed_region_key(holds_.back()));
    cache_.release(holds_.back());
    holds_.pop_back();
  }

  Cache& cache_;
  char* memory_;
  std::mt19937_64 random_;
  bool may_bypass_hooks_;
  int file_ = memory_file(pages * page);
  Span last_used_{memory_, page};
  std::vector<memfeed_region*> holds_;
  Feed feed_;
  std::bitset<pages> watched_;
};

void play(bool may_bypass_hooks) {
  // Room for every thread's holds, and little more.
  constexpr std::size_t regions = 6 * threads;
  // A reclaimer applies events early, which may hide a fault as well as cause one.
  const std::uint64_t flags =
      (run_options().seed + may_bypass_hooks) % 2 * MEMFEED_CACHE_CALLER_THREADS;
  Cache cache(Device::pinning, {.regions = regions, .flags = flags});
  char* memory = map_apart(threads * pages * page);
  std::deque<Player> players;
  for (unsigned thread = 0; thread < threads; ++thread) {
    players.emplace_back(cache, memory, thread, may_bypass_hooks);
  }
  note("operations", race(threads, [&](unsigned thread) {
                       for (int step = 0; step < 50; ++step) players[thread].play();
                     }) * 50);
  std::uint64_t transfers = 0;
  for (const Player& player : players) transfers += player.transfers;
  note("transfers", transfers);
  note("hits", cache.stats().hits);
  REQUIRE_THAT(cache.stats().hits, >, 0);
  REQUIRE_THAT(cache.device.peak_regions, <=, regions);
  if (!may_bypass_hooks) require_level_of_system();
  cache.require_working();
}

const CaseOn hooked(main_systems(), "random/hooked calls", [] { play(false); });
const CaseOn all(systems_with_userfaultfd(), "random/all calls", [] { play(true); });

}  // namespace
}  // namespace memfeed::test

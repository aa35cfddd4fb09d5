#pragma once

#include <memfeed/cache.h>
#include <pthread.h>

#include <atomic>

#include "cache/list.hpp"
#include "lib/range.hpp"

namespace memfeed {

inline constexpr unsigned all_access = 15;
inline constexpr unsigned rights_classes = 8;

// A key never has a remote right that was not asked for, so each set of them is cached apart.
constexpr unsigned class_of(unsigned access) { return access >> 1; }

constexpr unsigned with_implied_rights(unsigned access) {
  const bool writes = (access & (MEMFEED_ACCESS_REMOTE_WRITE | MEMFEED_ACCESS_REMOTE_ATOMIC)) != 0;
  return writes ? access | MEMFEED_ACCESS_LOCAL_WRITE : access;
}

// One registration. Hits look at it without the lock, even after its end, so it is pooled.
struct alignas(64) Region {
  enum class State : std::uint8_t {
    pending,  // being registered
    cold,     // cached; a hit takes the lock, and its holds are counted
    hot,      // cached; a hit takes no lock, and only its slot knows of it
    dead,     // out of the index; deregistered after its last hold
  };

  // The end of the pages for a hit that only reads, and for one that writes: 0 unless it is hot and
  // has that right. This is all that a hit looks at until it knows that the region is its to use.
  std::atomic<Address> hit_end[2]{};
  Range pages;
  void* key = nullptr;

  // The rest belongs to the lock.
  memfeed_cache* cache = nullptr;
  std::uint32_t holds = 0;
  State state = State::dead;
  std::uint8_t access = 0;
  std::uint8_t fate = 0;   // a MEMFEED_FATE_, once it is doomed
  std::uint8_t slide = 0;  // how many misses in a row have each overlapped the one before
  bool cooling = false;    // was hot, and its holds have not been counted yet
  bool kept = false;
  bool awaited = false;  // a fork waits for its deregistration to end

  Region *previous = nullptr, *next = nullptr;
  List<Region>* list = nullptr;
  union {
    Address indexed_end = 0;  // from here on, the index points to a later region
    pthread_t remover;        // the thread that is deregistering it
  };
  Range asked;  // the bytes that it was registered for
  union {
    Region* next_free = nullptr;
    Region* next_enclosed;  // kept regions that lie within this one, which stands for them
  };
  std::uint64_t hits = 0;  // those that took the lock

  [[nodiscard]] std::size_t size() const { return pages.size(); }
  [[nodiscard]] bool serves(Range wanted, unsigned rights) const {
    return pages.contains(wanted) && (rights & ~access) == 0;
  }
};

}  // namespace memfeed

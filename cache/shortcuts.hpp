// The tables through which the inline hit guesses a region. They lie behind their cache, in one
// mapping with it, and a table is read-only zeroes until its rights are first used.
#pragma once

#include "cache/cache.hpp"

namespace memfeed {

// A new cache, at an address that tells its id. Null if memory is lacking.
Cache* map_cache(std::size_t id);
void unmap_cache(Cache* cache);

// Index::reserve, for the index that this region belongs in. Needs the lock.
[[nodiscard]] bool reserve_index(const Region& region);

// `block` is a guess of an index for these rights, and is not null. Needs no lock.
inline void set_shortcut(const Cache& cache, Address address, unsigned access, Address block,
                         bool displaces) {
  auto& shortcut =
      *reinterpret_cast<Index::Map::Entry*>(memfeed_hit_shortcut(&cache, address, access));
  // The store passes on what the guess has acquired; the load only saves it.
  const Address old = shortcut.load(std::memory_order_relaxed);
  if (old != block && (displaces || old == 0)) shortcut.store(block, std::memory_order_release);
}

// For a parent's cache, which must never hit again.
void wipe_shortcuts(const Cache& cache);

}  // namespace memfeed

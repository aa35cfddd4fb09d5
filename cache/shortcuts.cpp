#include "cache/shortcuts.hpp"

#include <cstring>

namespace memfeed {
namespace {

constexpr std::size_t table_bytes = MEMFEED_HIT_TABLE_SIZE * sizeof(Address);
constexpr std::size_t id_span = cache_ids * sizeof(Lane), largest_page = 65536;
static_assert(sizeof(Cache) + largest_page <= MEMFEED_HIT_SHORTCUTS);

Range table_of(const Cache& cache, unsigned rights_class) {
  const auto start = reinterpret_cast<Address>(memfeed_hit_shortcut(&cache, 0, rights_class << 1));
  return os::pages_of({start, start + table_bytes});
}

bool make_writable(Range pages) {
  return os::call(SYS_mprotect, pages.start, pages.size(), PROT_READ | PROT_WRITE) == 0;
}

}  // namespace

Cache* map_cache(std::size_t id) {
  constexpr std::size_t size = id_span + MEMFEED_HIT_SHORTCUTS + rights_classes * table_bytes;
  void* memory = os::map(size, PROT_READ);
  if (memory == nullptr) return nullptr;
  const auto start = reinterpret_cast<Address>(memory);
  const Address place = start + (id * sizeof(Lane) - start) % id_span;
  if (!make_writable(os::pages_of({place, place + sizeof(Cache)}))) {
    os::unmap(memory, size);
    return nullptr;
  }
  auto* cache = new (reinterpret_cast<void*>(place)) Cache;
  cache->mapping = {start, start + size};
  return cache;
}

void unmap_cache(Cache* cache) {
  const Range mapping = cache->mapping;
  cache->~Cache();
  os::unmap(mapping.pointer(), mapping.size());
}

bool reserve_index(const Region& region) {
  RightsClass& rights = class_of(region);
  if (!rights.has_writable_shortcuts) {
    if (!make_writable(table_of(*region.cache, class_of(region.access)))) return false;
    rights.has_writable_shortcuts = true;
  }
  return (region.kept ? rights.kept : rights.cached).reserve();
}

void wipe_shortcuts(const Cache& cache) {
  for (unsigned each = 0; each < rights_classes; ++each) {
    if (!cache.classes[each].has_writable_shortcuts) continue;
    // Emulators ignore MADV_DONTNEED, and a process may have no mapping to spare.
    const Range table = table_of(cache, each);
    if (os::failed(os::call(SYS_mmap, table.start, table.size(), PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0)))
      std::memset(table.pointer(), 0, table.size());
  }
}

}  // namespace memfeed

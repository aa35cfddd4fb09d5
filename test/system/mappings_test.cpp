// Which memory is cached, and what memfeed remembers of a mapping as the program reshapes it.
#include <fcntl.h>

#include <cstring>
#include <thread>
#include <tuple>

#include "test/support/subjects.hpp"

namespace memfeed::test {
namespace {

void require_never_kept(Cache& cache, char* address, std::size_t length) {
  const std::size_t before = cache.device.regions;
  for (int use = 0; use < 3; ++use) {
    cache.key_for(address, length, 0);
    REQUIRE_THAT(cache.device.regions, <=, before);
  }
  REQUIRE(cache.key_for(address, length, 0) != cache.key_for(address, length, 0));
}

// CUDA's device memory is an inaccessible reservation. Managed memory is a shared mapping of the
// driver's device file laid over one, and pinned host memory is a shared mapping of /dev/zero.
const CaseOn gpu(every_system(), "mappings/memory shaped like a GPU's is never kept", [] {
  Cache cache(Device::counting);
  const int device_file = open("/dev/zero", O_RDWR);
  char* reserved = map(4 * MiB, PROT_NONE, anonymous | MAP_NORESERVE);
  require_never_kept(cache, reserved, MiB);
  require_never_kept(
      cache, map(MiB, read_write, MAP_SHARED | MAP_FIXED, device_file, reserved + MiB), MiB);
  require_never_kept(cache, map(MiB, read_write, MAP_SHARED, device_file), MiB);

  // Also where ordinary memory has just been.
  char* reused = map_apart(2 * page);
  cache.warm(reused, page);
  map(page, PROT_NONE, anonymous | MAP_FIXED, -1, reused + page);
  require_never_kept(cache, reused + page, page);
  require_never_kept(cache, reused, 2 * page);
  cache.require_working();
});

const CaseOn files(every_system(), "mappings/a range with a file in it is never kept", [] {
  Cache cache(Device::counting);
  const int program = open("/proc/self/exe", O_RDONLY);
  for (std::size_t position = 0; position < 3; ++position) {
    char* buffer = map_apart(3 * page);
    map(page, read_write, MAP_PRIVATE | MAP_FIXED, program, buffer + position * page);
    require_never_kept(cache, buffer, 3 * page);
  }
  // A name that imitates the line of an anonymous mapping.
  const int disguised = memfd_create("x\n0-0 rw-p 00000000 00:00 0 [heap]", 0);
  REQUIRE(ftruncate(disguised, page) == 0);
  require_never_kept(cache, map(page, read_write, MAP_PRIVATE, disguised), page);
  cache.require_working();
});

const CaseOn ordinary(every_system(), "mappings/the heap, the stack and .bss are cached", [] {
  Cache cache;
  static char zeroes[256 * KiB];
  char stack[256];
  std::vector<char> heap(256);
  for (char* buffer : {zeroes + 128 * KiB, stack, heap.data()}) cache.warm(buffer, 256);
  char* two_mappings = map_apart(2 * page);
  REQUIRE(madvise(two_mappings, page, MADV_DONTDUMP) == 0);
  cache.warm(two_mappings, 2 * page);
});

const CaseOn harmless(each_level(), "mappings/calls that keep the pages keep the key", [] {
  Cache cache;
  char* buffer = map_apart(6 * page) + page;
  void* key = cache.warm(buffer, 4 * page);
  for (const int advice : {MADV_NORMAL, MADV_RANDOM, MADV_SEQUENTIAL, MADV_WILLNEED, MADV_DONTFORK,
                           MADV_DOFORK, MADV_DONTDUMP, MADV_DODUMP, MADV_NOHUGEPAGE}) {
    madvise(buffer, 4 * page, advice);
    REQUIRE(cache.transfer(buffer, 4 * page) == key);
  }
  REQUIRE(mprotect(buffer, page, PROT_READ) == 0 && mprotect(buffer, page, read_write) == 0);
  REQUIRE(munmap(buffer - page, page) == 0);
  discard(buffer + 4 * page, page);
  REQUIRE(cache.transfer(buffer, 4 * page) == key);
});

const CaseOn doubtful(each_level(), "mappings/MADV_FREE and unknown advice count as discards", [] {
  Cache cache;
  char* buffer = map_apart(page);
  for (const int advice : {MADV_FREE, 9999}) {
    void* key = cache.warm(buffer, page);
    madvise(buffer, page, advice);
    REQUIRE(cache.transfer(buffer, page) != key);
  }
});

// Memfeed has seen the mapping through its first page. Each of these then changes what the third
// page is, or does something to it that might end its being watched.
struct Reshaping {
  const char* name;
  bool hooked;
  char* (*apply)(char* third_page);  // returns the page to use afterwards
};

const Reshaping reshapings[] = {
    {"a discard", true, [](char* at) { return discard(at, page), at; }},
    {"an unmap", true, [](char* at) { return replace(at, page), at; }},
    {"an unhooked unmap", false, [](char* at) { return replace_unhooked(at, page), at; }},
    {"MAP_FIXED", true,
     [](char* at) { return map(page, read_write, anonymous | MAP_FIXED, -1, at); }},
    {"a failed munmap", true, [](char* at) { return munmap(at + 1, page), at; }},
    {"a failed MAP_FIXED", true,
     [](char* at) { return mmap(at, page, read_write, MAP_PRIVATE | MAP_FIXED, -1, 0), at; }},
    {"a failed mremap", true, [](char* at) { return mremap(at, page, 2 * page, 0), at; }},
    {"a failed madvise", true, [](char* at) { return madvise(at, page, MADV_REMOVE), at; }},
    {"mprotect", true,
     [](char* at) { return mprotect(at, page, PROT_NONE), mprotect(at, page, read_write), at; }},
    {"a move", true,
     [](char* at) {
       return static_cast<char*>(
           mremap(at, page, page, MREMAP_MAYMOVE | MREMAP_FIXED, map_apart(page)));
     }},
    {"a move onto it", true,
     [](char* at) {
       return mremap(map_apart(page), page, page, MREMAP_MAYMOVE | MREMAP_FIXED, at), at;
     }},
    {"MREMAP_DONTUNMAP", true,
     [](char* at) {
       return mremap(at, page, page, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, nullptr), at;
     }},
    {"shrinking and growing", true,
     [](char* at) {
       char* start = at - 2 * page;
       REQUIRE(mremap(start, 4 * page, page, 0) == start &&
               mremap(start, page, 4 * page, 0) == start);
       return at;
     }},
    {"a fork", true, [](char* at) { return in_child([=] { munmap(at, page); }), at; }},
};

void check_reshaping(const Reshaping& reshaping) {
  Cache cache;
  for (const bool cached_before : {false, true}) {
    char* memory = map_apart(4 * page);
    cache.warm(memory, page);
    if (cached_before) cache.warm(memory + 2 * page, page);
    char* buffer = reshaping.apply(memory + 2 * page);
    for (char* each : {buffer, memory}) {
      cache.warm(each, page);
      this_system().sees_unhooked() ? discard_unhooked(each, page) : discard(each, page);
      cache.warm(each, page);
    }
  }
}

const bool added = [] {
  for (const Reshaping& reshaping : reshapings) {
    const CaseOn each(reshaping.hooked ? main_systems() : systems_with_userfaultfd(),
                      std::string("mappings/still watched after ") + reshaping.name,
                      [&] { check_reshaping(reshaping); });
  }
  return true;
}();

const CaseOn becomes_file(every_system(), "mappings/an uncached part becomes a file", [] {
  Cache cache;
  const int file = memory_file(page);
  for (const bool hooked : {true, false}) {
    if (!hooked && !this_system().sees_unhooked()) break;
    char *memory = map_apart(4 * MiB), *part = memory + 3 * MiB;
    cache.warm(memory, page);
    constexpr int flags = MAP_SHARED | MAP_FIXED;
    hooked ? number(map(page, read_write, flags, file, part))
           : inline_syscall(SYS_mmap, part, page, read_write, flags, file, 0);
    cache.transfer(part, page);
    REQUIRE(ftruncate(file, 0) == 0 && ftruncate(file, page) == 0);
    cache.transfer(part, page);
  }
});

const CaseOn growing(main_systems(), "mappings/mremap of a mapping with cached parts", [] {
  Cache cache;
  for (const bool written_first : {false, true}) {
    for (auto* change : {+[](char*, std::size_t) {}, discard, discard_unhooked}) {
      char* memory = map_apart(16 * page);
      if (written_first) std::memset(memory, 1, 16 * page);
      cache.warm(memory + 2 * page, 2 * page);
      cache.warm(memory + 9 * page, page);
      change(memory + 3 * page, 4 * page);
      std::memset(memory, 2, 16 * page);
      char* moved = static_cast<char*>(mremap(memory, 16 * page, 32 * page, MREMAP_MAYMOVE));
      REQUIRE(moved != MAP_FAILED && moved[3 * page] == 2);
      cache.warm(moved + 15 * page, 2 * page);
    }
  }
});

// mremap fails with EFAULT on a range that spans two of the kernel's mappings.
void require_movable(char* memory, std::size_t length) {
  std::memset(memory, 1, length);
  REQUIRE(mremap(memory, length, 2 * length, MREMAP_MAYMOVE) != MAP_FAILED);
}

const CaseOn covered(every_system(), "mappings/MAP_FIXED over a cached one makes one mapping", [] {
  Cache cache;
  char* memory = map_apart(8 * page);
  REQUIRE(mprotect(memory + 2 * page, 6 * page, PROT_NONE) == 0);
  cache.warm(memory, page);
  require_movable(map(8 * page, read_write, anonymous | MAP_FIXED, -1, memory), 8 * page);
});

const CaseOn failed_calls(every_system(), "mappings/calls that fail split nothing", [] {
  Cache cache;
  for (const bool used_again : {false, true}) {
    for (void (*call)(char*) :
         {+[](char* at) { munmap(at + 1, page); }, +[](char* at) { mremap(at, page, 2 * page, 0); },
          +[](char* at) {
            std::ignore = mmap(at, page, read_write, MAP_PRIVATE | MAP_FIXED, -1, 0);
          }}) {
      char* memory = map_apart(8 * page);
      cache.warm(memory, page);
      call(memory + 3 * page);
      if (used_again) cache.warm(memory, page);
      require_movable(memory, 8 * page);
    }
  }
});

const CaseOn rebuilt(main_systems(), "mappings/a part that is mapped again merges again", [] {
  Cache cache;
  void (*const rebuilds[])(char*) = {
      [](char* half) { map(page, read_write, anonymous | MAP_FIXED | MAP_NORESERVE, -1, half); },
      [](char* half) {
        munmap(half, 4 * page);
        map(4 * page, read_write, anonymous | MAP_FIXED | MAP_NORESERVE, -1, half);
      }};
  for (const auto rebuild : rebuilds) {
    char* memory = map_apart(8 * page);
    cache.warm(memory, page);
    rebuild(memory + 4 * page);
    memory[4 * page] = 1;
    cache.warm(memory, page);
    require_movable(memory, 8 * page);
  }

  char* memory = map_apart(2000 * page);
  cache.warm(memory, page);
  const long before = count_mappings();
  for (char* part = memory + 2 * page; part < memory + 2000 * page; part += 2 * page) {
    munmap(part, page);
    map(page, read_write, anonymous | MAP_FIXED | MAP_NORESERVE, -1, part);
  }
  REQUIRE_THAT(count_mappings(), <, before + 50);
});

const CaseOn holes(each_and_off(), "mappings/holes that the kernel refills merge again", [] {
  Cache cache(Device::counting);
  const std::size_t hole = 64 * page, count = 500;
  char* memory = map(2 * count * hole, read_write, anonymous | MAP_NORESERVE);
  cache.warm(memory, page);
  const long before = count_mappings();
  for (std::size_t index = 1; index < count; ++index) {
    munmap(memory + 2 * index * hole, hole);
    map(hole, read_write, anonymous | MAP_NORESERVE);
  }
  REQUIRE_THAT(count_mappings(), <, before + 50);
});

const CaseOn committed(every_system(), "mappings/a reservation that is opened bit by bit merges",
                       [] {
                         Cache cache;
                         char* memory = map_apart(8 * page);
                         REQUIRE(mprotect(memory + 4 * page, 4 * page, PROT_NONE) == 0);
                         cache.warm(memory, page);
                         REQUIRE(mprotect(memory + 4 * page, 4 * page, read_write) == 0);
                         require_movable(memory, 8 * page);
                       });

// Their mappings are neighbours, which the kernel merges.
const CaseOn reallocating(main_systems(), "mappings/threads cache and grow their own mappings", [] {
  Cache cache;
  race(4, [&](unsigned thread) {
    std::size_t length = (2 + thread) * page;
    char* memory = map(length);
    for (const std::size_t next : {2 * length, 5 * length, 3 * length}) {
      cache.transfer(memory + length - page, page);
      memory = static_cast<char*>(mremap(memory, length, next, MREMAP_MAYMOVE));
      length = next;
      REQUIRE(memory != MAP_FAILED);
    }
    cache.transfer(memory, page);
    REQUIRE(munmap(memory, length) == 0);
  });
  require_level_of_system();
});

const CaseOn touched_in_discard(main_systems(), "mappings/discards among writers split nothing",
                                [] {
                                  Cache cache(Device::counting);
                                  constexpr std::size_t parts = 64;
                                  char* memory = map_apart(parts * page);
                                  *memory = 1;  // as a real pin would
                                  race(3, [&](unsigned thread) {
                                    for (std::size_t part = thread; part < parts; part += 3) {
                                      cache.key_for(memory + part * page, page);
                                      discard(memory + part * page, page);
                                      memory[(part + 1) % parts * page + thread] = 1;
                                    }
                                  });
                                  require_movable(memory, parts * page);
                                });

// A call that userfaultfd reports sleeps until its event is read.
long sleeps() { return process_status("voluntary_ctxt_switches", "/proc/thread-self/status"); }

const CaseOn grown(default_system(), "mappings/a discard in a heap's growth waits for no thread",
                   [] {
                     Cache cache;
                     char* heap = map_apart(64 * page);
                     REQUIRE(mprotect(heap + 4 * page, 60 * page, PROT_NONE) == 0);
                     cache.warm(heap, page);
                     REQUIRE(mprotect(heap, 32 * page, read_write) == 0);
                     const long before = sleeps();
                     for (int round = 0; round < 1000; ++round) {
                       heap[20 * page] = 1;
                       discard(heap + 2 * page, 20 * page);
                     }
                     REQUIRE_THAT(sleeps() - before, <, 100);
                     cache.warm(heap + 20 * page, page);
                     discard_unhooked(heap + 20 * page, page);
                     cache.warm(heap + 20 * page, page);
                     require_movable(heap, 32 * page);
                   });

// As glibc makes them for threads.
constexpr std::size_t arena_size = 64 * MiB;
char* map_arena(std::size_t opened) {
  char* space = map(2 * arena_size, PROT_NONE, anonymous | MAP_NORESERVE);
  char* arena = space + -number(space) % arena_size;
  REQUIRE(munmap(arena + arena_size, page) == 0);
  REQUIRE(mprotect(arena, opened, read_write) == 0);
  const std::uintptr_t header[] = {number(arena) + 48, 0, opened, opened};
  std::memcpy(arena, header, sizeof header);
  return arena;
}

bool trims_come_to_wait_for_nobody(char* top) {
  return eventually([&] {
    const long before = sleeps();
    for (int round = 0; round < 100; ++round) discard(top, round % 2 == 0 ? 8 * MiB : MiB);
    return sleeps() - before < 10;
  });
}

const CaseOn trimmed(default_system(), "mappings/trims of an arena wait for no thread", [] {
  Cache cache;
  char* arena = map_arena(2 * page);
  const long before = count_mappings();
  for (std::size_t buffer = page; buffer < 40 * MiB; buffer += 7 * MiB) {
    cache.warm(arena + buffer, page);
    REQUIRE(mprotect(arena, buffer + 20 * MiB, read_write) == 0);
    std::memset(arena + page, 1, buffer + 19 * MiB);
    REQUIRE(trims_come_to_wait_for_nobody(arena + buffer + page));
    discard_unhooked(arena + buffer, page);
    cache.warm(arena + buffer, page);
  }
  cache.warm(arena + 50 * MiB, page);
  discard_unhooked(arena + 50 * MiB, page);
  cache.warm(arena + 50 * MiB, page);
  REQUIRE(trims_come_to_wait_for_nobody(arena + 51 * MiB));
  REQUIRE_THAT(count_mappings(), <, before + 10);
  require_movable(arena, 55 * MiB);
});

const CaseOn protected_top(default_system(), "mappings/a trim leaves a protected buffer watched",
                           [] {
                             Cache cache;
                             char* arena = map_arena(32 * MiB);
                             char* buffer = arena + 20 * MiB;
                             void* key = cache.warm(buffer, page);
                             REQUIRE(mprotect(arena + MiB, 31 * MiB, PROT_NONE) == 0);
                             replace(arena + MiB - page, page);
                             cache.warm(arena + MiB - page, page);
                             REQUIRE(mprotect(arena, 32 * MiB, read_write) == 0);
                             REQUIRE(trims_come_to_wait_for_nobody(arena + 22 * MiB));
                             REQUIRE(cache.key_for(buffer, page) == key);
                             discard_unhooked(buffer, page);
                             cache.warm(buffer, page);
                           });

const CaseOn real_arena(default_system(), "mappings/nor do those of malloc's own arena", [] {
  Cache cache;
  std::jthread([&] {
    std::vector<char> buffer(page);
    cache.warm(buffer.data(), page);
    REQUIRE(eventually([&] {
      const long before = sleeps();
      for (int round = 0; round < 20; ++round) {
        std::vector<std::vector<char>> blocks(50, std::vector<char>(100 * KiB, 1));
      }
      return sleeps() - before < 5;
    }));
  });
});

const CaseOn look_alike(default_system(), "mappings/what only has an arena's shape stays whole",
                        [] {
                          Cache cache;
                          char* memory = map_arena(16 * MiB);
                          std::memset(memory, 0, page);
                          cache.warm(memory, page);
                          discard(memory + 4 * MiB, 8 * MiB);
                          cache.warm(map_apart(page), page);  // the filter has now seen the discard
                          REQUIRE(inline_syscall(SYS_mremap, memory, 16 * MiB, 32 * MiB,
                                                 MREMAP_MAYMOVE) > 0);
                        });

const CaseOn heir(default_system(), "mappings/nor is an arena's successor split", [] {
  Cache cache;
  char* memory = map_arena(16 * MiB);
  cache.warm(memory, page);
  std::memset(memory, 0, page);  // as if it had been replaced, and that event lost
  discard(memory + 4 * MiB, 8 * MiB);
  cache.warm(map_apart(page), page);
  REQUIRE(inline_syscall(SYS_mremap, memory, 16 * MiB, 32 * MiB, MREMAP_MAYMOVE) > 0);
});

// A feed that is not read leaves the filter behind.
const CaseOn successor(default_system(),
                       "mappings/a discard splits no successor of a watched mapping", [] {
                         Feed feed;
                         char* memory = map_apart(8 * page);
                         REQUIRE_OK(memfeed_watch(feed, memory, page));
                         REQUIRE(munmap(memory, 8 * page) == 0);
                         inline_syscall(SYS_mmap, memory, 8 * page, read_write,
                                        anonymous | MAP_FIXED, -1, 0);
                         *memory = 1;
                         discard(memory + 2 * page, page);
                         feed.drain();
                         require_movable(memory, 8 * page);
                       });

const CaseOn unread(default_system(), "mappings/nor one whose unmap has only just been read", [] {
  Cache cache(Device::counting);
  for (int round = 0; round < 2000; ++round) {
    char* memory = map_apart(8 * page);
    cache.key_for(memory, page);
    REQUIRE_OK(memfeed_cache_flush(cache));  // or the level would become checked
    inline_syscall(SYS_munmap, memory, 8 * page);
    inline_syscall(SYS_mmap, memory, 8 * page, read_write, anonymous | MAP_FIXED, -1, 0);
    discard(memory + 2 * page, page);
    require_movable(memory, 8 * page);
  }
});

const CaseOn heaps(each_level(), "mappings/heaps that grow stay in few mappings", [] {
  Cache cache(Device::counting, {.regions = 100});
  const auto grow = [&] {
    const long before = count_mappings();
    std::vector<std::vector<char>> blocks;
    for (int block = 0; block < 500; ++block)
      cache.warm(blocks.emplace_back(100 * KiB).data(), 100 * KiB);
    REQUIRE_THAT(count_mappings(), <, before + 50);
  };
  grow();
  std::jthread{grow};
});

// Without memfeed the kernel merges neighbours, so a program can have this many.
const CaseOn neighbours(each_level(), "mappings/70,000 small mappings, each one cached", [] {
  Cache cache(Device::counting, {.regions = 100});
  for (int mapping = 0; mapping < 70'000; ++mapping) cache.key_for(map(page), page);
  note("mappings", count_mappings());
  cache.require_working();
});

const CaseOn scattered(each_level(), "mappings/60,000 scattered regions split nothing", [] {
  constexpr std::size_t regions = 60'000;
  Cache cache(Device::counting, {.bytes = regions * page});
  char* memory = map_apart(2 * regions * page);
  const long before = count_mappings();
  for (std::size_t index = 0; index < regions; ++index)
    cache.key_for(memory + 2 * index * page, page);
  for (std::size_t index = 0; index < regions; index += 60)
    discard(memory + 2 * index * page, page);
  REQUIRE_THAT(count_mappings(), <, before + 500);
  cache.key_for(memory + 2 * page, page);
  REQUIRE_THAT(cache.device.registrations, ==, regions);
});

}  // namespace
}  // namespace memfeed::test

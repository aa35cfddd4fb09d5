/* The hit and the release, inline, because two calls into a shared library cost more than both.
 * <memfeed/cache.h> includes this file. Nothing in it is for programs to use by name.
 *
 * These layouts belong to the symbols that end in _1. A library with other layouts keeps those,
 * with a gate that is never open and lanes that are all zero: older programs then make calls. */
#ifndef MEMFEED_HIT_H
#define MEMFEED_HIT_H

#include <memfeed/cache.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-use-nullptr): this is C too */

/* Views of the library's own structures. */
struct __attribute__((may_alias)) memfeed_hit_region {
  uintptr_t hit_end[2], start, end;
  void* key;
};
/* A slot serves one thread and one cache. In the first of a lane, `next` is null or the other slot
 * that was taken last; those others form a ring. */
struct __attribute__((may_alias)) memfeed_hit_slot {
  uintptr_t holds, counted, start, length;
  uint64_t hits;
  struct memfeed_hit_slot* next;
};

/* A hit is as slow as its loads and stores are many. So a cache's address leads to the rest. */
enum {
  MEMFEED_HIT_LANE_BITS = 524160,  /* of that address: the offset of its lane among a thread's */
  MEMFEED_HIT_SHORTCUTS = 131072,  /* from that address to a table for each set of remote rights */
  MEMFEED_HIT_TABLE_SIZE = 262144, /* in shortcuts */
  MEMFEED_HIT_GATE_OPEN = 8, /* the caches have applied every event, and no flag asks for care */
  MEMFEED_HIT_FREE = 32      /* above every gate, and below every region */
};

/* glibc has a little static thread-local space for libraries that come by dlopen; musl has none. */
#ifdef __GLIBC__
#define MEMFEED_HIT_TLS __attribute__((tls_model("initial-exec")))
#else
#define MEMFEED_HIT_TLS
#endif
/* NOLINTNEXTLINE(bugprone-dynamic-static-initializers): __thread allows none */
MEMFEED_API extern __thread char* memfeed_hit_lanes_1 MEMFEED_HIT_TLS;
/* These go on from a hit that has failed, and from a release that has found its slot counted. */
MEMFEED_HOT_API int memfeed_hit_finish_acquire_1(memfeed_cache* cache, const void* address,
                                                 size_t length, unsigned access,
                                                 memfeed_region** out);
MEMFEED_HOT_API void memfeed_hit_finish_release_1(struct memfeed_hit_slot* slot);

/* A few accesses have a shorter form on x86-64, whose order ThreadSanitizer cannot see. */
#if defined(__x86_64__) && defined(__SSE2__) && !defined(__SANITIZE_THREAD__)
#ifndef __has_feature
#define MEMFEED_HIT_TUNED
#elif !__has_feature(thread_sanitizer)
#define MEMFEED_HIT_TUNED
#endif
#endif

#define MEMFEED_HIT_INLINE static __inline__ __attribute__((always_inline, unused))
#define MEMFEED_HIT_RARELY(condition) __builtin_expect(!!(condition), 0)
/* Whatever is loaded like this was stored with release, after what it leads to was made. */
#define MEMFEED_HIT_LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)

/* A user-level thread may move to another thread at any call, but compilers keep the address of a
 * thread-local variable across calls. So where a hit runs in the caller's code, it takes assembly.
 */
#if defined(MEMFEED_NO_INLINE)
#define memfeed_hit_lanes() memfeed_hit_lanes_1
#elif defined(__x86_64__)
MEMFEED_HIT_INLINE char* memfeed_hit_lanes(void) {
  intptr_t offset;
  char* lanes;
  __asm__("mov {memfeed_hit_lanes_1@gottpoff(%%rip), %0|%0, [rip + memfeed_hit_lanes_1@gottpoff]}"
          : "=r"(offset));
  __asm__ volatile("mov {%%fs:(%1), %0|%0, fs:[%1]}" : "=r"(lanes) : "r"(offset));
  return lanes;
}
#else
MEMFEED_HIT_INLINE char* memfeed_hit_lanes(void) {
  uintptr_t thread, offset;
  __asm__(
      "adrp %0, :gottprel:memfeed_hit_lanes_1\n\t"
      "ldr %0, [%0, :gottprel_lo12:memfeed_hit_lanes_1]"
      : "=r"(offset));
  __asm__ volatile("mrs %0, tpidr_el0" : "=r"(thread));
  return *(char* volatile*)(thread + offset);
}
#endif

/* The gate is a byte of the library's. It is declared as a function, because a linker would copy a
 * variable into the executable. GCC takes a function's address from the GOT, and only once. */
#ifndef MEMFEED_NO_INLINE
MEMFEED_HOT_API void memfeed_hit_gate_1(void);
MEMFEED_HIT_INLINE uintptr_t memfeed_hit_gate(void) {
  uintptr_t place;
#if defined(__aarch64__)
  __asm__("adrp %0, :got:memfeed_hit_gate_1\n\tldr %0, [%0, :got_lo12:memfeed_hit_gate_1]"
          : "=r"(place));
#elif defined(__clang__) || __GNUC__ < 7 || defined(__code_model_large__)
  __asm__("mov {memfeed_hit_gate_1@GOTPCREL(%%rip), %0|%0, [rip + memfeed_hit_gate_1@GOTPCREL]}"
          : "=r"(place));
#else
  place = (uintptr_t)memfeed_hit_gate_1;
#endif
  return MEMFEED_HIT_LOAD(*(const unsigned char*)place);
}
#endif

MEMFEED_HIT_INLINE struct memfeed_hit_slot* memfeed_hit_first_slot(const memfeed_cache* cache) {
  return (struct memfeed_hit_slot*)(void*)(memfeed_hit_lanes() +
                                           ((uintptr_t)cache & MEMFEED_HIT_LANE_BITS));
}

/* Between the store to a slot and the next look. The compiler's order is enough, because the other
 * side runs a barrier on this thread; where it cannot, the gate sends us to a `fenced` path. */
MEMFEED_HIT_INLINE void memfeed_hit_order(int fenced) {
  if (fenced) __sync_synchronize();
  __atomic_signal_fence(__ATOMIC_SEQ_CST);
}

MEMFEED_HIT_INLINE void memfeed_hit_empty(struct memfeed_hit_slot* slot, int fenced) {
  /* Release: whoever deregisters does so after this holder's last use. */
  __atomic_store_n(&slot->holds, MEMFEED_HIT_FREE, __ATOMIC_RELEASE);
  memfeed_hit_order(fenced);
  if (MEMFEED_HIT_RARELY(MEMFEED_HIT_LOAD(slot->counted))) memfeed_hit_finish_release_1(slot);
}

/* A shortcut stands for 256 KiB. It is null, a region, or the address plus one of a region for each
 * 4 KiB. It may be out of date, or be meant for another address: the second look will tell. */
MEMFEED_HIT_INLINE uintptr_t* memfeed_hit_shortcut(const memfeed_cache* cache, uintptr_t address,
                                                   unsigned access) {
  uintptr_t* tables = (uintptr_t*)((uintptr_t)cache + MEMFEED_HIT_SHORTCUTS);
  return tables + (size_t)(access >> 1) * MEMFEED_HIT_TABLE_SIZE +
         (address >> 18) % MEMFEED_HIT_TABLE_SIZE;
}

MEMFEED_HIT_INLINE uintptr_t memfeed_hit_guess(const uintptr_t* shortcut, uintptr_t address) {
  uintptr_t entry = MEMFEED_HIT_LOAD(*shortcut);
  if (MEMFEED_HIT_RARELY(!(entry & 1))) return entry;
#ifdef MEMFEED_HIT_TUNED
  /* As below, for which GCC takes three instructions. */
  __asm__ volatile("mov {-1(%0,%1,8), %0|%0, [%0+%1*8-1]}"
                   : "+r"(entry)
                   : "r"(address >> 12 & 63)
                   : "memory");
#else
  entry = MEMFEED_HIT_LOAD(((const uintptr_t*)(entry - 1))[address >> 12 & 63]);
#endif
  if (!entry) __builtin_unreachable();
  return entry;
}

/* These two are for statistics, so relaxed. On x86-64, each store saved is a tenth of a hit. */
MEMFEED_HIT_INLINE void memfeed_hit_note_range(struct memfeed_hit_slot* slot, uintptr_t start,
                                               size_t length) {
#ifdef MEMFEED_HIT_TUNED
  typedef uintptr_t __attribute__((vector_size(16), may_alias)) pair;
  const pair range = {start, length};
  *(volatile pair*)(void*)&slot->start = range;
#else
  __atomic_store_n(&slot->start, start, __ATOMIC_RELAXED);
  __atomic_store_n(&slot->length, length, __ATOMIC_RELAXED);
#endif
}

MEMFEED_HIT_INLINE void memfeed_hit_count(struct memfeed_hit_slot* slot) {
#if defined(MEMFEED_HIT_TUNED) && !defined(__clang__)
  __asm__("inc{q} %0" : "+m"(slot->hits));
#else
  __atomic_store_n(&slot->hits, __atomic_load_n(&slot->hits, __ATOMIC_RELAXED) + 1,
                   __ATOMIC_RELAXED);
#endif
}

/* Tries a hold in this free slot. If the region is unfit, the slot may have been counted meanwhile;
 * memfeed_hit_finish_acquire_1, which has to follow, sees to that. memfeed_hit_order says why the
 * store may be relaxed. */
MEMFEED_HIT_INLINE int memfeed_hit_hold(struct memfeed_hit_slot* slot, uintptr_t guess,
                                        uintptr_t start, size_t length, unsigned access,
                                        int fenced) {
  const struct memfeed_hit_region* region = (const struct memfeed_hit_region*)guess;
  if (MEMFEED_HIT_RARELY(!region)) return 0;

  memfeed_hit_note_range(slot, start, length);
  __atomic_store_n(&slot->holds, (uintptr_t)region, __ATOMIC_RELAXED);
  memfeed_hit_order(fenced);
  /* The second look. Once an end is above zero, the region cannot change under this hold.
   * A sum that wraps has a negative start. */
  if (MEMFEED_HIT_RARELY(start + length > MEMFEED_HIT_LOAD(region->hit_end[access & 1])) ||
      MEMFEED_HIT_RARELY((intptr_t)start < (intptr_t)region->start)) {
    /* Release, as in memfeed_hit_empty. */
    __atomic_store_n(&slot->holds, MEMFEED_HIT_FREE, __ATOMIC_RELEASE);
    return 0;
  }
  memfeed_hit_count(slot);
  return 1;
}

/* A hit takes no lock, makes no system call, and writes only to its own thread's memory. */
MEMFEED_HIT_INLINE int memfeed_hit(const memfeed_cache* cache, const void* address, size_t length,
                                   unsigned access, memfeed_region** out) {
  struct memfeed_hit_slot* slot = memfeed_hit_first_slot(cache);
  /* One comparison tells that the gate is open and a slot is free. A null cache has none. */
  const uintptr_t gate = memfeed_hit_gate(), wanted = MEMFEED_HIT_GATE_OPEN + MEMFEED_HIT_FREE;
  const uintptr_t start = (uintptr_t)address;
  uintptr_t guess;
  if (MEMFEED_HIT_RARELY((intptr_t)length <= 0)) return 0;
  if (MEMFEED_HIT_RARELY(access > 15)) return 0;
  if (MEMFEED_HIT_RARELY(MEMFEED_HIT_LOAD(slot->holds) + gate != wanted)) {
    /* Three more are tried. A loop's counter would take a register from every hit. */
    struct memfeed_hit_slot* first = slot;
    slot = first->next;
    if (MEMFEED_HIT_RARELY(!slot)) return 0;
    if (MEMFEED_HIT_LOAD(slot->holds) + gate != wanted) {
      slot = slot->next;
      if (MEMFEED_HIT_RARELY(MEMFEED_HIT_LOAD(slot->holds) + gate != wanted)) {
        slot = slot->next;
        if (MEMFEED_HIT_RARELY(MEMFEED_HIT_LOAD(slot->holds) + gate != wanted)) return 0;
      }
      first->next = slot;
    }
  }
  if (MEMFEED_HIT_RARELY(!out)) return 0;
  guess = memfeed_hit_guess(memfeed_hit_shortcut(cache, start, access), start);
  if (MEMFEED_HIT_RARELY(!memfeed_hit_hold(slot, guess, start, length, access, 0))) return 0;
  if (!slot) __builtin_unreachable();
  *out = (memfeed_region*)slot;
  return 1;
}

MEMFEED_HIT_INLINE int memfeed_hit_release(memfeed_region* region) {
  if (MEMFEED_HIT_RARELY(memfeed_hit_gate() != MEMFEED_HIT_GATE_OPEN)) return 0;
  if (MEMFEED_HIT_RARELY(!region)) return 1;
  memfeed_hit_empty((struct memfeed_hit_slot*)region, 0);
  return 1;
}

MEMFEED_HIT_INLINE void* memfeed_hit_key(const memfeed_region* region) {
  const struct memfeed_hit_slot* slot = (const struct memfeed_hit_slot*)region;
  if (MEMFEED_HIT_RARELY(!slot)) return 0;
  return ((const struct memfeed_hit_region*)__atomic_load_n(&slot->holds, __ATOMIC_RELAXED))->key;
}

#ifndef MEMFEED_NO_INLINE
MEMFEED_HIT_INLINE int memfeed_hit_or_acquire(memfeed_cache* cache, const void* address,
                                              size_t length, unsigned access,
                                              memfeed_region** out) {
  memfeed_region* held; /* apart from the caller's, which can then stay in a register */
  int error;
  if (memfeed_hit(cache, address, length, access, out)) return 0;
  error = memfeed_hit_finish_acquire_1(cache, address, length, access, out ? &held : 0);
  if (out) *out = held;
  return error;
}

MEMFEED_HIT_INLINE void memfeed_hit_or_release(memfeed_cache* cache, memfeed_region* region) {
  (void)cache; /* a hold knows its own */
  if (!memfeed_hit_release(region)) memfeed_cache_release(0, region);
}

#define memfeed_cache_acquire(...) memfeed_hit_or_acquire(__VA_ARGS__)
#define memfeed_cache_release(...) memfeed_hit_or_release(__VA_ARGS__)
#define memfeed_region_key(...) memfeed_hit_key(__VA_ARGS__)
#endif

/* NOLINTEND(modernize-use-nullptr) */

#ifdef __cplusplus
}
#endif
#endif

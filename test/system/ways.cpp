#include "test/system/ways.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <liburing.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <sys/shm.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <latch>

#include "test/support/memory.hpp"

namespace memfeed::test {
namespace {

constexpr unsigned hooked = Way::hooked, reported = Way::reported, uncached = Way::uncached,
                   both = hooked | reported;
const std::size_t span = 4 * sysconf(_SC_PAGESIZE);
constexpr int move_to = MREMAP_MAYMOVE | MREMAP_FIXED;

Scene on(char* address, const std::function<void(char*)>& change) {
  return {address, span, [=] { change(address); }};
}

Scene on_anonymous(const std::function<void(char*)>& change) { return on(map_apart(span), change); }

// `call` returns 0 and leaves a hole.
Scene unmapped_by(long (*call)(char*)) {
  return on_anonymous([=](char* address) {
    REQUIRE_THAT(call(address), ==, 0);
    refill(address, span);
  });
}

// `call` returns 0 and leaves the range mapped.
Scene changed_by(long (*call)(char*)) {
  return on_anonymous([=](char* address) { REQUIRE_THAT(call(address), ==, 0); });
}

void need_advice(int advice, const char* why) {
  if (inline_syscall(SYS_madvise, map(page), page, advice) != 0) skip(why);
}

// malloc must leave the break alone meanwhile, so it is given room first.
Scene on_heap_top(void (*lower_break)(char* to)) {
  mallopt(M_TRIM_THRESHOLD, 64 * MiB);
  mallopt(M_TOP_PAD, 8 * MiB);
  mallopt(M_MMAP_THRESHOLD, 16 * MiB);
  void* volatile room = std::malloc(4 * MiB);
  std::free(room);
  char* address = align_up(sbrk(0), page);
  REQUIRE(brk(address + span) == 0);
  return on(address, [=](char*) {
    REQUIRE(sbrk(0) == address + span);
    lower_break(address);
    REQUIRE_THAT(inline_syscall(SYS_brk, address + span), ==, number(address + span));
    REQUIRE(brk(address + span) == 0);  // libc keeps its own copy of the break
  });
}

char* attach_segment(void* at = nullptr, int flags = 0) {
  const int segment = shmget(IPC_PRIVATE, span, 0600);
  REQUIRE(segment >= 0);
  void* address = shmat(segment, at, flags);
  shmctl(segment, IPC_RMID, nullptr);
  REQUIRE(address != MAP_FAILED);
  return static_cast<char*>(address);
}

Scene on_file(int sharing, void (*change)(char* address, int file)) {
  const int file = memory_file(2 * span);
  return on(map(span, read_write, sharing, file), [=](char* address) { change(address, file); });
}

void truncate_and_regrow(char*, int file) {
  REQUIRE(ftruncate(file, 0) == 0 && ftruncate(file, span) == 0);
}

void punch_hole(char*, int file) {
  REQUIRE(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, span) == 0);
}

Scene library_bss() {
  void* library = dlopen(beside_program("libbss.so").c_str(), RTLD_NOW);
  if (library == nullptr) FAIL(dlerror());
  return on(align_up(dlsym(library, "zeroes"), page) + page, [=](char* address) {
    REQUIRE(dlclose(library) == 0);
    refill(address, span);
  });
}

// glibc discards a finished thread's stack, and unmaps it too if it is too big to keep.
Scene thread_stack(std::size_t stack_size) {
  static std::latch started(1), finish(1);
  static char* buffer;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, stack_size);
  pthread_t thread;
  const auto body = [](void*) -> void* {
    buffer = align_up(static_cast<char*>(__builtin_frame_address(0)) - MiB, page);
    started.count_down();
    finish.wait();
    return nullptr;
  };
  REQUIRE(pthread_create(&thread, &attributes, body, nullptr) == 0);
  started.wait();
  return on(buffer, [=](char* address) {
    finish.count_down();
    pthread_join(thread, nullptr);
    if (msync(address, span, MS_ASYNC) != 0) refill(address, span);
  });
}

long advise_process(long process, char* address) {
  const iovec ranges[] = {{address, page}, {address + page, span - page}};
  const long result = syscall(SYS_process_madvise, process, ranges, 2, MADV_DONTNEED, 0);
  if (result < 0) skip("process_madvise discards since Linux 6.13, PIDFD_SELF since 6.15");
  return result - span;
}

long advise_by_io_uring(char* address) {
  io_uring ring;
  if (io_uring_queue_init(1, &ring, 0) != 0) skip("no io_uring");
  io_uring_prep_madvise(io_uring_get_sqe(&ring), address, span, MADV_DONTNEED);
  io_uring_cqe* completion = nullptr;
  REQUIRE(io_uring_submit(&ring) == 1 && io_uring_wait_cqe(&ring, &completion) == 0);
  return completion->res;
}

Scene guarded_by(long (*install)(char*)) {
  need_advice(madv_guard_install, "MADV_GUARD_INSTALL needs Linux 6.13");
  return on_anonymous([=](char* address) {
    REQUIRE_THAT(install(address), ==, 0);
    REQUIRE_THAT(inline_syscall(SYS_madvise, address, span, madv_guard_remove), ==, 0);
  });
}

// The range is the end of a huge page, which a call on the page's first bytes takes with it.
Scene on_huge_page(void (*change)(char* huge_page)) {
  void* huge =
      mmap(nullptr, 2 * MiB, read_write, anonymous | MAP_HUGETLB | 21 << MAP_HUGE_SHIFT, -1, 0);
  if (huge == MAP_FAILED) skip("no huge pages are reserved");
  char* start = static_cast<char*>(huge);
  return on(start + 2 * MiB - span, [=](char*) { change(start); });
}

Scene from_malloc(std::size_t block_size, void (*give_back)(void* block)) {
  char* block = static_cast<char*>(std::malloc(block_size));
  // Keeps the block from the heap's top.
  [[maybe_unused]] static void* volatile fence = std::malloc(512 * KiB);
  return on(align_up(block + block_size / 2, page), [=](char* address) {
    give_back(block);
    if (msync(address, span, MS_ASYNC) != 0) refill(address, span);
  });
}

long in_shared_address_space(char* address) {
  const auto body = [](void* range) { return munmap(range, span); };
  static char stack[64 * KiB] __attribute__((aligned(16)));
  int status = -1;
  waitpid(clone(body, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD, address), &status, 0);
  return status;
}

}  // namespace

bool Way::is_claimed_by(const System& system) const {
  return system.level == MEMFEED_LEVEL_OFF || (traits & uncached) != 0 ||
         ((traits & hooked) != 0 && system.has(MEMFEED_SOURCE_SYMBOLS | MEMFEED_SOURCE_SITES)) ||
         ((traits & reported) != 0 && system.sees_unhooked());
}

void Way::try_on(Cache& cache) const {
  mallopt(M_ARENA_MAX, 1);  // or another thread's new arena may land in the hole
  const Scene scene = set_up();
  if ((traits & uncached) != 0 || status().level == MEMFEED_LEVEL_OFF) {
    cache.transfer(scene.address, scene.length);
  } else {
    cache.warm(scene.address, scene.length);
  }
  // A key kept without memfeed shows that the way does replace pages, and that the oracle sees it.
  void* control = nullptr;
  REQUIRE_OK(cache.device.register_range(scene.address, scene.length, remote_write, &control));

  scene.change();

  cache.transfer(scene.address, scene.length, remote_write, name);
  REQUIRE(!cache.device.is_fresh(control, scene.address, scene.length));
  cache.device.deregister(control);
}

std::vector<Way> main_ways() {
  return {
      {"munmap", both,
       [] { return unmapped_by([](char* at) -> long { return munmap(at, span); }); }},
      {"munmap of one byte", both,
       [] {
         return on_anonymous([](char* at) {
           REQUIRE(munmap(at + span - page, 1) == 0);
           refill(at + span - page, page);
         });
       }},
      {"sbrk", both, [] { return on_heap_top([](char*) { sbrk(-span); }); }},
      {"brk", both, [] { return on_heap_top([](char* to) { brk(to); }); }},
      {"shmdt", uncached,
       [] {
         return on(attach_segment(), [](char* at) {
           REQUIRE(shmdt(at) == 0);
           refill(at, span);
         });
       }},
      {"dlclose", both, library_bss},
      {"a finished thread's stack", both, [] { return thread_stack(64 * MiB); }},
      {"MAP_FIXED", both,
       [] {
         return on_anonymous(
             [](char* at) { map(span, read_write, anonymous | MAP_FIXED, -1, at); });
       }},
      {"shmat with SHM_REMAP and SHM_RND", hooked,
       [] {
         return on_anonymous([](char* at) { attach_segment(at + 100, SHM_REMAP | SHM_RND); });
       }},
      {"remap_file_pages", uncached,
       [] {
         return on_file(MAP_SHARED, [](char* at, int) {
           REQUIRE(remap_file_pages(at, span, 0, span / page, 0) == 0);
         });
       }},
      {"mremap away", both,
       [] {
         return unmapped_by([](char* at) -> long {
           return mremap(at, span, span, move_to, map_apart(span)) == MAP_FAILED;
         });
       }},
      {"mremap to shrink", both,
       [] {
         return on_anonymous([](char* at) {
           REQUIRE(mremap(at, span, page, 0) == at);
           refill(at + page, span - page);
         });
       }},
      {"mremap onto it", both,
       [] {
         return changed_by([](char* at) -> long {
           return mremap(map_apart(span), span, span, move_to, at) != at;
         });
       }},
      {"MREMAP_DONTUNMAP", both,
       [] {
         return changed_by([](char* at) -> long {
           return mremap(at, span, span, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, nullptr) == MAP_FAILED;
         });
       }},
      {"MADV_DONTNEED", both, [] { return on_anonymous([](char* at) { discard(at, span); }); }},
      {"MADV_DONTNEED_LOCKED", both,
       [] {
         need_advice(madv_dontneed_locked, "MADV_DONTNEED_LOCKED needs Linux 5.18");
         return changed_by(
             [](char* at) -> long { return madvise(at, span, madv_dontneed_locked); });
       }},
      {"MADV_REMOVE", uncached,
       [] {
         return on(map(span, read_write, MAP_SHARED | MAP_ANONYMOUS),
                   [](char* at) { REQUIRE(madvise(at, span, MADV_REMOVE) == 0); });
       }},
      {"MADV_GUARD_INSTALL", hooked | Way::recent,
       [] {
         return guarded_by([](char* at) -> long { return madvise(at, span, madv_guard_install); });
       }},
      {"posix_madvise with a raw value", both,
       [] {
         need_advice(madv_dontneed_locked, "MADV_DONTNEED_LOCKED needs Linux 5.18");
         return changed_by(
             [](char* at) -> long { return posix_madvise(at, span, madv_dontneed_locked); });
       }},
      {"process_madvise", both | Way::recent,
       [] {
         return changed_by(
             [](char* at) { return advise_process(syscall(SYS_pidfd_open, getpid(), 0), at); });
       }},
      {"syscall(SYS_munmap)", both,
       [] { return unmapped_by([](char* at) { return syscall(SYS_munmap, at, span); }); }},
      {"inline munmap", reported,
       [] { return unmapped_by([](char* at) { return inline_syscall(SYS_munmap, at, span); }); }},
      {"inline madvise", reported,
       [] { return on_anonymous([](char* at) { discard_unhooked(at, span); }); }},
      {"io_uring's madvise", reported, [] { return changed_by(advise_by_io_uring); }},
      {"ftruncate", uncached, [] { return on_file(MAP_SHARED, truncate_and_regrow); }},
      {"a punched hole", uncached, [] { return on_file(MAP_SHARED, punch_hole); }},
      {"a hole punched by another process", uncached,
       [] {
         return on_file(MAP_SHARED,
                        [](char* at, int file) { in_child([=] { punch_hole(at, file); }); });
       }},
  };
}

std::vector<Way> further_ways() {
  constexpr long high_bits = 1L << 32;  // which the kernel drops from an int
  return {
      {"free of a mapped block", both, [] { return from_malloc(40 * MiB, std::free); }},
      {"malloc_trim", both,
       [] {
         mallopt(M_MMAP_THRESHOLD, 16 * MiB);
         return from_malloc(MiB, [](void* block) {
           std::free(block);
           malloc_trim(0);
         });
       }},
      {"a finished thread's stack that is kept", both, [] { return thread_stack(2 * MiB); }},
      {"munmap by a vfork child", both, [] { return unmapped_by(in_shared_address_space); }},
      {"munmap of a terabyte around it", both,
       [] {
         constexpr std::size_t half = MiB * MiB / 2;
         char* middle = map(2 * half, PROT_NONE, anonymous | MAP_NORESERVE) + half;
         REQUIRE(mprotect(middle, span, read_write) == 0);
         return on(middle, [](char* at) {
           REQUIRE(munmap(at - half, 2 * half) == 0);
           refill(at, span);
         });
       }},
      {"munmap in a second libc", reported,
       [] {
         static void* libc = dlmopen(LM_ID_NEWLM, "libc.so.6", RTLD_NOW);
         if (libc == nullptr) skip(dlerror());
         return unmapped_by([](char* at) -> long {
           return reinterpret_cast<decltype(&munmap)>(dlsym(libc, "munmap"))(at, span);
         });
       }},
      {"madvise that fails at a hole", both,
       [] {
         return on_anonymous([](char* at) {
           REQUIRE(munmap(at - page, page) == 0);
           REQUIRE(madvise(at - page, span + page, MADV_DONTNEED) == -1 && errno == ENOMEM);
         });
       }},
      {"madvise whose length rounds up", both,
       [] { return on_anonymous([](char* at) { discard(at - page, span + 1); }); }},
      {"process_madvise with PIDFD_SELF", both,
       [] { return changed_by([](char* at) { return advise_process(-10000, at); }); }},
      {"syscall(SYS_mmap)", both,
       [] {
         return changed_by([](char* at) -> long {
           return syscall(SYS_mmap, at, span, read_write, anonymous | MAP_FIXED, -1, 0L) -
                  number(at);
         });
       }},
      {"syscall(SYS_mremap)", both,
       [] {
         return changed_by([](char* at) -> long {
           return syscall(SYS_mremap, map_apart(span), span, span, long{move_to}, at) - number(at);
         });
       }},
      {"syscall(SYS_madvise) with high bits set", hooked,
       [] {
         return guarded_by([](char* at) {
           return syscall(SYS_madvise | high_bits, at, span, madv_guard_install | high_bits);
         });
       }},
      {"syscall(SYS_shmat)", hooked,
       [] {
         return changed_by([](char* at) -> long {
           const int segment = shmget(IPC_PRIVATE, span, 0600);
           const long result = syscall(SYS_shmat, segment, at, SHM_REMAP);
           shmctl(segment, IPC_RMID, nullptr);
           return result - number(at);
         });
       }},
      {"syscall(SYS_brk)", both,
       [] { return on_heap_top([](char* to) { syscall(SYS_brk, to); }); }},
      {"inline brk", reported,
       [] { return on_heap_top([](char* to) { inline_syscall(SYS_brk, to); }); }},
      {"inline MAP_FIXED", reported,
       [] {
         return changed_by([](char* at) -> long {
           return inline_syscall(SYS_mmap, at, span, read_write, anonymous | MAP_FIXED, -1, 0) -
                  number(at);
         });
       }},
      {"inline mremap onto it", reported,
       [] {
         return changed_by([](char* at) -> long {
           return inline_syscall(SYS_mremap, map_apart(span), span, span, move_to, at) - number(at);
         });
       }},
      {"inline MREMAP_DONTUNMAP", reported,
       [] {
         return changed_by([](char* at) -> long {
           return inline_syscall(SYS_mremap, at, span, span, MREMAP_MAYMOVE | MREMAP_DONTUNMAP) < 0;
         });
       }},
      {"mremap that grows onto it", both,
       [] {
         return changed_by([](char* at) -> long {
           return mremap(map_apart(page), page, span + page, move_to, at - page) == MAP_FAILED;
         });
       }},
      {"ftruncate behind a private mapping", uncached,
       [] { return on_file(MAP_PRIVATE, truncate_and_regrow); }},
      {"MADV_REMOVE by a child", uncached,
       [] {
         return on(map(span, read_write, MAP_SHARED | MAP_ANONYMOUS), [](char* at) {
           in_child([=] { REQUIRE(madvise(at, span, MADV_REMOVE) == 0); });
         });
       }},
      {"MADV_DONTNEED in a transparent huge page", both,
       [] {
         char* huge = align_up(map(4 * MiB), 2 * MiB);
         if (madvise(huge, 2 * MiB, MADV_HUGEPAGE) != 0) skip("no transparent huge pages");
         return on(huge + MiB, [](char* at) { discard(at, span); });
       }},
      {"a short MAP_FIXED of a huge page", both,
       [] {
         return on_huge_page([](char* huge) {
           map(page, read_write, anonymous | MAP_FIXED | MAP_HUGETLB, -1, huge);
         });
       }},
      {"a short MAP_FIXED of a file of huge pages", both,
       [] {
         return on_huge_page([](char* huge) {
           map(page, read_write, MAP_SHARED | MAP_FIXED, memfd_create("huge", MFD_HUGETLB), huge);
         });
       }},
      {"a short mremap of a huge page", both,
       [] {
         return on_huge_page([](char* huge) {
           REQUIRE(mremap(huge, page, page, move_to, align_up(map(4 * MiB), 2 * MiB)) !=
                   MAP_FAILED);
           refill(huge, 2 * MiB);
         });
       }},
  };
}

}  // namespace memfeed::test

#include "cli/doctor/ways.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <optional>

#ifdef MEMFEED_HAS_URING
#include <liburing.h>
#endif

#include "cli/common/process.hpp"
#include "cli/common/system.hpp"
#include "cli/common/text.hpp"

namespace memfeed::cli {
namespace {

constexpr size_t size = 256 << 10;  // Several pages of any size.
constexpr int read_write = PROT_READ | PROT_WRITE, anonymous = MAP_PRIVATE | MAP_ANONYMOUS;
constexpr int dontneed_locked = 24, guard_install = 102, dontunmap = 4;  // Newer than many headers.
constexpr long pidfd_open_call = 434, process_madvise_call = 440;
constexpr int first_status = 64;  // Apart from the 1 that a sanitizer exits with.

// The one trial of this process.
std::optional<TrialCache> cache;
char* buffer;
bool was_cached;

[[noreturn]] void conclude(Outcome outcome) { _exit(first_status + static_cast<int>(outcome)); }

template <class Result>
Result need(Result result) {
  if (result == (Result)-1) conclude(Outcome::unavailable);  // Both -1 and MAP_FAILED.
  return result;
}

// Makes the pages there the subject of the trial.
char* cached(void* address) {
  const uintptr_t inside_page = sysconf(_SC_PAGESIZE) - 1;
  buffer =
      reinterpret_cast<char*>((reinterpret_cast<uintptr_t>(address) + inside_page) & ~inside_page);
  std::memset(buffer, 1, size);
  cache->hits(buffer, size);
  was_cached = cache->hits(buffer, size);
  return buffer;
}

void* mapped(int flags = anonymous, int file = -1) {
  return need(mmap(nullptr, size, read_write, flags, file, 0));
}
char* fresh() { return cached(mapped()); }
char* shared() { return cached(mapped(MAP_SHARED | MAP_ANONYMOUS)); }

int cached_file() {
  const int file = need(memfd_create("trial", 0));
  need(ftruncate(file, size));
  cached(mapped(MAP_SHARED, file));
  return file;
}

void punch(int file) { need(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, size)); }

void* attach_segment(void* address, int flags) {
  const int segment = need(shmget(IPC_PRIVATE, size, 0600));
  void* attached = shmat(segment, address, flags);
  shmctl(segment, IPC_RMID, nullptr);
  return need(attached);
}

void* grow_heap() {
  void* old_end = need(sbrk(2 * size));
  cached(old_end);
  return old_end;
}

// For changes that libc or the allocator may or may not make.
void unless_pages_stay() {
  unsigned char resident = 0;
  if (was_cached && mincore(buffer, 1, &resident) == 0 && (resident & 1) != 0 && *buffer == 1) {
    conclude(Outcome::pages_stay);
  }
}

void free_large_block() {
  auto* block = static_cast<char*>(std::malloc(96 << 20));
  if (block == nullptr) conclude(Outcome::unavailable);
  cached(block + (48 << 20));
  std::free(block);
  unless_pages_stay();
}

void close_library() {
  void* library = dlopen(find_library("libmemfeed-scratch.so").c_str(), RTLD_NOW);
  if (library == nullptr) conclude(Outcome::unavailable);
  cached(static_cast<char*>(dlsym(library, "memfeed_scratch")) + size);
  dlclose(library);
  unless_pages_stay();
}

void finish_thread() {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 16 * size);
  const auto body = [](void*) -> void* {
    std::array<char, 4 * size> stack;
    return cached(stack.data());
  };
  pthread_t thread{};
  if (pthread_create(&thread, &attributes, body, nullptr) != 0) conclude(Outcome::unavailable);
  pthread_join(thread, nullptr);
  unless_pages_stay();
}

void advise_own_process() {
  const iovec range{fresh(), size};
  const long self = need(syscall(pidfd_open_call, getpid(), 0));
  need(syscall(process_madvise_call, self, &range, 1, MADV_DONTNEED, 0));
}

void inline_syscall(long number, [[maybe_unused]] long third) {
  [[maybe_unused]] void* address = fresh();
#if defined(__x86_64__)
  asm volatile("syscall"
               : "+a"(number)
               : "D"(address), "S"(size), "d"(third)
               : "rcx", "r11", "memory");
#elif defined(__aarch64__)
  asm volatile("mov x8, %0; mov x0, %1; mov x1, %2; mov x2, %3; svc 0; mov %0, x0"
               : "+r"(number)
               : "r"(address), "r"(size), "r"(third)
               : "x0", "x1", "x2", "x8", "memory");
#endif
  if (number != 0) conclude(Outcome::unavailable);
}

void advise_through_ring() {
#ifdef MEMFEED_HAS_URING
  io_uring ring{};
  io_uring_cqe* done = nullptr;
  if (io_uring_queue_init(1, &ring, 0) < 0) conclude(Outcome::unavailable);
  io_uring_prep_madvise(io_uring_get_sqe(&ring), fresh(), size, MADV_DONTNEED);
  if (io_uring_submit(&ring) == 1 && io_uring_wait_cqe(&ring, &done) == 0 && done->res == 0) return;
#endif
  conclude(Outcome::unavailable);
}

void punch_from_child() {
  const int file = cached_file();
  if (need(fork()) == 0) punch(file), _exit(0);
  int status = 0;
  if (wait(&status) < 0 || status != 0) conclude(Outcome::unavailable);
}

void move_to(void* target, void* source, int flags = 0) {
  need(mremap(source, size, size, MREMAP_MAYMOVE | MREMAP_FIXED | flags, target));
}

struct Way {
  const char* name;
  void (*change)();
  bool bypasses_hooks = false;
};

constexpr auto ways = std::to_array<Way>({
    {"free", free_large_block},
    {"munmap", [] { need(munmap(fresh(), size)); }},
    {"munmap of one page", [] { need(munmap(fresh() + size / 2, 1)); }},
    {"sbrk", [] { grow_heap(), need(sbrk(-2 * static_cast<intptr_t>(size))); }},
    {"brk", [] { need(brk(grow_heap())); }},
    {"shmdt", [] { need(shmdt(cached(attach_segment(nullptr, 0)))); }},
    {"dlclose", close_library},
    {"a finished thread's stack", finish_thread},
    {"MAP_FIXED", [] { need(mmap(fresh(), size, read_write, anonymous | MAP_FIXED, -1, 0)); }},
    {"SHM_REMAP", [] { attach_segment(fresh() + 1, SHM_REMAP | SHM_RND); }},
    {"remap_file_pages", [] { need(syscall(SYS_remap_file_pages, shared(), size / 2, 0, 1, 0)); }},
    {"mremap away", [] { move_to(mapped(), fresh()); }},
    {"mremap smaller", [] { need(mremap(fresh(), size, size / 2, 0)); }},
    {"mremap onto", [] { move_to(fresh(), mapped()); }},
    {"MREMAP_DONTUNMAP", [] { move_to(mapped(), fresh(), dontunmap); }},
    {"MADV_DONTNEED", [] { need(madvise(fresh(), size, MADV_DONTNEED)); }},
    {"MADV_DONTNEED_LOCKED", [] { need(madvise(fresh(), size, dontneed_locked)); }},
    {"MADV_FREE", [] { need(madvise(fresh(), size, MADV_FREE)); }},
    {"MADV_REMOVE", [] { need(madvise(shared(), size, MADV_REMOVE)); }},
    {"MADV_GUARD_INSTALL", [] { need(madvise(fresh(), size, guard_install)); }},
    {"posix_madvise", [] { need(posix_madvise(fresh(), size, MADV_FREE) == 0 ? 0 : -1); }},
    {"process_madvise", advise_own_process},
    {"syscall(SYS_munmap)", [] { need(syscall(SYS_munmap, fresh(), size)); }},
    {"inline munmap", [] { inline_syscall(SYS_munmap, 0); }, true},
    {"inline madvise", [] { inline_syscall(SYS_madvise, MADV_DONTNEED); }, true},
    {"io_uring's madvise", advise_through_ring, true},
    {"ftruncate", [] { need(ftruncate(cached_file(), 0)); }},
    {"a punched hole", [] { punch(cached_file()); }},
    {"a hole from another process", punch_from_child},
});

[[noreturn]] void try_here(const Way& way) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  alarm(20);
  try {
    cache.emplace();
    way.change();
  } catch (const std::exception& error) {
    say("{}", error.what());
    conclude(Outcome::unavailable);
  }
  if (!was_cached) conclude(Outcome::not_cached);
  conclude(cache->hits(buffer, size) ? Outcome::missed : Outcome::seen);
}

}  // namespace

std::vector<Tried> try_ways() {
  std::signal(SIGCHLD, SIG_DFL);
  std::vector<Tried> tried;
  for (const Way& way : ways) {
    const pid_t child = fork();
    if (child == 0) try_here(way);
    int status = 0;
    if (child < 0 || waitpid(child, &status, 0) < 0) throw_errno("cannot start a trial process");
    const unsigned code = WIFEXITED(status) ? WEXITSTATUS(status) - first_status : -1;
    const auto outcome = std::min(code, static_cast<unsigned>(Outcome::crashed));
    tried.push_back({way.name, way.bypasses_hooks, static_cast<Outcome>(outcome)});
  }
  return tried;
}

}  // namespace memfeed::cli

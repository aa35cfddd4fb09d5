// The traced program's side of `memfeed trace`: copies the library's records to the spool.
// Once started it keeps no descriptor, takes no lock of libc's and never allocates.
#include <dlfcn.h>
#include <fcntl.h>
#include <memfeed/cache.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>

#include "cli/agent/stacks.hpp"

namespace memfeed::cli {
namespace {

Spool* spool;
TakeStack take_stack;
std::atomic<Tally*> tally;

// The last acquire of each hold, which is sent on only if its pages are freed.
struct Acquire {
  std::atomic<const void*> hold;
  Event event;
};
std::array<Acquire, 65536>* acquires;

// Holds are reused, so entries are never removed. Null if its part of the table is full.
Event* last_acquire(const void* hold) {
  const uint64_t home = reinterpret_cast<uintptr_t>(hold) * 0x9e3779b97f4a7c15 >> 48;
  for (uint64_t probe = 0; acquires != nullptr && probe < 64; ++probe) {
    Acquire& entry = (*acquires)[(home + probe) % acquires->size()];
    const void* owner = nullptr;
    if (entry.hold.compare_exchange_strong(owner, hold) || owner == hold) return &entry.event;
  }
  return nullptr;
}

void count_acquire(bool hit) {
  Tally* mine = tally;
  if (mine == nullptr) {
    // Threads that race take one each, and the reader adds them up.
    const uint32_t index = spool->tallies_used++;
    if (index >= spool->tallies.size()) return spool->lose();
    tally = mine = &spool->tallies[index];
    mine->pid = getpid();
  }
  mine->time = nanoseconds_now();
  ++(hit ? mine->hits : mine->misses);
}

// The ids are asked for each time, since a vfork child shares any copy of them.
Event event_of(const memfeed_record& record) {
  Event event{{record, nanoseconds_now(), getpid(), thread_id(), {}, {}}, 0, {}};
  if (record.call != nullptr) {
    std::strncpy(event.call_name.data(), record.call, event.call_name.size() - 1);
  }
  prctl(PR_GET_NAME, event.thread_name.data());
  return event;
}

void send(const memfeed_record& record) {
  Event event = event_of(record);
  // The other kinds come on whichever thread noticed, whose stack explains nothing.
  constexpr unsigned by_caller =
      MEMFEED_RECORD_CHANGE | MEMFEED_RECORD_REGISTER | MEMFEED_RECORD_ACQUIRE;
  if (take_stack != nullptr && (record.kind & by_caller) != 0 && !take_stack(event)) return;

  if (record.kind == MEMFEED_RECORD_ACQUIRE) {
    if (Event* kept = last_acquire(event.hold)) *kept = event;
  } else if (record.kind == MEMFEED_RECORD_FREED_IN_FLIGHT) {
    if (Event* kept = last_acquire(event.hold); kept != nullptr && kept->time != 0) {
      spool->put(*kept);
    }
    spool->put(event);
    spool->ring();
  } else {
    spool->put(event);
  }
}

void observe(const memfeed_record* record) {
  if (spool->closed) return;
  if (record->kind == MEMFEED_RECORD_ACQUIRE) count_acquire(record->hits != 0);
  if (record->kind != MEMFEED_RECORD_ACQUIRE || spool->diagnose) send(*record);
}

void announce_process() {
  tally = nullptr;
  spool->put(event_of({}));  // Its kind is process_started.
}

// The path is in the command's /proc folder. If the command is gone, its pid may be another's.
Spool* attach(const char* path) {
  std::array<char, 64> target{};
  if (readlink(path, target.data(), target.size() - 1) < 0 ||
      std::strstr(target.data(), "/memfd:memfeed-spool") != target.data()) {
    return nullptr;
  }
  const int file = open(path, O_RDWR | O_CLOEXEC);
  if (file < 0) return nullptr;
  void* memory = mmap(nullptr, sizeof(Spool), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  if (memory == MAP_FAILED) return nullptr;
  madvise(memory, sizeof(Spool), MADV_DONTDUMP);
  auto* shared = static_cast<Spool*>(memory);
  return shared->layout == Spool::this_layout ? shared : nullptr;
}

void load_stacks() {
  Dl_info self{};
  dladdr(&spool, &self);
  const auto folder = static_cast<int>(std::strrchr(self.dli_fname, '/') - self.dli_fname);
  std::array<char, PATH_MAX> path{};
  std::snprintf(path.data(), path.size(), "%.*s/%s", folder, self.dli_fname, stacks_library);
  void* library = dlopen(path.data(), RTLD_NOW | RTLD_LOCAL);
  void* start = library != nullptr ? dlsym(library, "memfeed_start_stacks") : nullptr;
  if (start == nullptr) return void(dprintf(STDERR_FILENO, "memfeed: no stacks: %s\n", dlerror()));
  take_stack = reinterpret_cast<decltype(&memfeed_start_stacks)>(start)(*spool);
}

void start_tracing() {
  if (spool->stacks || spool->diagnose) load_stacks();
  if (spool->diagnose) {
    void* table = mmap(nullptr, sizeof *acquires, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (table != MAP_FAILED) acquires = static_cast<decltype(acquires)>(table);
  }
  announce_process();
  pthread_atfork(nullptr, nullptr, announce_process);
  constexpr unsigned all_kinds = MEMFEED_RECORD_INVALIDATE * 2 - 1;
  const int sources = memfeed_observe(observe, all_kinds);
  if (sources < 0) {
    dprintf(STDERR_FILENO, "memfeed: pid %d is not traced: %s\n", getpid(), memfeed_last_error());
  } else if ((sources & MEMFEED_SOURCE_SITES) == 0) {
    spool->without_sites = true;
  }
}

[[gnu::constructor]] void at_start() {
  const int saved_errno = errno;
  if (const char* path = std::getenv(spool_variable)) spool = attach(path);
  if (spool != nullptr) start_tracing();
  errno = saved_errno;
}

// Asking for the totals applies the changes that the caches have not yet read.
[[gnu::destructor]] void at_exit() {
  memfeed_cache_stats stats = MEMFEED_CACHE_STATS_INIT;
  if (tally != nullptr) memfeed_cache_get_stats(nullptr, &stats);
}

}  // namespace
}  // namespace memfeed::cli

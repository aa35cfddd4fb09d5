// The program's side of `--stats`: prints the process's totals as it exits.
#include <fcntl.h>
#include <memfeed/cache.h>

#include <cstdlib>

#include "cli/agent/spool.hpp"
#include "cli/common/units.hpp"

// glibc's hook for thread_local destructors.
extern "C" [[gnu::weak]] int __cxa_thread_atexit_impl(void (*)(void*), void*, void*);

namespace memfeed::cli {
namespace {

pid_t first_pid;  // The command's own process; 0 if totals are not wanted.
std::array<char, 32> label;
int output = STDERR_FILENO;

// exit runs this before the program's own handlers, which often close stderr.
void keep_stderr(void* /*unused*/) { output = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 3); }

[[gnu::constructor]] void at_start() {
  const char* request = std::getenv(stats_variable);
  if (request == nullptr) return;
  char* rest = nullptr;
  first_pid = static_cast<pid_t>(std::strtol(request, &rest, 10));
  std::strncpy(label.data(), rest, label.size() - 1);
  if (__cxa_thread_atexit_impl != nullptr) __cxa_thread_atexit_impl(keep_stderr, nullptr, &output);
}

[[gnu::destructor]] void at_exit() {
  memfeed_cache_stats stats = MEMFEED_CACHE_STATS_INIT;
  if (first_pid == 0 || memfeed_cache_get_stats(nullptr, &stats) < 0) return;
  std::array<char, 64> who{};
  std::snprintf(who.data(), who.size(), "memfeed:%spid %d:", label.data(), getpid());
  const uint64_t acquires = stats.hits + stats.misses;
  if (acquires + stats.registrations == 0) {
    if (getpid() == first_pid) dprintf(output, "%s 0 hits, 0 misses: no cache was used\n", &who[0]);
    return;
  }
  // The level is of the moment: it is off once the last cache is gone.
  const bool has_level = stats.level != MEMFEED_LEVEL_OFF;
  dprintf(output,
          "%s %lu hits, %lu misses (%lu uncached), hit rate %.1f%%\n"
          "%s %lu registrations, %lu evictions, %lu invalidations, %lu freed in flight%s\n"
          "%s at most %s pinned, of a limit of %s (%s)%s%s\n",
          &who[0], stats.hits, stats.misses, stats.uncached,
          acquires != 0 ? 100.0 * stats.hits / acquires : 0.0, &who[0], stats.registrations,
          stats.evictions, stats.invalidations, stats.freed_in_flight,
          stats.freed_in_flight != 0 ? " (--diagnose shows where)" : "", &who[0],
          format_bytes(stats.peak_bytes).data(), format_bytes(stats.max_bytes).data(),
          stats.max_bytes_source, has_level ? "; level " : "",
          has_level ? memfeed_level_name(stats.level) : "");
}

}  // namespace
}  // namespace memfeed::cli

#include "cli/doctor/examine.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <link.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <sstream>

#include "cli/common/text.hpp"
#include "cli/peer_caches.hpp"

namespace memfeed::cli {
namespace {

std::string_view file_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string library_that_defines(const char* symbol) {
  Dl_info library{};
  return dladdr(dlsym(RTLD_DEFAULT, symbol), &library) != 0 ? library.dli_fname : "";
}

void examine_settings(Examination& found) {
  std::string names;
  for (memfeed_setting setting = MEMFEED_SETTING_INIT;;) {
    const int result = memfeed_get_setting(found.settings.size(), &setting);
    if (result == -ENOENT) break;
    found.settings.push_back({setting, result == 0});
    names += fmt::format("{}{}", names.empty() ? "" : ", ", setting.name);
    if (result == 0) continue;
    found.findings.push_back({Severity::error,
                              fmt::format("{}={} is not understood.", setting.name, setting.value),
                              fmt::format("Unset it, or give {}.", setting.accepts)});
  }
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view name{*entry, std::strcspn(*entry, "=")};
    const auto has_name = [&](const Setting& setting) { return setting.name == name; };
    if (!name.starts_with("MEMFEED_") || std::ranges::any_of(found.settings, has_name)) continue;
    found.findings.push_back({Severity::warning,
                              fmt::format("{} is not a setting, and has no effect.", *entry),
                              fmt::format("Check its spelling against {}.", names)});
  }
  for (const auto& [name, wanted] : peer_cache_settings) {
    const char* value = std::getenv(name);
    if (value == nullptr || std::strcmp(value, wanted) == 0) continue;
    found.findings.push_back(
        {Severity::warning,
         fmt::format("{}={} is set, so `memfeed run --cache-verbs` will not make it {}.", name,
                     value, wanted),
         "Unset it: an MPI library's own cache, above memfeed's, can still go stale."});
  }
}

void examine_libraries(Examination& found) {
  found.allocator = library_that_defines("malloc");

  std::string list = std::getenv("LD_PRELOAD") != nullptr ? std::getenv("LD_PRELOAD") : "";
  std::ranges::replace(list, ':', ' ');
  std::istringstream entries{list};
  for (std::string entry; entries >> entry;) {
    if (dlopen(entry.c_str(), RTLD_LAZY | RTLD_NOLOAD) != nullptr) continue;
    found.findings.push_back({Severity::error, entry + " is in LD_PRELOAD but did not load.",
                              "Give its full path, with no space or colon in it."});
  }

  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* patchers) {
        for (const char* known :
             {"libucm.", "libfabric.", "libopen-pal.", "libpsm2.", "vgpreload_c"}) {
          if (!file_name(object->dlpi_name).starts_with(known)) continue;
          static_cast<std::vector<std::string>*>(patchers)->emplace_back(object->dlpi_name);
        }
        return 0;
      },
      &found.patchers);
  for (const char* call : {"mmap", "munmap", "mremap", "madvise", "brk", "sbrk", "shmdt"}) {
    const std::string owner = library_that_defines(call);
    if (owner != library_that_defines("getpid") && !file_name(owner).starts_with("libmemfeed") &&
        std::ranges::count(found.patchers, owner) == 0) {
      found.patchers.push_back(owner);
    }
  }
  for (const std::string& patcher : found.patchers) {
    found.findings.push_back({Severity::note, patcher + " also intercepts memory calls.",
                              "None, unless a way is missed: the trials ran with it loaded."});
  }
}

void examine_devices(Examination& found) {
  found.devices = rdma_devices();
  if (found.devices.empty()) {
    found.findings.push_back({Severity::note, "There is no RDMA device; only verbs needs one.",
                              "On a cluster, run this on a compute node, with ib_uverbs loaded."});
  }
  for (const Device& device : found.devices) {
    if (device.error == 0) continue;
    found.findings.push_back(
        {Severity::warning,
         fmt::format("{} cannot be opened: {}.", device.node, std::strerror(device.error)),
         "Install rdma-core's udev rules, or pass /dev/infiniband to the container."});
  }
}

void examine_level(Examination& found) {
  const memfeed_cache_stats& cache = *found.cache;
  constexpr std::array effects{"nothing is cached", "syscalls that bypass libc are not seen",
                               "each hit costs an ioctl"};
  if (cache.level >= effects.size()) return;
  std::string remedy;
  if (std::strstr(cache.reason, "MEMFEED_") != nullptr) {
    remedy = "Unset that variable, unless this is what you want.";
  } else {
    if ((found.sources & MEMFEED_SOURCE_USERFAULTFD) == 0) {
      remedy = "Allow userfaultfd in the seccomp profile; without privilege it needs Linux 5.11. ";
    }
    remedy += (found.sources & MEMFEED_SOURCE_SITES) == 0
                  ? "Allow writable code (MemoryDenyWriteExecute, SELinux), and mount /proc."
                  : "Programs that make memory calls only through libc need nothing.";
  }
  found.findings.push_back({Severity::warning,
                            fmt::format("At level {}, {}: {}.", memfeed_level_name(cache.level),
                                        effects[cache.level], +cache.reason),
                            remedy});
}

void examine_caching(Examination& found) {
  found.ways = try_ways();
  const TrialCache trial;
  memfeed_status status = MEMFEED_STATUS_INIT;
  memfeed_get_status(&status);
  found.sources = status.sources;
  const memfeed_cache_stats& cache = found.cache.emplace(trial.stats());
  examine_level(found);

  for (const auto& [name, bypasses_hooks, outcome] : found.ways) {
    const bool promised = !bypasses_hooks || cache.level != MEMFEED_LEVEL_HOOKS;
    if (outcome != Outcome::crashed && (outcome != Outcome::missed || !promised)) continue;
    found.findings.push_back(
        {Severity::error,
         fmt::format("{}: {}.", name,
                     outcome == Outcome::missed ? "the cache kept the old pages"
                                                : "the trial crashed or hung"),
         "Run with MEMFEED_CACHE=off, and report this with `memfeed doctor --json`."});
  }
  if (cache.max_bytes < 256 << 20) {
    const bool by_memlock = std::strstr(cache.max_bytes_source, "MEMLOCK") != nullptr;
    found.findings.push_back(
        {Severity::warning,
         fmt::format("Only {} can be registered at once, because of {}.",
                     bytes_text(cache.max_bytes), +cache.max_bytes_source),
         by_memlock ? "Raise it: `ulimit -l unlimited`, limits.conf, or systemd's LimitMEMLOCK."
                    : "Raise MEMFEED_MAX_BYTES if the program's buffers are larger."});
  }
}

}  // namespace

Examination examine() {
  Examination found;
  rlimit memlock{};
  getrlimit(RLIMIT_MEMLOCK, &memlock);
  if (memlock.rlim_cur != RLIM_INFINITY) found.memlock = memlock.rlim_cur;
  examine_settings(found);
  examine_libraries(found);
  examine_devices(found);
  if (std::ranges::all_of(found.settings, &Setting::valid)) examine_caching(found);
  std::ranges::stable_sort(found.findings, std::greater{}, &Finding::severity);
  return found;
}

}  // namespace memfeed::cli

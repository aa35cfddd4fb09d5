// What `memfeed doctor` finds out, apart from how it is shown.
#pragma once

#include <dlfcn.h>
#include <fmt/ranges.h>
#include <link.h>
#include <sys/resource.h>

#include <cstring>
#include <optional>
#include <sstream>

#include "cli/common/system.hpp"
#include "cli/common/text.hpp"
#include "cli/doctor/ways.hpp"
#include "cli/peer_caches.hpp"

namespace memfeed::cli {

enum Severity { note, warning, error };

struct Finding {
  Severity severity;
  std::string problem, remedy;
};

struct Setting {
  std::string name, value, source;
  bool valid;
};

class Examination {
 public:
  std::vector<Setting> settings;
  std::string allocator = library_that_defines("malloc");
  std::vector<std::string> patchers;
  std::vector<Device> devices = rdma_devices();
  rlimit memlock{};
  std::vector<Finding> findings;
  // A bad setting leaves these three empty.
  std::optional<memfeed_cache_stats> cache;
  memfeed_status status = MEMFEED_STATUS_INIT;
  std::vector<Tried> ways;

  Examination() {
    getrlimit(RLIMIT_MEMLOCK, &memlock);
    examine_settings();
    examine_preloads();
    examine_patchers();
    examine_devices();
    if (std::ranges::all_of(settings, &Setting::valid)) examine_caching();
    std::ranges::stable_sort(findings, std::greater{}, &Finding::severity);
  }

  [[nodiscard]] bool safe() const {
    return findings.empty() || findings.front().severity != Severity::error;
  }

 private:
  static std::string library_that_defines(const char* symbol) {
    Dl_info library{};
    return dladdr(dlsym(RTLD_DEFAULT, symbol), &library) != 0 ? library.dli_fname : "";
  }

  void add(Severity severity, const std::string& problem, const std::string& remedy) {
    findings.push_back({severity, problem, remedy});
  }

  void examine_settings() {
    std::vector<std::string_view> names;
    for (memfeed_setting setting = MEMFEED_SETTING_INIT;;) {
      const int result = memfeed_get_setting(settings.size(), &setting);
      if (result == -ENOENT) break;
      const bool is_set = setting.value != nullptr;
      names.emplace_back(setting.name);
      settings.push_back({setting.name, is_set ? setting.value : setting.fallback,
                          is_set ? "environment" : "default", result == 0});
      if (result == 0) continue;
      add(error, fmt::format("{}={} is not understood.", setting.name, setting.value),
          fmt::format("Unset it, or give {}.", setting.accepts));
    }
    for (char** entry = environ; *entry != nullptr; ++entry) {
      const std::string_view name{*entry, std::strcspn(*entry, "=")};
      if (!name.starts_with("MEMFEED_") || std::ranges::count(names, name) != 0) continue;
      add(warning, fmt::format("{} is not a setting, and has no effect.", *entry),
          fmt::format("Check its spelling against {}.", fmt::join(names, ", ")));
    }
    for (const auto& [name, wanted] : peer_cache_settings) {
      const char* value = std::getenv(name);
      if (value == nullptr || std::strcmp(value, wanted) == 0) continue;
      add(warning,
          fmt::format("{}={} is set, so `memfeed run --cache-verbs` will not make it {}.", name,
                      value, wanted),
          "Unset it: an MPI library's own cache, above memfeed's, can still go stale.");
    }
  }

  void examine_preloads() {
    std::string list = std::getenv("LD_PRELOAD") != nullptr ? std::getenv("LD_PRELOAD") : "";
    std::ranges::replace(list, ':', ' ');
    std::istringstream entries{list};
    for (std::string entry; entries >> entry;) {
      if (dlopen(entry.c_str(), RTLD_LAZY | RTLD_NOLOAD) != nullptr) continue;
      add(error, entry + " is in LD_PRELOAD but did not load.",
          "Give its full path, with no space or colon in it.");
    }
  }

  void add_patcher(const std::string& library) {
    if (std::ranges::count(patchers, library) != 0) return;
    patchers.push_back(library);
    add(note, library + " also intercepts memory calls.",
        "None, unless a way is missed: the trials ran with it loaded.");
  }

  // Some patch code, and are known by their names. Others define the calls.
  void examine_patchers() {
    link_map* object = nullptr;
    dlinfo(dlopen(nullptr, RTLD_LAZY), RTLD_DI_LINKMAP, &object);
    for (; object != nullptr; object = object->l_next) {
      for (auto* known : {"libucm.", "libfabric.", "libopen-pal.", "libpsm2.", "vgpreload_c"}) {
        if (file_name(object->l_name).starts_with(known)) add_patcher(object->l_name);
      }
    }
    const std::string libc = library_that_defines("getpid");
    for (const char* call : {"mmap", "munmap", "mremap", "madvise", "brk", "sbrk", "shmdt"}) {
      const std::string owner = library_that_defines(call);
      if (owner != libc && !file_name(owner).starts_with("libmemfeed")) add_patcher(owner);
    }
  }

  void examine_devices() {
    if (devices.empty()) {
      add(note, "There is no RDMA device; only verbs needs one.",
          "On a cluster, run this on a compute node, with ib_uverbs loaded.");
    }
    for (const Device& device : devices) {
      if (device.error == 0) continue;
      add(warning, device.node + " cannot be opened: " + std::strerror(device.error) + ".",
          "Install rdma-core's udev rules, or pass /dev/infiniband to the container.");
    }
  }

  // Caching that is off because it could not be kept right is an error; switched off, it is not.
  void examine_level() {
    constexpr std::array effects{"nothing is cached", "syscalls that bypass libc are not seen",
                                 "each hit costs an ioctl"};
    if (cache->level >= effects.size()) return;
    const std::string_view reason = cache->reason;
    std::string remedy = "Unset that variable, unless this is what you want.";
    if (reason.find("MEMFEED_") == std::string_view::npos) {
      remedy =
          (status.sources & MEMFEED_SOURCE_USERFAULTFD) == 0
              ? "Allow userfaultfd in the seccomp profile; without privilege it needs Linux 5.11. "
              : "";
      remedy += (status.sources & MEMFEED_SOURCE_SITES) == 0
                    ? "Allow writable code (MemoryDenyWriteExecute, SELinux), and mount /proc."
                    : "Programs that make memory calls only through libc need nothing.";
    }
    const bool cannot_cache =
        cache->level == MEMFEED_LEVEL_OFF && !reason.starts_with("MEMFEED_CACHE");
    add(cannot_cache ? error : warning,
        fmt::format("At level {}, {}: {}.", memfeed_level_name(cache->level), effects[cache->level],
                    reason),
        remedy);
  }

  void examine_caching() {
    ways = try_ways();
    const TrialCache trial;
    memfeed_get_status(&status);
    cache = trial.stats();
    examine_level();
    for (const auto& [name, bypasses_hooks, outcome] : ways) {
      const bool promised = !bypasses_hooks || cache->level != MEMFEED_LEVEL_HOOKS;
      const bool missed = outcome == Outcome::missed && promised;
      if (!missed && outcome != Outcome::crashed) continue;
      add(error,
          fmt::format("{}: the {}.", name,
                      missed ? "cache kept the old pages" : "trial crashed or hung"),
          "Run with MEMFEED_CACHE=off, and report this with `memfeed doctor --json`.");
    }
    if (cache->max_bytes >= 256 << 20) return;
    add(warning,
        fmt::format("Only {} can be registered at once, because of {}.",
                    bytes_text(cache->max_bytes), +cache->max_bytes_source),
        std::strstr(cache->max_bytes_source, "MEMLOCK") != nullptr
            ? "Raise it: `ulimit -l unlimited`, limits.conf, or systemd's LimitMEMLOCK."
            : "Raise MEMFEED_MAX_BYTES if the program's buffers are larger.");
  }
};

}  // namespace memfeed::cli

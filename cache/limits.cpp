#include "cache/limits.hpp"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

#include <climits>
#include <cstdio>

#include "lib/os.hpp"
#include "lib/parse.hpp"

namespace memfeed {
namespace {

using Origin = Limit::Origin;

constexpr std::uint64_t default_regions = 1 << 20;

Limit lower(Limit a, Limit b) { return b.value < a.value ? b : a; }

// The capability counts only in the first user namespace.
bool may_pin_without_limit() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct capabilities[2]{};
  os::call(SYS_capget, &header, capabilities);
  if ((capabilities[0].effective & CAP_TO_MASK(CAP_IPC_LOCK)) == 0) return false;
  char buffer[64];
  const std::string_view users = os::read_file("/proc/self/uid_map", buffer, sizeof buffer);
  return users.empty() || users.find("4294967295") != std::string_view::npos;
}

// The lowest limit on the way from a cgroup up to the root, which is all that a container sees.
std::uint64_t cgroup_limit(const char* mount, std::string_view group, const char* file) {
  std::uint64_t lowest = parse::unlimited;
  for (;; group = {group.data(), group.rfind('/')}) {
    char path[PATH_MAX], buffer[32];
    std::snprintf(path, sizeof path, "%s%.*s/%s", mount, static_cast<int>(group.size()),
                  group.data(), file);
    std::string_view text = os::read_file(path, buffer, sizeof buffer);
    lowest = std::min(lowest, parse::take_number(text).value_or(parse::unlimited));
    if (group.size() <= 1 || group[0] != '/') return lowest;
  }
}

std::uint64_t cgroup_limit() {
  std::uint64_t lowest = parse::unlimited;
  char buffer[8192];
  for (std::string_view text = os::read_file("/proc/self/cgroup", buffer, sizeof buffer);
       !text.empty();) {
    std::string_view line = parse::take_field(text, "\n");
    parse::take_field(line, ":");
    const std::string_view controllers = parse::take_field(line, ":");
    if (controllers.empty()) {
      lowest = std::min(lowest, cgroup_limit("/sys/fs/cgroup", line, "memory.max"));
    } else if (controllers.find("memory") != std::string_view::npos) {
      lowest =
          std::min(lowest, cgroup_limit("/sys/fs/cgroup/memory", line, "memory.limit_in_bytes"));
    }
  }
  return lowest;
}

Limit default_bytes() {
  // What is cached is memory that the program still has mapped, so most of it may be pinned.
  const auto share = [](std::uint64_t bytes) { return bytes / 5 * 4 / ranks_on_this_node(); };
  struct sysinfo system {};
  sysinfo(&system);
  const Limit memory = lower(
      {share(std::uint64_t{system.totalram} * system.mem_unit), "this rank's share of RAM",
       "set MEMFEED_MAX_BYTES"},
      {share(cgroup_limit()), "this rank's share of the cgroup's memory", "set MEMFEED_MAX_BYTES"});
  rlimit memlock{};
  if (getrlimit(RLIMIT_MEMLOCK, &memlock) != 0 || may_pin_without_limit()) return memory;
  return lower(memory, {memlock.rlim_cur, "RLIMIT_MEMLOCK", "raise the memlock limit (ulimit -l)"});
}

// An option replaces a default, but a setting binds every cache.
Limit with_option(Limit process, Limit option) {
  if (option.value == 0) return process;
  return process.origin == Origin::setting ? lower(option, process) : option;
}

}  // namespace

Limits limits_of_process(const Settings& settings) {
  return {
      settings.max_bytes != 0
          ? Limit{settings.max_bytes, "MEMFEED_MAX_BYTES", "raise that setting", Origin::setting}
          : default_bytes(),
      settings.max_regions != 0 ? Limit{settings.max_regions, "MEMFEED_MAX_REGIONS",
                                        "raise that setting", Origin::setting}
                                : Limit{default_regions, "the default", "set MEMFEED_MAX_REGIONS"}};
}

Limits limits_of_cache(const Limits& process, const memfeed_cache_options& options) {
  Limit regions = process.regions;
  if (options.device_regions != 0 && regions.origin != Origin::setting) {
    const std::uint64_t share = options.device_regions / ranks_on_this_node();
    regions = lower(regions, {std::max<std::uint64_t>(share, 1),
                              "this rank's share of the device's keys", "set MEMFEED_MAX_REGIONS"});
  }
  return {with_option(process.bytes, {options.max_bytes, "the option max_bytes",
                                      "raise that option", Origin::option}),
          with_option(regions, {options.max_regions, "the option max_regions", "raise that option",
                                Origin::option})};
}

}  // namespace memfeed

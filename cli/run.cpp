// `memfeed run` and `memfeed trace`: prepare the environment, then start the program.
#include <dlfcn.h>

#include <cstring>

#include "cli/agent/spool.hpp"
#include "cli/commands.hpp"
#include "cli/common/process.hpp"
#include "cli/common/system.hpp"
#include "cli/common/text.hpp"
#include "cli/peer_caches.hpp"

namespace memfeed::cli {
namespace {

void check_settings() {
  memfeed_setting setting = MEMFEED_SETTING_INIT;
  for (size_t index = 0;; ++index) {
    const int result = memfeed_get_setting(index, &setting);
    if (result == -ENOENT) return;
    if (result < 0) throw std::runtime_error{memfeed_last_error()};
  }
}

// Empty if the verbs preload would cache.
std::string why_nothing_is_cached() {
  if (const auto stats = TrialCache{}.stats(); stats.level == MEMFEED_LEVEL_OFF) {
    return fmt::format("the level is off ({})", +stats.reason);
  }
  const auto devices = rdma_devices();
  if (devices.empty()) return "there is no RDMA device";
  if (std::ranges::find(devices, 0, &Device::error) != devices.end()) return "";
  return fmt::format("the RDMA device {} cannot be opened ({})", devices[0].node,
                     std::strerror(devices[0].error));
}

// Says whether it did. If not, the MPI libraries keep their own caches.
bool cache_verbs() {
  if (const auto why = why_nothing_is_cached(); !why.empty()) {
    if (speaks_for_node()) say("nothing is cached, and the program runs as it would have: {}", why);
    return false;
  }
  preload(find_library("libmemfeed-verbs-preload.so"));
  for (const auto& [name, value] : peer_cache_settings) setenv(name, value, /*replace=*/0);
  return true;
}

void preload_core() {
  Dl_info library{};
  dladdr(memfeed_version(), &library);
  preload(std::filesystem::canonical(library.dli_fname));
  // ASan refuses to start behind any preload, in case it replaces malloc. These do not.
  prepend("ASAN_OPTIONS", "verify_asan_link_order=0");
}

}  // namespace

void run(const RunOptions& options) {
  check_settings();
  const bool supervised = options.diagnose || !options.trace_file.empty();
  const bool wants_agent = supervised || options.stats;
  if (!options.cache_verbs || cache_verbs() || wants_agent) preload_core();
  if (wants_agent) preload(find_library("libmemfeed-agent.so"));
  warn_if_preloads_are_ignored(options.command[0]);
  if (supervised) fork_supervisor(options);
  if (options.stats) {
    setenv(stats_variable, fmt::format("{} {}", getpid(), rank_label()).c_str(), 1);
  }
  execute(options.command);
}

}  // namespace memfeed::cli

#include "lib/observer.hpp"

#include "lib/abi.hpp"
#include "lib/process.hpp"
#include "lib/settings.hpp"
#include "lib/sources.hpp"

namespace memfeed {

constinit memfeed_observer observer = nullptr;
constinit std::atomic<unsigned> observed_kinds{0};

void tell_observer(unsigned kind, Range range, memfeed_record details) {
  details.size = sizeof details;
  details.kind = kind;
  details.start = range.start;
  details.end = range.end;
  const int saved = errno;
  observer(&details);
  errno = saved;
}

}  // namespace memfeed

int memfeed_observe(memfeed_observer function, unsigned kinds) {
  using namespace memfeed;
  if (function == nullptr || kinds == 0 || kinds >= MEMFEED_RECORD_INVALIDATE * 2)
    return fail(-EINVAL, "memfeed_observe: pass a function and a set of MEMFEED_RECORD_ kinds");
  Settings wanted{};
  if (const int error = read_settings(wanted)) return error;
  prepare_process();
  const Lock lock(process.coverage);
  if (observer != nullptr) return fail(-EBUSY, "memfeed_observe: the process has an observer");
  const sources::Trial trial = sources::start_hooks(static_cast<unsigned>(wanted.sources));
  observer = function;
  observed_kinds.store(kinds, std::memory_order_release);
  return static_cast<int>(trial.working);
}

// The verbs registrar. Its context is the protection domain, and a key is an ibv_mr.
#include <infiniband/verbs.h>
#include <memfeed/verbs.h>

#include "front_end.hpp"

namespace {

using memfeed::registrars::fail;
using memfeed::registrars::OptionsCopy;

static_assert(int{MEMFEED_ACCESS_LOCAL_WRITE} == IBV_ACCESS_LOCAL_WRITE &&
                  int{MEMFEED_ACCESS_REMOTE_WRITE} == IBV_ACCESS_REMOTE_WRITE &&
                  int{MEMFEED_ACCESS_REMOTE_READ} == IBV_ACCESS_REMOTE_READ &&
                  int{MEMFEED_ACCESS_REMOTE_ATOMIC} == IBV_ACCESS_REMOTE_ATOMIC,
              "access is passed on as it is");

const char* remedy_for(int error) {
  switch (error) {
    case ENOMEM:
      return "out of locked memory or of keys; release regions or raise RLIMIT_MEMLOCK (ulimit -l)";
    case EPERM:
      return "this process may lock no memory; raise RLIMIT_MEMLOCK (ulimit -l)";
    case EFAULT:
      return "the range must be mapped and readable, and writable too for write or atomic access";
    default:
      return "the device refused this range or these rights; see ibv_devinfo -v";
  }
}

int register_range(void* pd, void* address, size_t length, unsigned access, void** key) {
  errno = 0;
  // The parentheses pass over the header's macro, which needs a later symbol for variable access.
  *key = (ibv_reg_mr)(static_cast<ibv_pd*>(pd), address, length, static_cast<int>(access));
  if (*key != nullptr) return 0;
  const int error = errno != 0 ? errno : EIO;
  return fail(error, "ibv_reg_mr", remedy_for(error));
}

void deregister(void* /*pd*/, void* key) { ibv_dereg_mr(static_cast<ibv_mr*>(key)); }

}  // namespace

int memfeed_verbs_cache_create(ibv_pd* pd, const memfeed_cache_options* options_or_null,
                               memfeed_cache** out) {
  if (pd == nullptr) return memfeed_set_error(-EINVAL, "the protection domain is null");
  OptionsCopy options(options_or_null);
  if (options.device_regions == 0) {
    ibv_device_attr device{};
    if (const int error = ibv_query_device(pd->context, &device)) {
      return fail(error > 0 ? error : EIO, "ibv_query_device", "see ibv_devinfo");
    }
    options.device_regions = static_cast<size_t>(std::max(device.max_mr, 0));
  }
  const memfeed_registrar registrar{pd, register_range, deregister};
  return memfeed_cache_create(&registrar, &options, out);
}

ibv_mr*(memfeed_verbs_mr)(const memfeed_region* region) {
  return static_cast<ibv_mr*>(memfeed_region_key(region));
}

// The environment that switches off the registration caches and memory hooks of MPI libraries, so
// that each of their registrations reaches the verbs preload. MPICH and MVAPICH 4 have no cache of
// their own: they use UCX's or libfabric's.
#pragma once

#include <array>

namespace memfeed::cli {

struct PeerSetting {
  const char* name;
  const char* value;
};

inline constexpr auto peer_cache_settings = std::to_array<PeerSetting>({
    // UCX installs no hooks, and without them no version of it creates a cache.
    {"UCX_MEM_EVENTS", "no"},
    // It would then reckon with 16 us a registration and copy more messages. These are the costs
    // that it assumes when it has a cache.
    {"UCX_IB_MEM_REG_OVERHEAD", "50ns"},
    {"UCX_IB_MEM_REG_GROWTH", "0ns"},
    // libfabric creates no cache, and so starts no monitor.
    {"FI_MR_CACHE_MAX_COUNT", "0"},
    // Open MPI 4 and 5. The second overrides a site's file, whose 1 is an error without hooks.
    {"OMPI_MCA_memory", "^patcher"},
    {"OMPI_MCA_mpi_leave_pinned", "0"},
    // dreg, in MVAPICH2 and in the ch3 device of MVAPICH 3.
    {"MV2_USE_LAZY_MEM_UNREGISTER", "0"},
    {"MVP_USE_LAZY_MEM_UNREGISTER", "0"},
});

}  // namespace memfeed::cli

// Every known way to change the pages behind an address, each tried in a process of its own.
#pragma once

#include <vector>

namespace memfeed::cli {

enum class Outcome {
  seen,         // It was cached, and the change ended that.
  not_cached,   // Memory of this kind is registered for each use.
  pages_stay,   // The allocator or libc kept the pages, so the registration is still right.
  unavailable,  // This system does not allow the call.
  missed,       // The cache went on giving the old pages.
  crashed,      // Or hung.
};

struct Tried {
  const char* name;
  bool bypasses_hooks;
  Outcome outcome;
};

// Call it before this process has a cache.
std::vector<Tried> try_ways();

}  // namespace memfeed::cli

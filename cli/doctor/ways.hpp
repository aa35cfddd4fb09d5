// Every known way to change the pages behind an address, each tried in a process of its own.
#pragma once

#include <vector>

namespace memfeed::cli {

// docs/command.md says what each means.
enum class Outcome { seen, not_cached, pages_stay, unavailable, missed, crashed };

struct Tried {
  const char* name;
  bool bypasses_hooks;
  Outcome outcome;
};

// Call it before this process has a cache.
std::vector<Tried> try_ways();

}  // namespace memfeed::cli

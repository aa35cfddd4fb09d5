// The only reader of the environment.
#pragma once

#include <cstdint>

namespace memfeed {

struct Settings {
  std::uint64_t cache, max_bytes, max_regions, sources, strict;  // a limit of 0 is unset
};

// Fails, with a message, on a value that cannot be understood.
int read_settings(Settings& settings);

// As the job's launcher tells it; 1 without one.
std::uint64_t ranks_on_this_node();

}  // namespace memfeed

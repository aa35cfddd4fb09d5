// What a job's traces add up to. Its size depends on the ranks, not on the events.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "cli/report/sketches.hpp"

namespace memfeed::cli {

struct Totals {
  uint64_t hits = 0, misses = 0, registrations = 0, evictions = 0, invalidations = 0;
  uint64_t freed_in_flight = 0, peak_bytes = 0;
  double registering = 0, saved = 0;  // Seconds.

  [[nodiscard]] double hit_rate() const {
    return hits != 0 ? static_cast<double>(hits) / static_cast<double>(hits + misses) : 0;
  }
};

// A process that used a cache, or a trace in which none did.
struct Rank : Totals {
  std::string name, host;
  uint64_t number = 0, limit = 0;
  double start = 0, seconds = 0;  // The first is Unix time; `pinned` counts from it.
  Timeline pinned;
  Typical registration;  // The mean would be that of a few huge pools.
};

struct Site {
  uint64_t invalidations = 0, bytes = 0, traces = 0, last_trace = 0;
};

struct Job {
  std::string command;
  std::vector<Rank> ranks;
  std::map<std::pair<std::string, std::string>, Site> sites;  // By place and call.
  std::vector<std::string> incomplete;                        // A sentence for each such file.
  uint64_t traces = 0, events = 0, memory_events = 0, lost = 0;
};

// Throws if a file is not a trace. Shows progress on stderr.
Job read_job(const std::vector<std::string>& files);

}  // namespace memfeed::cli

// What `memfeed doctor` finds out, apart from how it is shown.
#pragma once

#include <optional>

#include "cli/common/system.hpp"
#include "cli/doctor/ways.hpp"

namespace memfeed::cli {

enum class Severity { note, warning, error };

struct Finding {
  Severity severity;
  std::string problem, remedy;
};

struct Setting : memfeed_setting {
  bool valid;
};

struct Examination {
  std::vector<Setting> settings;
  std::string allocator;
  std::vector<std::string> patchers;
  std::vector<Device> devices;
  std::optional<uint64_t> memlock;  // Nothing if unlimited.
  // A bad setting leaves these three empty.
  std::optional<memfeed_cache_stats> cache;
  unsigned sources = 0;
  std::vector<Tried> ways;

  std::vector<Finding> findings;
};

Examination examine();

}  // namespace memfeed::cli

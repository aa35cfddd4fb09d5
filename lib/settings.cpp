#include "lib/settings.hpp"

#include <memfeed/base.h>

#include <cstdlib>

#include "lib/abi.hpp"
#include "lib/parse.hpp"

namespace memfeed {
namespace {

struct Row {
  const char* name;
  std::uint64_t Settings::*field;
  parse::Number (*parse)(std::string_view);
  std::uint64_t unset;
  const char *accepts, *fallback, *help;
};

constexpr Row rows[] = {
    {"MEMFEED_CACHE", &Settings::cache, parse::on_or_off, 1, "on or off", "on",
     "With off, every acquire registers, unless its range is kept."},
    {"MEMFEED_MAX_BYTES", &Settings::max_bytes, parse::bytes, 0,
     "a size above 0, such as 2G, 1.5 GiB or unlimited",
     "the lower of the memlock limit and a rank's share of memory",
     "The most bytes that all caches of the process have registered at once."},
    {"MEMFEED_MAX_REGIONS", &Settings::max_regions, parse::count, 0,
     "a count above 0, such as 4096, 10k or unlimited",
     "1048576, or a rank's share of the device's keys",
     "The most registrations that all caches of the process have at once."},
    {"MEMFEED_SOURCES", &Settings::sources, parse::sources,
     MEMFEED_SOURCE_SYMBOLS | MEMFEED_SOURCE_SITES | MEMFEED_SOURCE_USERFAULTFD,
     "a list of symbols, sites and userfaultfd, or all, or none", "all",
     "The layers that may be used to see changes."},
    {"MEMFEED_STRICT", &Settings::strict, parse::on_or_off, 0, "on or off", "off",
     "With on, level checked replaces level full."},
};

const char* text_of(const char* name) {
  const char* text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): there is no other way
  return text != nullptr && !parse::trimmed(text).empty() ? text : nullptr;
}

int read_row(const Row& row, Settings& settings) {
  const char* text = text_of(row.name);
  const parse::Number value = text != nullptr ? row.parse(text) : row.unset;
  if (!value)
    return fail(-EINVAL, "%s=%.200s is not understood: give %s", row.name, text, row.accepts);
  settings.*row.field = *value;
  return 0;
}

}  // namespace

int read_settings(Settings& settings) {
  for (const Row& row : rows)
    if (const int error = read_row(row, settings)) return error;
  return 0;
}

std::uint64_t ranks_on_this_node() {
  // An MPI launcher knows better than the allocation that it runs in.
  for (const char* name :
       {"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "MVP_COMM_WORLD_LOCAL_SIZE",
        "MV2_COMM_WORLD_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE",
        "SLURM_TASKS_PER_NODE"}) {
    const char* text = text_of(name);
    if (const parse::Number ranks = parse::ranks(text != nullptr ? text : "")) return *ranks;
  }
  return 1;
}

}  // namespace memfeed

int memfeed_get_setting(size_t index, memfeed_setting* setting) {
  using namespace memfeed;
  if (index >= std::size(rows)) return fail(-ENOENT, "there is no setting number %zu", index);
  const Row& row = rows[index];
  const memfeed_setting found{0, row.name, row.accepts, row.fallback, row.help, text_of(row.name)};
  if (const int error = write_sized("MEMFEED_SETTING_INIT", found, setting)) return error;
  Settings unused{};
  return read_row(row, unused);
}

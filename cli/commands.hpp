// The subcommands. Each returns the exit status, or throws with a message that names the cause.
#pragma once

#include <string>
#include <vector>

namespace memfeed::cli {

inline constexpr int exit_failure = 1, exit_usage = 2;
// Of `run` and `trace`, as of env(1), so that it is not taken for the program's own status.
inline constexpr int exit_own_failure = 125;

struct RunOptions {
  std::vector<std::string> command;
  bool cache_verbs = false;
  bool stats = false;
  bool diagnose = false;
  bool stacks = false;
  std::string trace_file;  // Empty for `memfeed run`.
};
[[noreturn]] void run(const RunOptions& options);
// Returns only in a child. This process stays to record what the child becomes, and ends as it
// does.
void fork_supervisor(const RunOptions& options);

struct DoctorOptions {
  std::string allocator;
  bool json = false;
};
int doctor(const DoctorOptions& options);

struct ReportOptions {
  std::vector<std::string> files;
  std::string page = "memfeed-report.html";
};
int report(const ReportOptions& options);

}  // namespace memfeed::cli

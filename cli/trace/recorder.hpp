// Turns the agents' events into trace events, and finds the call behind each invalidation.
#pragma once

#include <deque>
#include <set>

#include "cli/commands.hpp"
#include "cli/trace/symbols.hpp"
#include "cli/trace/trace_file.hpp"

namespace memfeed::cli {

class Recorder {
 public:
  Recorder(const RunOptions& options, const Spool& spool);

  void record(const Event& event);
  // Writes the counters that have moved, and flushes.
  void sample();
  // Ends the file and says what it holds.
  void finish(int wait_status);
  [[nodiscard]] bool failed() const { return file_.failed(); }

 private:
  struct Call {
    uint64_t time, start, end;
    pid_t pid, tid;
    unsigned kind, cause;
    std::string name;
    std::shared_ptr<const Stack> stack;
  };
  struct Counts {
    uint64_t hits = 0, misses = 0;
    bool operator==(const Counts&) const = default;
  };

  Call call_of(const Event& event);
  const Call& remember(const Event& event);
  [[nodiscard]] const Call* culprit(const Event& effect, uint64_t since) const;
  void record_registrar(const Event& event);
  void record_freed_in_flight(const Event& event);
  void explain(const Event& event, const Call* acquirer, const Call* freer);
  void add_own(std::string_view name, std::string_view phase, auto arguments);

  const RunOptions& options_;
  const Spool& spool_;
  TraceFile file_;
  Symbols symbols_;
  std::deque<Call> recent_;                              // Changes and registrations.
  std::map<std::pair<pid_t, uint64_t>, Call> acquires_;  // Of holds about to be reported.
  std::map<pid_t, Counts> counts_;
  std::set<std::string> explained_;
  uint64_t lost_ = 0, processes_ = 0, freed_in_flight_ = 0;
};

}  // namespace memfeed::cli

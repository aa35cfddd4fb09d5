// Turns the agents' events into trace events, and explains buffers that are freed in flight.
#pragma once

#include <sys/utsname.h>
#include <sys/wait.h>

#include <set>
#include <utility>

#include "cli/commands.hpp"
#include "cli/common/process.hpp"
#include "cli/trace/format.hpp"
#include "cli/trace/history.hpp"
#include "cli/trace/trace_file.hpp"

namespace memfeed::cli {

class Recorder {
 public:
  Recorder(const RunOptions& options, Spool& spool)
      : diagnose_{options.diagnose},
        spool_{spool},
        file_{path_for_rank(options.trace_file)},
        symbols_{spool} {
    utsname system{};
    uname(&system);
    const uint64_t now = nanoseconds_now();
    add_own(format::header, "i", now,
            json_object("format", format::version, "version", memfeed_version(),  //
                        "host", +system.nodename,                                 //
                        "rank", job_rank() ? to_json(*job_rank()) : Json{},       //
                        "unix_us", nanoseconds_now(CLOCK_REALTIME) / 1000,        //
                        "command", options.command));
    add_lost(now);
    file_.flush();
  }

  void record(const Event& event) {
    name_thread(event);
    const Call call{event, symbols_.stack_of(event)};
    switch (event.kind) {
      case MEMFEED_RECORD_CHANGE:
        history_.remember(call);
        return add(event.call_name.data(), event, "stack", call.stack->json);
      case MEMFEED_RECORD_UNHOOKED:
        return add("unhooked call", event);
      case MEMFEED_RECORD_REGISTER:
        history_.remember(call);
        return add(format::registered, event, "access", event.access, "stack", call.stack->json);
      case MEMFEED_RECORD_DEREGISTER:
        return add(event.fate == MEMFEED_FATE_EVICTED ? format::evicted : "deregister", event,
                   "access", event.access, "fate", fate_of(event), "hits", event.hits);
      case MEMFEED_RECORD_INVALIDATE: {
        const Call culprit = history_.culprit(event, 0);
        return add(format::invalidated, event, "call", name_of(culprit), "site",
                   culprit.stack->site);
      }
      case MEMFEED_RECORD_ACQUIRE:
        acquires_[{event.pid, event.hold}] = call;
        return;
      case MEMFEED_RECORD_FREED_IN_FLIGHT:
        return record_freed_in_flight(event);
    }
  }

  // Writes the counters that have moved, and flushes.
  void sample() {
    std::map<pid_t, Counts> now;
    for (size_t i = 0; i < std::min<size_t>(spool_.tallies_used, spool_.tallies.size()); ++i) {
      const Tally& tally = spool_.tallies[i];
      Counts& sum = now[tally.pid];
      sum = {sum.hits + tally.hits, sum.misses + tally.misses,
             std::max<uint64_t>(sum.time, tally.time)};
    }
    now.erase(0);  // A tally that is only just being taken.
    for (const auto& [pid, counts] : now) {
      if (std::exchange(counts_[pid], counts) == counts) continue;
      file_.add(format::acquires, format::cache_category, "C", {counts.time, pid, pid},
                json_object("hits", counts.hits, "misses", counts.misses));
    }
    if (spool_.lost != lost_) {
      const uint64_t time = spool_.lost_at.exchange(0);
      add_lost(time != 0 ? time : nanoseconds_now());
    }
    file_.flush();
  }

  // Ends the file and says what it holds.
  void finish(int status, uint64_t time) {
    sample();
    const bool exited = WIFEXITED(status);
    add_own(format::end, "i", time,
            json_object("lost", lost_, exited ? "status" : "signal",
                        exited ? WEXITSTATUS(status) : WTERMSIG(status)));
    file_.flush(/*last=*/true);

    const bool never_ran = exited && WEXITSTATUS(status) >= 126;
    if (thread_names_.empty() && !never_ran) {
      say("nothing was traced: a static or setuid program ignores LD_PRELOAD");
    } else if (spool_.without_sites) {
      say("libc's own calls, such as malloc's, were not seen: `memfeed doctor` says why");
    }
    if (freed_in_flight_ != 0) {
      say("{} freed in flight{}", count_text(freed_in_flight_),
          diagnose_ ? " in all" : ": --diagnose shows where");
    }
    if (!file_.path().empty() && !file_.failed()) {
      say("wrote {} events to {}; {} lost", count_text(file_.events()), file_.path(),
          count_text(lost_));
    } else if (lost_ != 0) {
      say("{} events were lost", count_text(lost_));
    }
  }

  [[nodiscard]] bool failed() const { return file_.failed(); }

 private:
  struct Counts {
    uint64_t hits = 0, misses = 0, time = 0;
    bool operator==(const Counts&) const = default;
  };

  // Rank 3 writes job.3.json. A device or a pipe keeps its name.
  static std::string path_for_rank(std::filesystem::path path) {
    std::error_code absent;
    if (!job_rank() || !path.has_filename() || is_other(status(path, absent))) return path;
    return path.replace_extension(fmt::format(".{}{}", *job_rank(), path.extension().string()));
  }

  static const char* fate_of(const Record& record) {
    constexpr std::array fates{"", "stale", "evicted", "merged", "dropped", "uncached"};
    return fates[record.fate < fates.size() ? record.fate : 0];
  }

  static Json name_of(const Call& call) {
    return call.time != 0 ? to_json(call.call_name.data()) : Json{};
  }

  static std::string stack_text(const Call& call) {
    if (call.stack->lines.empty()) return "    (no stack)\n";
    std::string text;
    for (const auto& line : call.stack->lines) text += fmt::format("    {}\n", printable(line));
    return text;
  }

  static std::string describe(const Call& call, const char* unseen) {
    if (call.time == 0) return unseen;
    return fmt::format("thread {}, {}{}{} at {:#x}", call.tid, call.call_name.data(),
                       call.call != nullptr ? " of " : "", bytes_text(call.end - call.start),
                       call.start);
  }

  // An event with its range. The registrar's calls are slices, and move the count of bytes.
  void add(std::string_view name, const Record& event, const auto&... fields) {
    const bool is_memory = (event.kind & (MEMFEED_RECORD_CHANGE | MEMFEED_RECORD_UNHOOKED)) != 0;
    const bool lasts = (event.kind & (MEMFEED_RECORD_REGISTER | MEMFEED_RECORD_DEREGISTER)) != 0;
    file_.add(
        name, is_memory ? format::memory_category : format::cache_category, lasts ? "X" : "i",
        {event.time - event.nanoseconds, event.pid, event.tid, event.nanoseconds},
        json_object("start", fmt::format("{:#x}", event.start),  //
                    "end", fmt::format("{:#x}", event.end),      //
                    "size", event.end - event.start,             //
                    "cause", event.cause != 0 ? to_json(memfeed_cause_name(event.cause)) : Json{},
                    fields...));
    if (!lasts) return;
    file_.add(format::bytes, format::cache_category, "C", {event.time, event.pid, event.pid},
              json_object("pinned", event.bytes, "limit", event.max_bytes));
  }

  void add_own(std::string_view name, std::string_view phase, uint64_t time, const Json& fields) {
    file_.add(name, "trace", phase, {time, getpid(), getpid()}, fields);
  }

  // The count is in the process's name too, which Perfetto shows while its tracks are folded.
  void add_lost(uint64_t time) {
    lost_ = spool_.lost;
    const auto name = fmt::format("memfeed ({} events lost)", count_text(lost_));
    add_own("process_name", "M", time, json_object("name", name));
    add_own(format::lost, "C", time, json_object("events", lost_));
  }

  void name_thread(const Record& event) {
    const auto add_name = [&](const char* kind) {
      file_.add(kind, "trace", "M", {event.time, event.pid, event.tid},
                json_object("name", event.thread_name.data()));
    };
    if (event.kind == Record::process_started) add_name("process_name");
    const auto before = std::exchange(thread_names_[event.tid], event.thread_name);
    if (before != event.thread_name) add_name("thread_name");
  }

  void record_freed_in_flight(const Record& event) {
    ++freed_in_flight_;
    const auto acquire = acquires_.extract({event.pid, event.hold});
    const Call acquirer = acquire ? acquire.mapped() : Call{};
    const Call freer = history_.culprit(event, acquirer.time);
    add(format::freed_in_flight, event, "call", name_of(freer), "acquired_by", acquirer.stack->json,
        "freed_by", freer.stack->json);

    // A fault in a loop is shown once.
    const std::string acquired = stack_text(acquirer), freed = stack_text(freer);
    if (!diagnose_ || !explained_.insert(acquired + freed).second) return;
    const auto text = fmt::format(
        "memfeed: {}pid {}: freed in flight: the pages of a buffer changed before its release\n"
        "  acquired by {}:\n{}  freed by {}:\n{}",
        rank_label(), event.pid, describe(acquirer, "an unknown thread"), acquired,
        describe(freer, "a call that bypassed the hooks"), freed);
    std::fputs(text.c_str(), stderr);
  }

  bool diagnose_;
  Spool& spool_;
  TraceFile file_;
  Symbols symbols_;
  History history_;
  std::map<std::pair<pid_t, const void*>, Call> acquires_;  // Of holds about to be reported.
  std::map<pid_t, Counts> counts_;
  std::map<pid_t, decltype(Record::thread_name)> thread_names_;
  std::set<std::string> explained_;
  uint64_t lost_ = 0, freed_in_flight_ = 0;
};

}  // namespace memfeed::cli

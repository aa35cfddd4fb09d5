#include "cli/trace/recorder.hpp"

#include <fmt/core.h>
#include <memfeed/observe.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#include <filesystem>
#include <utility>

#include "cli/common/process.hpp"
#include "cli/trace/format.hpp"

namespace memfeed::cli {
namespace {

// Rank 3 writes job.3.json. A device or a pipe keeps its name.
std::string path_for_rank(std::filesystem::path path) {
  std::error_code absent;
  const auto rank = job_rank();
  if (!rank || !path.has_filename() || is_other(status(path, absent))) return path;
  return path.replace_extension(fmt::format(".{}{}", *rank, path.extension().string()));
}

std::string_view name_of(const Event& event) {
  return {event.name.data(), strnlen(event.name.data(), event.name.size())};
}

TraceFile::Head instant(std::string_view name, std::string_view category, const Event& event) {
  return {name, category, "i", event.time, event.pid, event.tid};
}

void write_range(Json& json, const Event& event) {
  json.text("start", fmt::format("{:#x}", event.start));
  json.text("end", fmt::format("{:#x}", event.end));
  json.number("size", event.end - event.start);
  if (event.cause != 0) json.text("cause", memfeed_cause_name(event.cause));
}

void write_stack(Json& json, std::string_view name, const auto* call) {
  if (call != nullptr && call->stack) json.raw(name, call->stack->json);
}

std::string stack_text(const auto* call) {
  if (call == nullptr || !call->stack) return "    (no stack)\n";
  std::string text;
  for (const auto& line : call->stack->lines) text += fmt::format("    {}\n", printable(line));
  return text;
}

}  // namespace

void Recorder::add_own(std::string_view name, std::string_view phase, auto arguments) {
  file_.add({name, "trace", phase, nanoseconds_now(), getpid(), getpid()}, arguments);
}

Recorder::Recorder(const RunOptions& options, const Spool& spool)
    : options_{options}, spool_{spool}, file_{path_for_rank(options.trace_file)}, symbols_{spool} {
  utsname system{};
  uname(&system);
  add_own(format::header, "i", [&](Json& json) {
    json.number("format", format::version);
    json.text("version", memfeed_version());
    json.text("host", system.nodename);
    if (const auto rank = job_rank()) json.number("rank", *rank);
    json.number("unix_us", nanoseconds_now(CLOCK_REALTIME) / 1000);
    json.key("command");
    json.texts(options.command);
  });
  add_own("process_name", "M", [](Json& json) { json.text("name", "memfeed"); });
  add_own(format::lost, "C", [](Json& json) { json.number("events", 0); });
  file_.flush();
}

Recorder::Call Recorder::call_of(const Event& event) {
  return {event.time,
          event.start,
          event.end,
          event.pid,
          event.tid,
          event.kind,
          event.cause,
          std::string{name_of(event)},
          symbols_.stack_of(event)};
}

const Recorder::Call& Recorder::remember(const Event& event) {
  if (recent_.size() == 32768) recent_.pop_front();
  return recent_.emplace_back(call_of(event));
}

// The cache reads changes some time after they happen, when the addresses may have been reused
// many times. The change that it met is the first since those pages were registered or acquired.
const Recorder::Call* Recorder::culprit(const Event& effect, uint64_t since) const {
  const Call* first = nullptr;
  // NOLINTNEXTLINE(modernize-loop-convert): clang 14 cannot compile libstdc++'s views::reverse.
  for (auto call = recent_.rbegin(); call != recent_.rend(); ++call) {
    if (call->pid != effect.pid || call->end <= effect.start || effect.end <= call->start) continue;
    if (call->time < since || call->kind == MEMFEED_RECORD_REGISTER) break;
    if (call->cause == effect.cause && call->start <= effect.start && effect.end <= call->end) {
      first = &*call;
    }
  }
  return first;
}

void Recorder::record(const Event& event) {
  switch (event.kind) {
    case Event::process_started:
      ++processes_;
      return file_.add({"process_name", "trace", "M", event.time, event.pid, event.tid},
                       [&](Json& json) { json.text("name", name_of(event)); });
    case MEMFEED_RECORD_CHANGE:
    case MEMFEED_RECORD_UNHOOKED: {
      const Call* call = event.kind == MEMFEED_RECORD_CHANGE ? &remember(event) : nullptr;
      const auto name = call != nullptr ? name_of(event) : "unhooked call";
      return file_.add(instant(name, format::memory_category, event), [&](Json& json) {
        write_range(json, event);
        write_stack(json, "stack", call);
      });
    }
    case MEMFEED_RECORD_INVALIDATE:
      return file_.add(instant(format::invalidated, format::cache_category, event),
                       [&](Json& json) {
                         write_range(json, event);
                         const Call* call = culprit(event, 0);
                         if (call != nullptr) json.text("call", call->name);
                         if (call != nullptr && call->stack) json.text("site", call->stack->site);
                       });
    case MEMFEED_RECORD_REGISTER:
    case MEMFEED_RECORD_DEREGISTER:
      return record_registrar(event);
    case MEMFEED_RECORD_ACQUIRE:
      acquires_[{event.pid, event.hold}] = call_of(event);
      return;
    case MEMFEED_RECORD_FREED_IN_FLIGHT:
      return record_freed_in_flight(event);
    default:
      return;
  }
}

void Recorder::record_registrar(const Event& event) {
  constexpr std::array fates{"", "stale", "evicted", "merged", "dropped", "uncached"};
  const Call* call = event.kind == MEMFEED_RECORD_REGISTER ? &remember(event) : nullptr;
  const auto name = call != nullptr                      ? format::registered
                    : event.fate == MEMFEED_FATE_EVICTED ? format::evicted
                                                         : "deregister";
  const uint64_t began = event.time - event.nanoseconds;
  file_.add({name, format::cache_category, "X", began, event.pid, event.tid, event.nanoseconds},
            [&](Json& json) {
              write_range(json, event);
              json.number("access", event.access);
              write_stack(json, "stack", call);
              if (call != nullptr) return;
              json.text("fate", fates[event.fate < fates.size() ? event.fate : 0]);
              json.number("hits", event.hits);
            });
  file_.add({format::bytes, format::cache_category, "C", event.time, event.pid, event.pid},
            [&](Json& json) {
              json.number("pinned", event.bytes);
              json.number("limit", event.max_bytes);
            });
}

void Recorder::record_freed_in_flight(const Event& event) {
  ++freed_in_flight_;
  const auto acquire = acquires_.extract({event.pid, event.hold});
  const Call* acquirer = acquire ? &acquire.mapped() : nullptr;
  const Call* freer = culprit(event, acquirer != nullptr ? acquirer->time : 0);
  file_.add(instant(format::freed_in_flight, format::cache_category, event), [&](Json& json) {
    write_range(json, event);
    if (freer != nullptr) json.text("call", freer->name);
    write_stack(json, "acquired_by", acquirer);
    write_stack(json, "freed_by", freer);
  });
  if (options_.diagnose) explain(event, acquirer, freer);
}

// A fault in a loop is shown once.
void Recorder::explain(const Event& event, const Call* acquirer, const Call* freer) {
  const std::string acquired = stack_text(acquirer), freed = stack_text(freer);
  if (!explained_.insert(acquired + freed).second) return;
  const auto describe = [](const Call* call, std::string_view otherwise) {
    if (call == nullptr) return std::string{otherwise};
    return fmt::format("thread {}, {}{}{} at {:#x}", call->tid, printable(call->name),
                       call->name.empty() ? "" : " of ", bytes_text(call->end - call->start),
                       call->start);
  };
  const auto rank = job_rank();
  const auto text = fmt::format(
      "memfeed: {}pid {}: freed in flight: the pages of a buffer changed before its release\n"
      "  acquired by {}:\n{}  freed by {}:\n{}",
      rank ? fmt::format("rank {}, ", *rank) : "", event.pid,
      describe(acquirer, "an unknown thread"), acquired,
      describe(freer, "a call that bypassed the hooks"), freed);
  std::fputs(text.c_str(), stderr);
}

void Recorder::sample() {
  std::map<pid_t, Counts> now;
  for (size_t i = 0; i < std::min<size_t>(spool_.tallies_used, spool_.tallies.size()); ++i) {
    const Tally& tally = spool_.tallies[i];
    if (const pid_t pid = tally.pid; pid != 0) {
      now[pid].hits += tally.hits;
      now[pid].misses += tally.misses;
    }
  }
  for (const auto& entry : now) {
    const pid_t pid = entry.first;
    if (std::exchange(counts_[pid], entry.second) == entry.second) continue;
    file_.add({format::acquires, format::cache_category, "C", nanoseconds_now(), pid, pid},
              [&](Json& json) {
                json.number("hits", entry.second.hits);
                json.number("misses", entry.second.misses);
              });
  }
  if (const uint64_t lost = spool_.lost; std::exchange(lost_, lost) != lost) {
    add_own(format::lost, "C", [&](Json& json) { json.number("events", lost); });
  }
  file_.flush();
}

void Recorder::finish(int wait_status) {
  sample();
  add_own(format::end, "i", [&](Json& json) {
    json.number("lost", lost_);
    if (WIFEXITED(wait_status)) json.number("status", WEXITSTATUS(wait_status));
    if (WIFSIGNALED(wait_status)) json.number("signal", WTERMSIG(wait_status));
  });
  file_.flush(/*last=*/true);

  const bool never_ran = WIFEXITED(wait_status) && WEXITSTATUS(wait_status) >= 126;
  if (processes_ == 0 && !never_ran) {
    say("nothing was traced: a static or setuid program ignores LD_PRELOAD");
  } else if (spool_.without_sites) {
    say("libc's own calls, such as malloc's, were not seen: `memfeed doctor` says why");
  }
  if (freed_in_flight_ != 0) {
    say(fmt::format("{} freed in flight{}", count_text(freed_in_flight_),
                    options_.diagnose ? " in all" : ": --diagnose shows where"));
  }
  if (!file_.path().empty() && !file_.failed()) {
    say(fmt::format("wrote {} events to {}; {} lost", count_text(file_.events()), file_.path(),
                    count_text(lost_)));
  } else if (lost_ != 0) {
    say(count_text(lost_) + " events were lost");
  }
}

}  // namespace memfeed::cli

// Streams traces into a Job, an event at a time.
#include <rapidjson/document.h>
#include <rapidjson/filereadstream.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <utility>

#include "cli/common/text.hpp"
#include "cli/report/job.hpp"
#include "cli/trace/format.hpp"

namespace memfeed::cli {
namespace {

using rapidjson::Value;

constexpr size_t longest_text = 1000, most_sites = 20'000;

// A terminal gets one line that is redrawn; a log gets a line a second.
struct Progress {
  ~Progress() { std::fputs(terminal ? "\r\033[K" : "", stderr); }

  void show(uint64_t bytes_of_file, uint64_t events) {
    const auto now = std::chrono::steady_clock::now();
    if (now - shown < std::chrono::milliseconds{terminal ? 100 : 1000}) return;
    shown = now;
    fmt::print(stderr, "memfeed: reading, {}%, {} events{}",
               std::min<uint64_t>(100, 100 * (done + bytes_of_file) / total), count_text(events),
               terminal ? '\r' : '\n');
  }

  uint64_t total = 1, done = 0;  // Bytes.
  bool terminal = isatty(STDERR_FILENO) != 0;
  std::chrono::steady_clock::time_point shown = std::chrono::steady_clock::now();
};

// What is missing, or of another type, reads as empty or 0.
const Value& field(const Value& object, const char* name) {
  static const Value missing;
  if (!object.IsObject()) return missing;
  const auto member = object.FindMember(name);
  return member != object.MemberEnd() ? member->value : missing;
}
std::string_view text(const Value& value) {
  return std::string_view{value.IsString() ? value.GetString() : ""}.substr(0, longest_text);
}
double number(const Value& value) {
  return value.IsNumber() ? std::clamp(value.GetDouble(), 0.0, 0x1p62) : 0;
}
uint64_t count(const Value& object, const char* name) { return number(field(object, name)); }

class Trace {
 public:
  Trace(const std::string& path, Job& job) : path_{path}, job_{job} {}

  void read(Progress& progress) {
    const std::unique_ptr<FILE, int (*)(FILE*)> file{std::fopen(path_.c_str(), "r"), std::fclose};
    if (!file) throw_errno("cannot read " + path_);
    std::vector<char> buffer(1 << 16), arena(1 << 16);
    rapidjson::FileReadStream stream{file.get(), buffer.data(), buffer.size()};
    const auto next = [&] { return SkipWhitespace(stream), stream.Peek(); };
    rapidjson::MemoryPoolAllocator<> pool{arena.data(), arena.size()};
    rapidjson::Document event{&pool};
    constexpr unsigned flags = rapidjson::kParseStopWhenDoneFlag | rapidjson::kParseIterativeFlag;
    for (char separator = '['; next() == separator; separator = ',') {
      stream.Take();
      if (next() != '{' || event.ParseStream<flags>(stream).HasParseError()) break;
      events_++ == 0 ? begin(event) : add(event);
      if (++job_.events % 16384 == 0) progress.show(stream.Tell(), job_.events);
      pool.Clear();
    }
    if (std::ferror(file.get()) != 0) throw_errno("cannot read " + path_);
    if (events_ == 0 && next() != '\0') not_a_trace();
    if (!ended_) {
      const bool is_cut = next() == '\0' || (next() == ']' && !event.HasParseError());
      job_.incomplete.push_back(
          fmt::format("{} is {}: the report has its first {} events.", path_,
                      is_cut ? "cut off" : fmt::format("damaged at byte {}", stream.Tell()),
                      count_text(events_)));
    }
    if (events_ != 0) add_ranks();
    progress.done += stream.Tell();
    progress.show(0, job_.events);
  }

 private:
  [[noreturn]] void not_a_trace() const {
    throw std::runtime_error{path_ + " is not a file from `memfeed trace`"};
  }

  void begin(const Value& event) {
    const Value &header = field(event, "args"), &command = field(header, "command");
    if (text(field(event, "name")) != format::header) not_a_trace();
    if (count(header, "format") != format::version) {
      throw std::runtime_error{fmt::format("{} has trace format {}, and this memfeed reads {}",
                                           path_, count(header, "format"), format::version)};
    }
    blank_.number = count(header, "rank");
    blank_.name =
        field(header, "rank").IsNumber() ? fmt::format("rank {}", blank_.number) : file_name(path_);
    blank_.host = text(field(header, "host"));
    blank_.start = number(field(header, "unix_us")) / 1e6;
    if (job_.traces++ != 0 || !command.IsArray()) return;
    for (const Value& word : command.GetArray()) {
      if (job_.command.size() >= longest_text) break;
      job_.command += fmt::format("{}{}", job_.command.empty() ? "" : " ", text(word));
    }
  }

  void add(const Value& event) {
    const auto name = text(field(event, "name")), category = text(field(event, "cat"));
    const double seconds = number(field(event, "ts")) / 1e6;
    seconds_ = std::max(seconds_, seconds);
    ended_ |= name == format::end;
    job_.memory_events += category == format::memory_category;
    const Value& fields = field(event, "args");
    if (name == format::lost) lost_ = count(fields, "events");
    if (category != format::cache_category) return;

    Rank& rank = processes_.try_emplace(count(event, "pid"), blank_).first->second;
    rank.evictions += name == format::evicted;
    rank.freed_in_flight += name == format::freed_in_flight;
    if (name == format::bytes) {
      rank.pinned.set(seconds, count(fields, "pinned"));
      rank.peak_bytes = std::max(rank.peak_bytes, count(fields, "pinned"));
      rank.limit = std::max(rank.limit, count(fields, "limit"));
    } else if (name == format::acquires) {
      rank.hits = count(fields, "hits");
      rank.misses = count(fields, "misses");
    } else if (name == format::registered) {
      const double duration = number(field(event, "dur")) / 1e6;
      ++rank.registrations;
      rank.registering += duration;
      rank.registration.add(duration);
    } else if (name == format::invalidated) {
      ++rank.invalidations;
      add_site(fields);
    }
  }

  void add_site(const Value& fields) {
    decltype(job_.sites)::key_type key{text(field(fields, "site")), text(field(fields, "call"))};
    if (job_.sites.size() >= most_sites && !job_.sites.contains(key)) key = {"others", "various"};
    Site& site = job_.sites[key];
    ++site.invalidations;
    site.bytes += count(fields, "size");
    if (std::exchange(site.last_trace, job_.traces) != job_.traces) ++site.traces;
  }

  void add_ranks() {
    job_.lost += lost_;
    if (processes_.empty()) processes_[0] = blank_;
    for (auto& [pid, rank] : processes_) {
      if (processes_.size() > 1) rank.name += fmt::format(", pid {}", pid);
      rank.seconds = seconds_;
      rank.pinned.hold_until(seconds_);
      rank.saved = rank.registration.seconds() * static_cast<double>(rank.hits);
      job_.ranks.push_back(std::move(rank));
    }
  }

  const std::string& path_;
  Job& job_;
  Rank blank_;  // What the header says of each process.
  std::map<uint64_t, Rank> processes_;
  uint64_t events_ = 0, lost_ = 0;
  double seconds_ = 0;
  bool ended_ = false;
};

}  // namespace

Job read_job(const std::vector<std::string>& files) {
  Progress progress;
  for (const auto& path : files) {
    if (access(path.c_str(), R_OK) != 0) throw_errno("cannot read " + path);
    if (std::filesystem::is_regular_file(path)) progress.total += std::filesystem::file_size(path);
  }
  Job job;
  for (const auto& path : files) Trace{path, job}.read(progress);
  if (job.ranks.empty()) throw std::runtime_error{files[0] + " ends before its first event"};
  std::ranges::stable_sort(job.ranks, {}, &Rank::number);
  return job;
}

}  // namespace memfeed::cli

// Streams traces into a Job.
#include <fmt/core.h>
#include <rapidjson/filereadstream.h>
#include <rapidjson/reader.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <memory>
#include <utility>

#include "cli/common/text.hpp"
#include "cli/report/job.hpp"
#include "cli/trace/format.hpp"

namespace memfeed::cli {
namespace {

// A terminal gets one line that is redrawn; a log gets a line a second.
class Progress {
 public:
  explicit Progress(uint64_t total_bytes) : total_{std::max<uint64_t>(total_bytes, 1)} {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { std::fputs(terminal_ ? "\r\033[K" : "", stderr); }

  void show(uint64_t bytes_of_file, uint64_t events) {
    const auto now = std::chrono::steady_clock::now();
    if (now - shown_ < std::chrono::milliseconds{terminal_ ? 100 : 1000}) return;
    shown_ = now;
    fmt::print(stderr, "memfeed: reading, {}%, {} events{}",
               std::min<uint64_t>(100, 100 * (done_ + bytes_of_file) / total_), count_text(events),
               terminal_ ? '\r' : '\n');
  }
  void finish_file(uint64_t bytes) { done_ += bytes; }

 private:
  uint64_t total_, done_ = 0;
  bool terminal_ = isatty(STDERR_FILENO) != 0;
  std::chrono::steady_clock::time_point shown_ = std::chrono::steady_clock::now();
};

// The fields that the report uses, whether of an event or of its "args".
struct Fields {
  std::string name, category, call, site, host, command;
  struct {
    double ts, dur, pid, size, pinned, limit, hits, misses, events, format, unix_us, rank = -1;
  } n{};
};

// RapidJSON's handler for one trace. An event counts once its closing brace is read.
class Trace : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Trace> {
 public:
  Trace(const std::string& path, Job& job, Progress& progress)
      : path_{path}, job_{job}, progress_{progress} {}

  void read() {
    const std::unique_ptr<FILE, int (*)(FILE*)> file{std::fopen(path_.c_str(), "r"), std::fclose};
    if (!file) throw_errno("cannot read " + path_);
    std::vector<char> buffer(1 << 16);
    rapidjson::FileReadStream stream{file.get(), buffer.data(), buffer.size()};
    stream_ = &stream;
    const rapidjson::ParseResult parsed = rapidjson::Reader{}.Parse(stream, *this);
    if (std::ferror(file.get()) != 0) throw_errno("cannot read " + path_);
    const bool at_end = stream.Peek() == '\0';
    if (!header_ && (!parsed.IsError() || !at_end)) not_a_trace();
    if (!ended_) {
      job_.incomplete.push_back(
          fmt::format("{} is {}: the report has its first {} events.", path_,
                      at_end ? "cut off" : fmt::format("damaged at byte {}", parsed.Offset()),
                      count_text(events_)));
    }
    if (header_) add_ranks();
    progress_.finish_file(stream.Tell());
    progress_.show(0, job_.events);
  }

  bool StartArray() { return ++depth_ < 16; }
  bool EndArray(unsigned /*count*/) { return depth_-- > 0; }
  bool StartObject() { return ++depth_ > 1 && depth_ < 16; }
  bool EndObject(unsigned /*count*/) {
    if (--depth_ == 1) end_event();
    return true;
  }
  bool Key(const char* text, unsigned length, bool /*copy*/) {
    const std::string_view key{text, length};
    auto& n = event_.n;
    number_ = nullptr, text_ = nullptr;
    // clang-format off
    if (depth_ == 2) {
      text_ = key == "name" ? &event_.name : key == "cat" ? &event_.category : nullptr;
      number_ = key == "ts" ? &n.ts : key == "dur" ? &n.dur : key == "pid" ? &n.pid : nullptr;
    } else if (depth_ == 3 && event_.category != format::memory_category) {
      text_ = key == "call" ? &event_.call : key == "site" ? &event_.site
            : key == "host" ? &event_.host : key == "command" ? &event_.command : nullptr;
      number_ = key == "size" ? &n.size : key == "pinned" ? &n.pinned : key == "limit" ? &n.limit
              : key == "hits" ? &n.hits : key == "misses" ? &n.misses : key == "events" ? &n.events
              : key == "format" ? &n.format : key == "unix_us" ? &n.unix_us
              : key == "rank" ? &n.rank : nullptr;
    }
    // clang-format on
    return true;
  }
  // The words of an array are joined.
  bool String(const char* text, unsigned length, bool /*copy*/) {
    if (text_ == nullptr || text_->size() >= longest_text) return true;
    if (!text_->empty()) *text_ += ' ';
    text_->append(text, std::min(length, longest_text));
    return true;
  }
  bool Double(double value) {
    if (number_ != nullptr) *number_ = std::clamp(value, 0.0, 0x1p62);
    return true;
  }
  bool Uint(unsigned value) { return Double(value); }
  bool Uint64(uint64_t value) { return Double(static_cast<double>(value)); }

 private:
  static constexpr unsigned longest_text = 1000, most_sites = 20'000;

  [[noreturn]] void not_a_trace() const {
    throw std::runtime_error{path_ + " is not a file from `memfeed trace`"};
  }

  void begin() {
    if (event_.name != format::header) not_a_trace();
    if (event_.n.format != format::version) {
      throw std::runtime_error{fmt::format("{} has trace format {}, and this memfeed reads {}",
                                           path_, event_.n.format, format::version)};
    }
    header_ = event_;
    if (job_.traces++ == 0) job_.command = event_.command;
  }

  void end_event() {
    seconds_ = std::max(seconds_, event_.n.ts / 1e6);
    if (!header_) {
      begin();
    } else if (event_.category == format::memory_category) {
      ++job_.memory_events;
    } else if (event_.name == format::lost) {
      lost_ = static_cast<uint64_t>(event_.n.events);
    } else if (event_.name == format::end) {
      ended_ = true;
    } else if (event_.category == format::cache_category) {
      add_cache_event(processes_[event_.n.pid]);
    }
    ++job_.events;
    if (++events_ % 16384 == 0) progress_.show(stream_->Tell(), job_.events);
    for (auto* text : {&event_.name, &event_.category, &event_.call, &event_.site}) text->clear();
    event_.n = {};
  }

  void add_cache_event(Rank& rank) {
    const auto& n = event_.n;
    if (event_.name == format::bytes) {
      rank.pinned.set(n.ts / 1e6, static_cast<uint64_t>(n.pinned));
      rank.peak_bytes = std::max(rank.peak_bytes, static_cast<uint64_t>(n.pinned));
      rank.limit = std::max(rank.limit, static_cast<uint64_t>(n.limit));
    } else if (event_.name == format::acquires) {
      rank.hits = static_cast<uint64_t>(n.hits);
      rank.misses = static_cast<uint64_t>(n.misses);
    } else if (event_.name == format::registered) {
      ++rank.registrations;
      rank.registering += n.dur / 1e6;
      rank.registration.add(n.dur / 1e6);
    } else if (event_.name == format::invalidated) {
      ++rank.invalidations;
      std::pair key{event_.site, event_.call};
      if (job_.sites.size() >= most_sites && !job_.sites.contains(key)) key = {"others", "various"};
      Site& site = job_.sites[key];
      ++site.invalidations;
      site.bytes += static_cast<uint64_t>(n.size);
      if (std::exchange(site.last_trace, job_.traces) != job_.traces) ++site.traces;
    }
    rank.evictions += event_.name == format::evicted ? 1 : 0;
    rank.freed_in_flight += event_.name == format::freed_in_flight ? 1 : 0;
  }

  void add_ranks() {
    job_.lost += lost_;
    if (processes_.empty()) processes_[0];
    for (auto& [pid, rank] : processes_) {
      const bool numbered = header_->n.rank >= 0;
      rank.number = numbered ? static_cast<uint64_t>(header_->n.rank) : 0;
      rank.name = numbered ? fmt::format("rank {}", rank.number)
                           : std::filesystem::path{path_}.filename().string();
      if (processes_.size() > 1) rank.name += fmt::format(", pid {:.0f}", pid);
      rank.host = header_->host;
      rank.start = header_->n.unix_us / 1e6;
      rank.seconds = seconds_;
      rank.pinned.hold_until(seconds_);
      rank.saved = rank.registration.seconds() * static_cast<double>(rank.hits);
      job_.ranks.push_back(std::move(rank));
    }
  }

  const std::string& path_;
  Job& job_;
  Progress& progress_;
  const rapidjson::FileReadStream* stream_ = nullptr;

  int depth_ = 0;  // 1 in the list of events, 2 in an event, 3 in its "args".
  Fields event_;
  std::string* text_ = nullptr;  // Where the next value goes.
  double* number_ = nullptr;

  std::optional<Fields> header_;
  std::map<double, Rank> processes_;
  uint64_t events_ = 0, lost_ = 0;
  double seconds_ = 0;
  bool ended_ = false;
};

}  // namespace

Job read_job(const std::vector<std::string>& files) {
  uint64_t total = 0;
  for (const auto& path : files) {
    if (access(path.c_str(), R_OK) != 0) throw_errno("cannot read " + path);
    if (std::filesystem::is_regular_file(path)) total += std::filesystem::file_size(path);
  }
  Job job;
  Progress progress{total};
  for (const auto& path : files) Trace{path, job, progress}.read();
  if (job.ranks.empty()) throw std::runtime_error{files[0] + " ends before its first event"};
  std::ranges::stable_sort(job.ranks, {}, &Rank::number);
  return job;
}

}  // namespace memfeed::cli

// A file of Chrome trace events that is whole JSON after every flush.
#pragma once

#include "cli/agent/spool.hpp"
#include "cli/common/json.hpp"

namespace memfeed::cli {

class TraceFile {
 public:
  // With an empty path it writes nothing.
  explicit TraceFile(std::string path);
  TraceFile(const TraceFile&) = delete;
  TraceFile& operator=(const TraceFile&) = delete;
  ~TraceFile() { close(file_); }

  struct Head {
    std::string_view name, category, phase;
    uint64_t time;
    pid_t pid, tid;
    uint64_t duration = 0;
  };
  // `arguments` writes the fields of "args".
  void add(const Head& head, auto arguments) {
    if (file_ < 0) return;
    json_.clear();
    json_.object([&] {
      write_head(head);
      json_.key("args");
      json_.object([&] { arguments(json_); });
    });
    (pending_ += events_++ == 0 ? "[\n" : ",\n") += json_.view();
    if (pending_.size() > 1 << 18) flush();
  }
  void flush(bool last = false);

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] uint64_t events() const { return events_; }
  [[nodiscard]] bool failed() const { return !path_.empty() && file_ < 0; }

 private:
  void write_head(const Head& head);

  std::string path_, pending_;
  int file_ = -1;
  bool seekable_ = false;
  uint64_t origin_ = nanoseconds_now(), events_ = 0;
  Json json_;
};

}  // namespace memfeed::cli

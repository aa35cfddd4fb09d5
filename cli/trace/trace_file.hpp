// A file of Chrome trace events. Perfetto refuses one that lacks its closing bracket, and ignores
// what follows the bracket. So a batch goes after it, and only then does it become a comma.
#pragma once

#include <cstdio>
#include <memory>

#include "cli/agent/spool.hpp"
#include "cli/common/json.hpp"

namespace memfeed::cli {

class TraceFile {
 public:
  // With an empty path it writes nothing.
  explicit TraceFile(const std::string& path) : path_{path} {
    if (path.empty()) return;
    file_.reset(std::fopen(path.c_str(), "we"));
    if (!file_) throw_errno("cannot write " + path);
    std::setbuf(file_.get(), nullptr);
    seekable_ = std::ftell(file_.get()) == 0;
  }

  struct Moment {
    uint64_t time;
    pid_t pid, tid;
    uint64_t duration = 0;
  };
  void add(std::string_view name, std::string_view category, std::string_view phase,
           const Moment& at, const Json& arguments) {
    if (!file_) return;
    pending_ += events_++ == 0 ? "[\n" : ",\n";
    pending_ += json_object("name", name, "cat", category, "ph", phase,                //
                            "ts", microseconds(std::max(at.time, origin_) - origin_),  //
                            "dur", phase == "X" ? microseconds(at.duration) : Json{},  //
                            "pid", at.pid, "tid", at.tid, "args", arguments)
                    .text;
    if (pending_.size() > 1 << 18) flush();
  }

  void flush(bool last = false) {
    if (!file_ || pending_.empty()) return;
    if (seekable_ || last) pending_ += "]\n";
    const std::string_view batch = pending_;
    if (seekable_ ? write(batch.substr(2), bracket_ + 2) && write(batch.substr(0, 2), bracket_)
                  : write(batch, 0)) {
      bracket_ += static_cast<long>(batch.size()) - 2;
    } else {
      say("cannot write {}: {}; the trace ends here", path_, std::strerror(errno));
      std::ignore = ftruncate(fileno(file_.get()), bracket_ + 2);
      file_.reset();
    }
    pending_.clear();
  }

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] uint64_t events() const { return events_; }
  [[nodiscard]] bool failed() const { return !path_.empty() && !file_; }

 private:
  static Json microseconds(uint64_t nanoseconds) {
    return {fmt::format("{}.{:03}", nanoseconds / 1000, nanoseconds % 1000)};
  }

  bool write(std::string_view text, long offset) {
    return (!seekable_ || std::fseek(file_.get(), offset, SEEK_SET) == 0) &&
           std::fwrite(text.data(), text.size(), 1, file_.get()) == 1;
  }

  std::string path_, pending_;
  std::unique_ptr<FILE, int (*)(FILE*)> file_{nullptr, std::fclose};
  bool seekable_ = false;
  long bracket_ = 0;
  uint64_t origin_ = nanoseconds_now(), events_ = 0;
};

}  // namespace memfeed::cli

#include "cli/trace/trace_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <utility>

namespace memfeed::cli {

TraceFile::TraceFile(std::string path) : path_{std::move(path)} {
  if (path_.empty()) return;
  const int opened = open(path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  if (opened < 0) throw_errno("cannot write " + path_);
  file_ = fcntl(opened, F_DUPFD_CLOEXEC, 3);  // With stderr closed, messages would land in it.
  close(opened);
  seekable_ = lseek(file_, 0, SEEK_CUR) == 0;
}

void TraceFile::write_head(const Head& head) {
  const auto microseconds = [&](std::string_view name, uint64_t nanoseconds) {
    json_.raw(name, fmt::format("{}.{:03}", nanoseconds / 1000, nanoseconds % 1000));
  };
  json_.text("name", head.name);
  json_.text("cat", head.category);
  json_.text("ph", head.phase);
  microseconds("ts", std::max(head.time, origin_) - origin_);
  if (head.phase == "X") microseconds("dur", head.duration);
  json_.number("pid", head.pid);
  json_.number("tid", head.tid);
}

// The closing bracket goes out with each batch, and the next batch overwrites it.
void TraceFile::flush(bool last) {
  if (file_ < 0 || pending_.empty()) return;
  constexpr std::string_view closing = "\n]\n";
  if (seekable_ || last) pending_ += closing;
  for (std::string_view rest = pending_; !rest.empty();) {
    const ssize_t written = write(file_, rest.data(), rest.size());
    if (written < 0) {
      say(fmt::format("cannot write {}: {}; the trace ends here", path_, std::strerror(errno)));
      close(std::exchange(file_, -1));
      return;
    }
    rest.remove_prefix(written);
  }
  if (seekable_) lseek(file_, -static_cast<off_t>(closing.size()), SEEK_CUR);
  pending_.clear();
}

}  // namespace memfeed::cli

#include "cli/report/job.hpp"

#include <cmath>

namespace memfeed::cli {

void Timeline::set(double seconds, uint64_t value) {
  for (; seconds >= span_ * peaks_.size(); span_ *= 2, last_ /= 2) {
    for (size_t i = 0; i < peaks_.size(); ++i) {
      peaks_[i] = 2 * i < peaks_.size() ? std::max(peaks_[2 * i], peaks_[2 * i + 1]) : 0;
    }
  }
  // Threads' events may come slightly out of order; time does not go back for them.
  for (const auto now = static_cast<size_t>(seconds / span_); last_ < now;)
    peaks_[++last_] = value_;
  value_ = value;
  peaks_[last_] = std::max(peaks_[last_], value);
}

std::optional<uint64_t> Timeline::peak(double from, double to) const {
  const double first = std::max(from / span_, 0.0), last = std::min<double>(to / span_, last_);
  if (to < 0 || first >= last_ + 1) return std::nullopt;
  return *std::max_element(peaks_.begin() + static_cast<ptrdiff_t>(first),
                           peaks_.begin() + static_cast<ptrdiff_t>(last) + 1);
}

void Typical::add(double seconds) {
  Octave& octave = octaves_[std::clamp<int>(std::ilogb(seconds * 1e9), 0, octaves_.size() - 1)];
  ++octave.count;
  octave.seconds += seconds;
  ++count_;
}

double Typical::seconds() const {
  double below = 0;
  for (const Octave& octave : octaves_) {
    below += octave.count;
    if (below != 0 && 2 * below >= count_) return octave.seconds / octave.count;
  }
  return 0;
}

}  // namespace memfeed::cli

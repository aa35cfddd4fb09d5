// Two summaries of a stream of values, each of a fixed size.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <optional>

namespace memfeed::cli {

// The peak of a value in each of a fixed number of spans, which double as time goes on.
class Timeline {
 public:
  void set(double seconds, uint64_t value) {
    for (; seconds >= span_ * peaks_.size(); span_ *= 2, last_ /= 2) {
      for (size_t i = 0; i < peaks_.size(); ++i) {
        peaks_[i] = 2 * i < peaks_.size() ? std::max(peaks_[2 * i], peaks_[2 * i + 1]) : 0;
      }
    }
    // Threads' events may come slightly out of order; time does not go back for them.
    while (last_ < static_cast<size_t>(seconds / span_)) peaks_[++last_] = value_;
    value_ = value;
    peaks_[last_] = std::max(peaks_[last_], value);
  }
  void hold_until(double seconds) { set(seconds, value_); }

  // Nothing if the interval lies outside the time covered.
  [[nodiscard]] std::optional<uint64_t> peak(double from, double to) const {
    const double first = std::max(from / span_, 0.0), last = std::min<double>(to / span_, last_);
    if (to < 0 || first >= last_ + 1) return std::nullopt;
    return *std::max_element(peaks_.begin() + static_cast<ptrdiff_t>(first),
                             peaks_.begin() + static_cast<ptrdiff_t>(last) + 1);
  }

 private:
  std::array<uint64_t, 1024> peaks_{};
  double span_ = 1e-6;
  size_t last_ = 0;
  uint64_t value_ = 0;
};

// The median of many durations, to within a factor of two.
class Typical {
 public:
  void add(double seconds) {
    Octave& octave = octaves_[std::clamp<int>(std::ilogb(seconds * 1e9), 0, octaves_.size() - 1)];
    ++octave.count;
    octave.seconds += seconds;
    ++count_;
  }

  [[nodiscard]] double seconds() const {
    double below = 0;
    for (const Octave& octave : octaves_) {
      below += octave.count;
      if (below != 0 && 2 * below >= count_) return octave.seconds / octave.count;
    }
    return 0;
  }

 private:
  struct Octave {
    double count, seconds;
  };
  std::array<Octave, 40> octaves_{};  // From a nanosecond up.
  double count_ = 0;
};

}  // namespace memfeed::cli

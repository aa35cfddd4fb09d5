#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace memfeed {

using Address = std::uintptr_t;

// No user address reaches this on any architecture.
inline constexpr Address top_of_memory = Address{1} << 56;

// Half-open.
struct Range {
  Address start = 0;
  Address end = 0;

  [[nodiscard]] constexpr bool empty() const { return start >= end; }
  [[nodiscard]] constexpr std::size_t size() const { return end - start; }
  [[nodiscard]] constexpr bool overlaps(Range other) const { return !clip(other).empty(); }
  [[nodiscard]] constexpr bool contains(Range other) const {
    return start <= other.start && other.end <= end;
  }
  [[nodiscard]] constexpr Range clip(Range other) const {
    return {std::max(start, other.start), std::min(end, other.end)};
  }
  [[nodiscard]] constexpr Range hull(Range other) const {
    return {std::min(start, other.start), std::max(end, other.end)};
  }
  // `unit` is a power of two.
  [[nodiscard]] constexpr Range widened_to(Address unit) const {
    return {start & -unit, (end + unit - 1) & -unit};
  }
  [[nodiscard]] void* pointer() const { return reinterpret_cast<void*>(start); }
  constexpr bool operator==(const Range&) const = default;
};

inline constexpr Range all_memory{0, top_of_memory};

// Some architectures ignore a pointer's top byte, and so do their memory calls.
constexpr Address untagged(Address address) {
#ifdef __aarch64__
  return address & (top_of_memory - 1);
#else
  return address;
#endif
}

}  // namespace memfeed

// Shared by the command and by the agent, which has no C++ runtime.
#pragma once

#include <array>
#include <cstdint>
#include <cstdio>

namespace memfeed::cli {

inline std::array<char, 32> format_bytes(uint64_t bytes) {
  constexpr std::array units{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; value >= 1024; ++unit) value /= 1024;
  std::array<char, 32> text{};
  std::snprintf(text.data(), text.size(), "%.*g %s", value < 999.5 ? 3 : 4, value, units[unit]);
  return text;
}

}  // namespace memfeed::cli

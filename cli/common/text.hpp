// Text for people: messages, quantities, and other people's strings made safe to show.
#pragma once

#include <fmt/format.h>
#include <rapidjson/encodings.h>
#include <rapidjson/memorystream.h>

#include <algorithm>
#include <system_error>

#include "cli/common/units.hpp"

namespace memfeed::cli {

// Valid UTF-8: other bytes become \xNN, and so do control characters unless they are kept.
inline std::string printable(std::string_view text, bool keep_controls = false) {
  const auto is_plain = [](unsigned char byte) { return byte >= ' ' && byte < 0x7f; };
  if (std::ranges::all_of(text, is_plain)) return std::string{text};
  std::string out;
  while (!text.empty()) {
    rapidjson::MemoryStream bytes{text.data(), text.size()};
    unsigned code = 0;
    const bool shown = rapidjson::UTF8<>::Decode(bytes, &code) &&
                       (keep_controls || is_plain(text[0]) || code >= 0xa0);
    out += shown ? text.substr(0, bytes.Tell()) : fmt::format("\\x{:02x}", text[0] & 0xff);
    text.remove_prefix(shown ? bytes.Tell() : 1);
  }
  return out;
}

// One line on stderr, in one write, so that ranks do not interleave.
template <class... Values>
void say(fmt::format_string<Values...> text, Values&&... values) {
  const auto line = printable(fmt::format(text, std::forward<Values>(values)...));
  std::fputs(("memfeed: " + line + "\n").c_str(), stderr);
}

// Throws "WHAT: " and errno's text.
[[noreturn]] inline void throw_errno(const std::string& what) {
  throw std::system_error{errno, std::generic_category(), what};
}

inline std::string file_name(const std::string& path) { return path.substr(path.rfind('/') + 1); }

inline std::string bytes_text(uint64_t bytes) { return format_bytes(bytes).data(); }

inline std::string count_text(uint64_t count) { return fmt::to_string(fmt::group_digits(count)); }

inline std::string seconds_text(double seconds) {
  if (seconds == 0) return "0 s";
  if (seconds < 0.9995e-3) return fmt::format("{:.3g} µs", seconds * 1e6);
  if (seconds < 0.9995) return fmt::format("{:.3g} ms", seconds * 1e3);
  return seconds < 100 ? fmt::format("{:.3g} s", seconds) : fmt::format("{:.0f} s", seconds);
}

}  // namespace memfeed::cli

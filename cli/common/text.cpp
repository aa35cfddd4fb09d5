#include "cli/common/text.hpp"

#include <fmt/core.h>
#include <rapidjson/encodings.h>
#include <rapidjson/memorystream.h>

#include <cerrno>
#include <system_error>

#include "cli/common/units.hpp"

namespace memfeed::cli {

void say(std::string_view message) {
  std::fputs(fmt::format("memfeed: {}\n", printable(message)).c_str(), stderr);
}

void throw_errno(const std::string& what) {
  throw std::system_error{errno, std::generic_category(), what};
}

std::string printable(std::string_view text, bool keep_controls) {
  std::string out;
  while (!text.empty()) {
    rapidjson::MemoryStream bytes{text.data(), text.size()};
    unsigned code = 0;
    const bool shown = rapidjson::UTF8<>::Decode(bytes, &code) &&
                       (keep_controls || (code >= ' ' && code < 0x7f) || code >= 0xa0);
    if (shown) {
      out += text.substr(0, bytes.Tell());
    } else {
      out += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    }
    text.remove_prefix(shown ? bytes.Tell() : 1);
  }
  return out;
}

std::string bytes_text(uint64_t bytes) { return format_bytes(bytes).data(); }

std::string seconds_text(double seconds) {
  if (seconds == 0) return "0 s";
  if (seconds < 0.9995e-3) return fmt::format("{:.3g} µs", seconds * 1e6);
  if (seconds < 0.9995) return fmt::format("{:.3g} ms", seconds * 1e3);
  return seconds < 100 ? fmt::format("{:.3g} s", seconds) : fmt::format("{:.0f} s", seconds);
}

std::string count_text(uint64_t count) {
  std::string digits = std::to_string(count);
  for (size_t at = digits.size(); at > 3; at -= 3) digits.insert(at - 3, ",");
  return digits;
}

}  // namespace memfeed::cli

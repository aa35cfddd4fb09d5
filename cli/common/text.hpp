// Text for people: messages, quantities, and other people's strings made safe to show.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace memfeed::cli {

// One line on stderr, in one write, so that ranks do not interleave.
void say(std::string_view message);

// Throws "WHAT: " and errno's text.
[[noreturn]] void throw_errno(const std::string& what);

// Valid UTF-8: other bytes become \xNN, and so do control characters unless they are kept.
std::string printable(std::string_view text, bool keep_controls = false);

std::string bytes_text(uint64_t bytes);
std::string seconds_text(double seconds);
std::string count_text(uint64_t count);  // 1,234,567

}  // namespace memfeed::cli

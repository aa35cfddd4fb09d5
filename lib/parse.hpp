// Text to values: settings as people type them, and what launchers and the kernel write.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace memfeed::parse {

using Number = std::optional<std::uint64_t>;

inline constexpr std::uint64_t unlimited = UINT64_MAX;

// Without blanks or quotes at its ends.
std::string_view trimmed(std::string_view text);

// Removes and returns the text up to the first of `separators`, which it also removes.
std::string_view take_field(std::string_view& text, std::string_view separators);

// Removes and returns the leading digits.
Number take_number(std::string_view& text, int base = 10);

Number on_or_off(std::string_view text);
Number bytes(std::string_view text);  // "2G", "1.5 GiB", "unlimited"; never 0
Number count(std::string_view text);  // "4096", "10k", "1,000,000", "unlimited"; never 0
Number sources(std::string_view text);

// A plain count, or the largest in a Slurm list such as "4(x2),3".
Number ranks(std::string_view text);

}  // namespace memfeed::parse

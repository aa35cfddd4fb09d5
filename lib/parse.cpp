#include "lib/parse.hpp"

#include <memfeed/base.h>

#include <algorithm>
#include <charconv>
#include <initializer_list>

namespace memfeed::parse {
namespace {

constexpr char lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c + 32) : c; }

bool is_one_of(std::string_view text, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(
      words, [&](std::string_view word) { return std::ranges::equal(text, word, {}, lower); });
}

bool take(std::string_view& text, std::string_view any_of) {
  if (text.empty() || any_of.find(lower(text.front())) == std::string_view::npos) return false;
  text.remove_prefix(1);
  return true;
}

// A number with an optional fraction and a prefix from k to t; leaves the unit in `text`.
Number take_quantity(std::string_view& text, std::uint64_t kilo) {
  const Number whole = take_number(text);
  if (!whole) return {};
  __uint128_t value = *whole;
  while (take(text, ",_")) {
    const std::size_t before = text.size();
    const Number group = take_number(text);
    if (!group || before - text.size() != 3 || value > unlimited) return {};
    value = value * 1000 + *group;
  }
  std::uint64_t divisor = 1;
  if (take(text, ".")) {
    for (; !text.empty() && text[0] >= '0' && text[0] <= '9'; text.remove_prefix(1)) {
      if (divisor == 1000) continue;
      value = value * 10 + static_cast<unsigned>(text[0] - '0');
      divisor *= 10;
    }
  }
  text = trimmed(text);
  const std::size_t power = text.empty() ? 0 : std::string_view("kmgt").find(lower(text[0])) + 1;
  if (power != 0) text.remove_prefix(1);
  for (std::size_t step = 0; step < power; ++step) value *= kilo;
  if (power == 0 && value % divisor != 0) return {};
  value /= divisor;
  if (value == 0 || value > unlimited) return {};
  return static_cast<std::uint64_t>(value);
}

Number limit(std::string_view text, std::uint64_t kilo,
             std::initializer_list<std::string_view> units) {
  text = trimmed(text);
  if (is_one_of(text, {"unlimited", "inf", "infinity", "max"})) return unlimited;
  const Number value = take_quantity(text, kilo);
  return is_one_of(text, units) ? value : Number{};
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view padding = " \t\r\n\"'";
  while (take(text, padding)) {
  }
  return {text.data(), text.find_last_not_of(padding) + 1};
}

std::string_view take_field(std::string_view& text, std::string_view separators) {
  const std::string_view field{text.data(), std::min(text.find_first_of(separators), text.size())};
  text.remove_prefix(std::min(field.size() + 1, text.size()));
  return field;
}

Number take_number(std::string_view& text, int base) {
  std::uint64_t value = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
  if (error != std::errc{}) return {};
  text.remove_prefix(static_cast<std::size_t>(rest - text.data()));
  return value;
}

Number on_or_off(std::string_view text) {
  text = trimmed(text);
  if (is_one_of(text, {"1", "on", "yes", "y", "true", "enable", "enabled"})) return 1;
  if (is_one_of(text, {"0", "off", "no", "n", "false", "disable", "disabled"})) return 0;
  return {};
}

Number bytes(std::string_view text) { return limit(text, 1024, {"", "b", "i", "ib", "bytes"}); }

Number count(std::string_view text) { return limit(text, 1000, {""}); }

Number sources(std::string_view text) {
  std::uint64_t set = 0;
  while (!text.empty()) {
    const std::string_view name = trimmed(take_field(text, ",; +:"));
    if (is_one_of(name, {"symbols", "all"})) set |= MEMFEED_SOURCE_SYMBOLS;
    if (is_one_of(name, {"sites", "all"})) set |= MEMFEED_SOURCE_SITES;
    if (is_one_of(name, {"userfaultfd", "uffd", "all"})) set |= MEMFEED_SOURCE_USERFAULTFD;
    if (!is_one_of(name, {"symbols", "sites", "userfaultfd", "uffd", "all", "none", "off", ""}))
      return {};
  }
  return set;
}

Number ranks(std::string_view text) {
  std::uint64_t most = 0;
  for (text = trimmed(text); !text.empty();) {
    std::string_view group = take_field(text, ",");
    const Number here = take_number(group);
    if (!here || !(group.empty() || group.starts_with("(x"))) return {};
    most = std::max(most, *here);
  }
  return most != 0 ? most : Number{};
}

}  // namespace memfeed::parse

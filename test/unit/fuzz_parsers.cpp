// For libFuzzer: no text may crash a parser, or make it accept a value that it promises not to.
#include <cstdlib>

#include "lib/mappings.hpp"
#include "lib/parse.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace memfeed;
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  const std::optional<Mapping> mapping = parse_maps_line(text);
  if (parse::bytes(text) == 0U || parse::count(text) == 0U || parse::ranks(text) == 0U ||
      parse::on_or_off(text) > 1U || parse::sources(text) > 7U ||
      parse::count(text).value_or(0) > parse::bytes(text).value_or(parse::unlimited) ||
      (mapping && mapping->range.empty()))
    std::abort();
  return 0;
}

// Asks the kernel what is mapped at an address. Callers hold the coverage lock.
#pragma once

#include <optional>
#include <string_view>

#include "lib/range.hpp"

namespace memfeed {

struct Mapping {
  Range range;
  bool anonymous = false;  // and private: only this process's own calls can replace its pages
  bool readable = false;
  bool reserved = false;    // anonymous, with no rights
  bool heap = false;        // below the program break
  Address reserved_to = 0;  // see end_with_reservation

  [[nodiscard]] bool is_watchable() const { return anonymous && readable; }
};

// False if the kernel will not tell.
bool open_mappings();

// Nothing if the address is in a hole, or the kernel does not tell.
std::optional<Mapping> mapping_at(Address address);

// The end of the reserved mapping that directly follows; else this one's end.
Address end_with_reservation(const Mapping& mapping);

// glibc's malloc gives threads heaps that each grow within an aligned reservation of this size.
inline constexpr Address arena_size = Address{64} << 20;
bool is_end_of_arena(Address end);

// Whether mapping_at has to read through /proc/self/maps.
bool mappings_are_slow();

// How many more the process may have. Slow.
std::int64_t mappings_to_spare();

void close_mappings();

std::optional<Mapping> parse_maps_line(std::string_view line);

}  // namespace memfeed

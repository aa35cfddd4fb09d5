// The seam between patching, which is written once, and each architecture's instructions.
#pragma once

#include <array>
#include <cstring>

#include "interpose/sites.hpp"

namespace memfeed::sites {

// What a patched site jumps to. Each stubs_*.S has the same layout, and other copies of memfeed in
// the process read `root`.
struct alignas(128) Stub {
  unsigned char code[88];
  const bool* hooked;  // by syscall number
  Address resume;      // after the syscall instruction
  Root* root;
  void (*entry)();
  std::uint64_t signature;
};
static_assert(sizeof(Stub) == 128);

inline constexpr auto is_hooked = [] {
  std::array<bool, 512> table{};
  for (const HookedSyscall& hooked : hooked_syscalls) table[hooked.number] = true;
  return table;
}();

struct Sites {
  std::array<Address, 512> addresses;
  std::size_t count = 0;

  void add(Address site) {
    if (count < addresses.size()) addresses[count++] = site;
  }
};

// Each architecture defines these four.

// How far a site's jump goes.
extern const Address reach;
// Adds the sites in `code`, and calls join_if_stub for those that already jump somewhere.
void find_sites(Range code, Sites& sites);
// Makes a copy of the template serve this site, and sets its `resume`.
void link_stub(Stub& stub, Address site);
// Makes the site jump to the stub, while other threads may run it. Returns why not, or null.
const char* redirect(Address site, Address stub, const dl_phdr_info& object);

// And they may use these.

void join_if_stub(Address target);
bool protect(Range bytes, int protection);
inline constexpr const char* code_is_read_only = "the system refuses writable code";

template <class T>
T load(Address address) {
  T value;
  std::memcpy(&value, reinterpret_cast<const void*>(address), sizeof value);
  return value;
}

}  // namespace memfeed::sites

// The ways in which the pages behind an address can be replaced.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "test/support/subjects.hpp"

namespace memfeed::test {

// Memory that is about to be changed.
struct Scene {
  char* address;
  std::size_t length;
  // Leaves at least the range's last page with new, writable memory behind it.
  std::function<void()> change;
};

struct Way {
  enum Traits : unsigned {
    hooked = 1,    // it goes through libc or ld.so
    reported = 2,  // userfaultfd tells of it
    uncached = 4,  // the memory is of a kind that must not be cached at all
    recent = 8,    // it is skipped on most kernels
  };
  const char* name;
  unsigned traits;
  Scene (*set_up)();

  [[nodiscard]] bool is_claimed_by(const System& system) const;
  // Caches a buffer, changes it in this way, and requires that the next key is fresh.
  void try_on(Cache& cache) const;
};

// One of each kind: the 27 that caches are compared on.
std::vector<Way> main_ways();
// Their odd corners.
std::vector<Way> further_ways();

}  // namespace memfeed::test

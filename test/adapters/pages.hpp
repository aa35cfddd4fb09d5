#pragma once

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <fstream>
#include <string>

#include "test/support/catch.hpp"

namespace memfeed::test {

// A mapping whose pages can be replaced in ways that the MPI libraries' own hooks miss.
struct Pages {
  static constexpr int protection = PROT_READ | PROT_WRITE, flags = MAP_PRIVATE | MAP_ANONYMOUS;

  explicit Pages(size_t length = 65536)
      : size{length}, data{static_cast<char*>(mmap(nullptr, size, protection, flags, -1, 0))} {
    REQUIRE(data != MAP_FAILED);
  }
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages() { munmap(data, size); }

  void fill(char value) const { std::fill_n(data, size, value); }
  [[nodiscard]] bool holds(char value) const {
    return std::all_of(data, data + size, [=](char byte) { return byte == value; });
  }

  void remap() const {
    REQUIRE(syscall(SYS_munmap, data, size) == 0);
    REQUIRE(syscall(SYS_mmap, data, size, protection, flags, -1, 0) ==
            reinterpret_cast<long>(data));
  }
  void discard() const {
    constexpr int dontneed_locked = 24;
    REQUIRE(madvise(data, size, dontneed_locked) == 0);
  }

  size_t size;
  char* data;
};

inline long pinned_kib() {
  std::ifstream status{"/proc/self/status"};
  std::string word;
  while (status >> word && word != "VmPin:") continue;
  long kib = -1;
  status >> kib;
  return kib;
}

inline bool pinned_kib_becomes(long kib) {
  for (int wait = 0; wait < 3000 && pinned_kib() != kib; ++wait) usleep(10'000);
  return pinned_kib() == kib;
}

}  // namespace memfeed::test

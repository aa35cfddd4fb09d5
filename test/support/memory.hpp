// Memory calls for tests, including those that no hook can see and those newer than libc's headers.
#pragma once

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "test/support/cases.hpp"

namespace memfeed::test {

inline const std::size_t page = sysconf(_SC_PAGESIZE);
constexpr std::size_t KiB = 1024, MiB = 1024 * KiB;
constexpr int read_write = PROT_READ | PROT_WRITE;
constexpr int anonymous = MAP_PRIVATE | MAP_ANONYMOUS;
constexpr int madv_populate_write = 23, madv_dontneed_locked = 24, madv_guard_install = 102,
              madv_guard_remove = 103;

// A syscall instruction of the program's own, as Go and rustix have. Returns a negative errno.
[[gnu::noinline]] inline long inline_syscall_words(long number, long a = 0, long b = 0, long c = 0,
                                                   long d = 0, long e = 0, long f = 0) {
#if defined(__x86_64__)
  register long r10 asm("r10") = d, r8 asm("r8") = e, r9 asm("r9") = f;
  asm volatile("syscall"
               : "+a"(number)
               : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
               : "rcx", "r11", "memory");
  return number;
#elif defined(__aarch64__)
  register long x8 asm("x8") = number, x0 asm("x0") = a, x1 asm("x1") = b, x2 asm("x2") = c,
                   x3 asm("x3") = d, x4 asm("x4") = e, x5 asm("x5") = f;
  asm volatile("svc 0"
               : "+r"(x0)
               : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
               : "memory");
  return x0;
#else
  skip("no inline syscalls for this architecture");
#endif
}

template <class... Arguments>
long inline_syscall(long number, Arguments... arguments) {
  return inline_syscall_words(number, (long)arguments...);
}

inline std::uintptr_t number(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address);
}

inline char* align_up(void* address, std::size_t alignment) {
  return static_cast<char*>(address) + (-number(address) & (alignment - 1));
}

inline char* map(std::size_t length, int protection = read_write, int flags = anonymous,
                 int file = -1, void* at = nullptr) {
  void* address = mmap(at, length, protection, flags, file, 0);
  REQUIRE(address != MAP_FAILED);
  return static_cast<char*>(address);
}

// Has inaccessible neighbours, so it merges with nothing. It lies far from where the kernel puts
// mappings, so no other thread's mmap fills a hole in it.
inline char* map_apart(std::size_t length) {
  static std::atomic<std::uintptr_t> next = 64 * KiB * MiB;
  void* hint = reinterpret_cast<void*>(next.fetch_add(length + 2 * page));
  char* address = map(length + 2 * page, PROT_NONE, anonymous | MAP_NORESERVE, -1, hint) + page;
  REQUIRE(mprotect(address, length, read_write) == 0);
  return address;
}

// Fills a hole without a hook, which could make up for a missed unmap.
inline void refill(char* address, std::size_t length) {
  REQUIRE_THAT(
      inline_syscall(SYS_mmap, address, length, read_write, anonymous | MAP_FIXED_NOREPLACE, -1, 0),
      ==, number(address));
}

inline void discard(char* address, std::size_t length) {
  REQUIRE(madvise(address, length, MADV_DONTNEED) == 0);
}

inline void discard_unhooked(char* address, std::size_t length) {
  REQUIRE_THAT(inline_syscall(SYS_madvise, address, length, MADV_DONTNEED), ==, 0);
}

inline void replace(char* address, std::size_t length) {
  REQUIRE(munmap(address, length) == 0);
  refill(address, length);
}

inline void replace_unhooked(char* address, std::size_t length) {
  REQUIRE_THAT(inline_syscall(SYS_munmap, address, length), ==, 0);
  refill(address, length);
}

inline int memory_file(std::size_t length) {
  const int file = memfd_create("memory", 0);
  REQUIRE(file >= 0 && ftruncate(file, length) == 0);
  return file;
}

}  // namespace memfeed::test

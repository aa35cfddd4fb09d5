// The kernel, called directly: no hook sees these calls, errno stays as it is, and none is a
// cancellation point. They return a negative errno on failure.
#pragma once

#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <csignal>
#include <string_view>

#include "lib/range.hpp"

namespace memfeed::os {

inline long call_kernel(long number, long a, long b, long c, long d, long e, long f) {
#if defined(__x86_64__)
  register long r10 asm("r10") = d, r8 asm("r8") = e, r9 asm("r9") = f;
  // The no-op keeps this from looking like a site when memfeed is linked beside libc.
  asm volatile("nop; syscall"
               : "+a"(number)
               : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
               : "rcx", "r11", "memory");
  return number;
#elif defined(__aarch64__)
  register long x8 asm("x8") = number, x0 asm("x0") = a, x1 asm("x1") = b, x2 asm("x2") = c;
  register long x3 asm("x3") = d, x4 asm("x4") = e, x5 asm("x5") = f;
  asm volatile("nop; svc 0"
               : "+r"(x0)
               : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
               : "memory");
  return x0;
#else
#ifdef __s390x__
  const long in_memory[] = {a, b, c, d, e, f};
  if (number == SYS_mmap) a = reinterpret_cast<long>(in_memory);
#endif
  const int saved = errno;
  const long result = ::syscall(number, a, b, c, d, e, f);
  const int error = errno;
  errno = saved;
  return result == -1 ? -error : result;
#endif
}

template <class... Arguments>
long call(long number, Arguments... arguments) {
  const long all[6] = {(long)arguments...};  // NOLINT(*-casting, *-cstyle-cast): any word
  return call_kernel(number, all[0], all[1], all[2], all[3], all[4], all[5]);
}

constexpr bool failed(long result) { return result < 0 && result > -4096; }

Address ask_page_size();
extern std::atomic<Address> known_page_size;

// Hooks may run before any constructor, so the first use asks. Relaxed: every store is the same.
inline Address page_size() {
  const Address size = known_page_size.load(std::memory_order_relaxed);
  return size != 0 ? size : ask_page_size();
}

inline Range pages_of(Range bytes) { return bytes.widened_to(page_size()); }

// Zeroed, and not backed until it is touched. Null on failure.
void* map(std::size_t size, int rights = PROT_READ | PROT_WRITE);
void unmap(void* memory, std::size_t size);
bool has_hole(Range pages);

// ThreadSanitizer refuses std::atomic_thread_fence, though nothing here relies on it for data.
inline void full_fence() { __sync_synchronize(); }

using Futex = std::atomic<std::uint32_t>;
// Returns on a wake, on a signal, after `nanoseconds` unless 0, or if `word` is not `expected`.
void wait(Futex& word, std::uint32_t expected, long nanoseconds = 0);
void wake(Futex& word, int threads = INT_MAX);

// May end early.
inline void nap(long nanoseconds) {
  Futex never_woken{0};
  wait(never_woken, 0, nanoseconds);
}

std::uint64_t now_in_nanoseconds();
bool kernel_is_at_least(unsigned major, unsigned minor);

// The start of a file; empty if it cannot be read.
std::string_view read_file(const char* path, char* buffer, std::size_t size);

// A descriptor that the application may close, and whose number it may then reuse.
// All zeroes is the closed state.
class Descriptor {
 public:
  // Takes a syscall's result, and returns it if it is an error.
  int adopt(long result);
  // Relaxed: the number guards no memory.
  [[nodiscard]] int number() const { return number_plus_one_.load(std::memory_order_relaxed) - 1; }
  [[nodiscard]] bool is_still_ours() const;
  void close();
  void forget() { number_plus_one_.store(0, std::memory_order_relaxed); }

 private:
  std::atomic<int> number_plus_one_{0};
  std::uint64_t device_ = 0, inode_ = 0;
  long mark_ = 0;
};

// Blocks all of this thread's signals while it lives.
class SignalsBlocked {
 public:
  SignalsBlocked() { call(SYS_rt_sigprocmask, SIG_SETMASK, &all, &before_, sizeof all); }
  ~SignalsBlocked() { call(SYS_rt_sigprocmask, SIG_SETMASK, &before_, nullptr, sizeof all); }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;

 private:
  static constexpr std::uint64_t all = ~std::uint64_t{0};
  std::uint64_t before_ = 0;
};

// Runs with every signal blocked, so that the application's handlers never land on it.
int start_thread(pthread_t& thread, const char* name, void* (*run)(void*), void* argument,
                 std::size_t stack_size = 0);
void join_thread(pthread_t thread);

}  // namespace memfeed::os

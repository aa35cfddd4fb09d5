// What the tests of both registrars and of the C++ layer set up.
#pragma once

#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <memfeed/memfeed.hpp>
#include <string_view>

#include "test/support/catch.hpp"

namespace fixtures {

constexpr size_t mebibyte = size_t{1} << 20;
inline const size_t page = static_cast<size_t>(getpagesize());

class Pages {
 public:
  explicit Pages(size_t length = page, int protection = PROT_READ | PROT_WRITE)
      : length_(length), start_(map(nullptr, protection, 0)) {
    madvise(start_, length_, MADV_NOHUGEPAGE);
  }
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages() { munmap(start_, length_); }

  [[nodiscard]] char* at(size_t offset = 0) const { return start_ + offset; }
  void replace() const { map(start_, PROT_READ | PROT_WRITE, MAP_FIXED); }

 private:
  char* map(void* address, int protection, int flags) const {
    void* mapped = mmap(address, length_, protection,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | flags, -1, 0);
    REQUIRE(mapped != MAP_FAILED);
    return static_cast<char*>(mapped);
  }

  size_t length_;
  char* start_;
};

// Makes the kernel enforce a memlock limit on this thread, even for root.
class MemlockLimit {
 public:
  explicit MemlockLimit(size_t bytes) {
    REQUIRE(getrlimit(RLIMIT_MEMLOCK, &old_limit_) == 0);
    const rlimit lowered{bytes, old_limit_.rlim_max};
    REQUIRE(setrlimit(RLIMIT_MEMLOCK, &lowered) == 0);
    REQUIRE(syscall(SYS_capget, &header_, old_capabilities_) == 0);
    __user_cap_data_struct reduced[] = {old_capabilities_[0], old_capabilities_[1]};
    reduced[0].effective &= ~(1U << CAP_IPC_LOCK);
    REQUIRE(syscall(SYS_capset, &header_, reduced) == 0);
  }
  MemlockLimit(const MemlockLimit&) = delete;
  MemlockLimit& operator=(const MemlockLimit&) = delete;
  ~MemlockLimit() {
    syscall(SYS_capset, &header_, old_capabilities_);
    setrlimit(RLIMIT_MEMLOCK, &old_limit_);
  }

 private:
  rlimit old_limit_{};
  __user_cap_header_struct header_{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct old_capabilities_[2]{};
};

inline void check_failure(int result, int expected, std::string_view words) {
  const std::string_view message = memfeed_last_error();
  CAPTURE(message, words);
  CHECK(result == -expected);
  CHECK(message.find(words) != std::string_view::npos);
}

// The result of an acquire, as the C ABI gives it.
inline int try_acquire(memfeed::Cache& cache, const void* address, size_t length,
                       unsigned access = 0) {
  std::error_code error;
  const memfeed::Region region = cache.acquire(address, length, access, error);
  return -error.value();
}

// So high that only the device sets a limit.
inline memfeed::CacheOptions roomy_options() {
  memfeed::CacheOptions options;
  options.max_bytes = 4096 * mebibyte;
  return options;
}

// For a cache with roomy options, made under a memlock limit of 4 MiB.
inline void check_eviction_at_memlock(memfeed::Cache& cache) {
  constexpr size_t size = 3 * mebibyte / 2, stride = 2 * mebibyte, count = 5;
  const Pages pages(count * stride);
  for (size_t index = 0; index < count; ++index) {
    REQUIRE(try_acquire(cache, pages.at(index * stride), size) == 0);
  }
  CHECK(cache.stats().deregistrations >= count - 2);

  const memfeed::Region held[] = {cache.acquire(pages.at(), size),
                                  cache.acquire(pages.at(stride), size)};
  check_failure(try_acquire(cache, pages.at(2 * stride), size), ENOMEM, "ulimit -l");
}

}  // namespace fixtures

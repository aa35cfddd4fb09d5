// The oracle: a registrar that knows what is registered, and whether a key still has the pages
// that the program sees. It does not link memfeed.
#pragma once

#include <memfeed/cache.h>

#include <atomic>
#include <deque>
#include <functional>
#include <mutex>
#include <vector>

#include "test/support/pins.hpp"

namespace memfeed::test {

constexpr unsigned remote_read = MEMFEED_ACCESS_REMOTE_READ;
constexpr unsigned remote_write = MEMFEED_ACCESS_REMOTE_WRITE | MEMFEED_ACCESS_LOCAL_WRITE;

class Device {
 public:
  // `counting` pins nothing, for more memory than a user may lock, and cannot judge pages.
  enum Kind { pinning, counting };

  struct Registration {
    char* address = nullptr;
    std::size_t length = 0;
    unsigned access = 0;
    std::uintptr_t key = 0;  // never used twice; 0 while the slot is free
  };

  explicit Device(Kind kind = pinning);
  memfeed_registrar registrar();
  int register_range(void* address, std::size_t length, unsigned access, void** key);
  void deregister(void* key);

  // All of these fail the case if the key has been deregistered.
  Registration find(void* key);
  std::uint64_t load(void* key, const char* address);
  bool store(void* key, char* address, std::uint64_t value);
  // Writes stamps into the range, and sees whether they pass through the key in both directions.
  bool is_fresh(void* key, char* address, std::size_t length);

  // A case's own behaviour inside the registrar. A negative errno refuses the range.
  std::function<int(char* address, std::size_t length, unsigned access)> before_register;
  std::function<void()> after_register, before_deregister;

  // Calls in progress count as registered.
  std::atomic<std::size_t> bytes = 0, regions = 0, peak_bytes = 0, peak_regions = 0;
  std::atomic<std::size_t> registrations = 0, bytes_ever = 0;

 private:
  void* take_slot(const Registration& registration);
  void free_slot(void* key);

  std::unique_ptr<Pins> pins_;
  std::mutex mutex_;
  std::deque<Registration> slots_;
  std::vector<unsigned> free_slots_;
  std::uintptr_t keys_made_ = 0;
};

}  // namespace memfeed::test

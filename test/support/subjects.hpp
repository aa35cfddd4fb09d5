// A cache and a feed under test, through the C ABI. Any unexpected result fails the case.
#pragma once

#include <memfeed/cache.h>
#include <memfeed/feed.h>

#include "test/support/device.hpp"
#include "test/support/memory.hpp"
#include "test/support/systems.hpp"

#define REQUIRE_RESULT(call, expected)                                                   \
  do {                                                                                   \
    if (const int result_value = (call); result_value != (expected)) {                   \
      FAIL(#call " gave " + std::to_string(result_value) + ": " + memfeed_last_error()); \
    }                                                                                    \
  } while (false)
#define REQUIRE_OK(call) REQUIRE_RESULT(call, 0)

namespace memfeed::test {

memfeed_status status();
bool last_error_has(const char* text);

struct Limits {
  std::size_t bytes = 0, regions = 0;
  std::uint64_t flags = 0;
};

class Cache {
 public:
  explicit Cache(Device::Kind kind = Device::pinning, Limits limits = {});
  ~Cache();  // requires that nothing stays pinned
  operator memfeed_cache*() const { return cache_; }

  memfeed_region* acquire(const char* address, std::size_t length, unsigned access = remote_write);
  void release(memfeed_region* region) { memfeed_cache_release(cache_, region); }
  // Acquires and releases.
  void* key_for(const char* address, std::size_t length, unsigned access = remote_write);
  // Acquires, requires that the key has the pages that are there now, and releases.
  void* transfer(char* address, std::size_t length, unsigned access = remote_write,
                 const char* file = __builtin_FILE(), int line = __builtin_LINE());
  // Transfers, and requires that repeats hit unless the level is off.
  void* warm(char* address, std::size_t length, unsigned access = remote_write,
             const char* file = __builtin_FILE(), int line = __builtin_LINE());
  // New, ordinary memory hits, and is fresh after each kind of change that the system covers.
  void require_working();
  [[nodiscard]] memfeed_cache_stats stats() const;

  Device device;

 private:
  memfeed_cache* cache_ = nullptr;
};

using Events = std::vector<memfeed_event>;

// Whether each page of the range is in some event.
bool cover(const Events& events, const char* address, std::size_t length);

class Feed {
 public:
  explicit Feed(const memfeed_options* options = nullptr);
  Feed(const Feed&) = delete;
  ~Feed() { memfeed_close(feed_); }
  operator memfeed_feed*() const { return feed_; }
  Events drain();

 private:
  memfeed_feed* feed_ = nullptr;
};

// That memfeed has reached the level and the layers of this case's system.
void require_level_of_system();

}  // namespace memfeed::test

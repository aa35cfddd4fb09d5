// Bad input gets an error and a message, and the cache goes on working.
#include "test/support/subjects.hpp"

namespace memfeed::test {
namespace {

#define REQUIRE_REFUSED(call, error) \
  memfeed_set_error(0, "");          \
  REQUIRE_RESULT(call, error);       \
  REQUIRE(*memfeed_last_error() != '\0')

struct BadRange {
  const char* address;
  std::size_t length;
  int error;
};

// EINVAL and EFAULT both fit some of these, so only holes name their error.
std::vector<BadRange> bad_ranges() {
  char* holed = map_apart(3 * page);
  REQUIRE(munmap(holed + page, page) == 0);
  const auto at = [](std::uintptr_t address) { return reinterpret_cast<const char*>(address); };
  return {{holed, 0, -EINVAL},
          {holed, SIZE_MAX, -EINVAL},
          {holed + 8, SIZE_MAX - 7, -EINVAL},
          {holed, 3 * page, -EFAULT},
          {holed + page, 1, -EFAULT},
          {holed + page - 1, 2, -EFAULT},
          {nullptr, page, 0},
          {holed, SIZE_MAX / 2, 0},
          {at(-16 * page), page, 0},
          {at(-1), 1, 0},
          {at(1UL << 62), page, 0},
          {at(0xffffffffff600000), page, 0},
          {at(number(holed) | 1UL << 48), page, 0},
          {at(number(holed) | 1UL << 57), page, 0}};
}

void require_refuses_bad_ranges(
    const std::function<int(const char*, std::size_t)>& call,
    const std::function<void(char*)>& prepare = [](char*) {}) {
  const std::vector<BadRange> ranges = bad_ranges();
  prepare(const_cast<char*>(ranges[0].address));
  for (const BadRange& range : ranges) {
    memfeed_set_error(0, "");
    const int result = call(range.address, range.length);
    const bool right =
        range.error != 0 ? result == range.error : result == -EINVAL || result == -EFAULT;
    if (!right || *memfeed_last_error() == '\0') {
      FAIL("range " + std::to_string(&range - ranges.data()) + " gave " + std::to_string(result) +
           ": " + memfeed_last_error());
    }
  }
}

const CaseOn ranges(each_and_off(), "input/bad ranges", [] {
  Cache cache;
  memfeed_region* region = nullptr;
  for (auto* acquire : {memfeed_cache_acquire, memfeed_cache_acquire_once}) {
    require_refuses_bad_ranges(
        [&](const char* address, std::size_t length) {
          return acquire(cache, address, length, remote_write, &region);
        },
        [&](char* valid_page) { cache.warm(valid_page, page); });
  }
  require_refuses_bad_ranges([&](const char* address, std::size_t length) {
    return memfeed_cache_keep(cache, address, length, remote_write);
  });
  REQUIRE_THAT(cache.stats().bytes, ==, cache.device.bytes);
  cache.require_working();
});

const CaseOn cache_arguments(each_and_off(), "input/bad arguments to a cache", [] {
  Cache cache;
  char* buffer = map_apart(page);
  cache.warm(buffer, page, 0);
  memfeed_region* region = nullptr;
  REQUIRE_REFUSED(memfeed_cache_acquire(nullptr, buffer, page, 0, &region), -EINVAL);
  REQUIRE_REFUSED(memfeed_cache_acquire(cache, buffer, page, 0, nullptr), -EINVAL);
  for (const unsigned access : {16U, 1U << 31, ~0U}) {
    REQUIRE_REFUSED(memfeed_cache_acquire(cache, buffer, page, access, &region), -EINVAL);
    REQUIRE_REFUSED(memfeed_cache_acquire_once(cache, buffer, page, access, &region), -EINVAL);
    REQUIRE_REFUSED(memfeed_cache_keep(cache, buffer, page, access), -EINVAL);
  }
  REQUIRE_REFUSED(memfeed_cache_keep(nullptr, buffer, page, 0), -EINVAL);
  REQUIRE_REFUSED(memfeed_cache_drop(nullptr, buffer, page), -EINVAL);
  REQUIRE_REFUSED(memfeed_cache_drop(cache, buffer, SIZE_MAX), -EINVAL);
  REQUIRE_REFUSED(memfeed_cache_flush(nullptr), -EINVAL);
  REQUIRE_REFUSED(memfeed_cache_progress(nullptr), -EINVAL);
  REQUIRE_REFUSED(memfeed_cache_get_stats(cache, nullptr), -EINVAL);
  REQUIRE_REFUSED(memfeed_get_status(nullptr), -EINVAL);
  memfeed_cache_stats unsized{};
  REQUIRE_REFUSED(memfeed_cache_get_stats(cache, &unsized), -EINVAL);
  memfeed_cache_release(cache, nullptr);
  REQUIRE_OK(memfeed_cache_destroy(nullptr));

  memfeed_registrar registrar = cache.device.registrar();
  memfeed_cache* made = nullptr;
  memfeed_cache_options options{};
  REQUIRE_REFUSED(memfeed_cache_create(&registrar, &options, &made), -EINVAL);
  options = MEMFEED_CACHE_OPTIONS_INIT;
  options.flags = 1U << 20;
  REQUIRE_REFUSED(memfeed_cache_create(&registrar, &options, &made), -EINVAL);
  REQUIRE_REFUSED(memfeed_cache_create(&registrar, nullptr, nullptr), -EINVAL);
  REQUIRE_REFUSED(memfeed_cache_create(nullptr, nullptr, &made), -EINVAL);
  registrar.deregister = nullptr;
  REQUIRE_REFUSED(memfeed_cache_create(&registrar, nullptr, &made), -EINVAL);
  cache.require_working();
});

const CaseOn feed_arguments(each_level(), "input/bad arguments to a feed", [] {
  Feed feed;
  char* buffer = map_apart(page);
  REQUIRE_OK(memfeed_watch(feed, buffer, page));
  require_refuses_bad_ranges([&](const char* address, std::size_t length) {
    return memfeed_watch(feed, address, length);
  });
  memfeed_event event;
  memfeed_feed* made = nullptr;
  memfeed_options options{};
  REQUIRE_REFUSED(memfeed_open(&options, &made), -EINVAL);
  options = MEMFEED_OPTIONS_INIT;
  options.flags = 1U << 20;
  REQUIRE_REFUSED(memfeed_open(&options, &made), -EINVAL);
  REQUIRE_REFUSED(memfeed_open(nullptr, nullptr), -EINVAL);
  REQUIRE_REFUSED(memfeed_watch(nullptr, buffer, page), -EINVAL);
  REQUIRE_REFUSED(memfeed_unwatch(nullptr, buffer, page), -EINVAL);
  REQUIRE_REFUSED(memfeed_unwatch(feed, buffer, SIZE_MAX), -EINVAL);
  REQUIRE_REFUSED(memfeed_read(nullptr, &event, 1), -EINVAL);
  REQUIRE_REFUSED(memfeed_read(feed, nullptr, 1), -EINVAL);
  REQUIRE_REFUSED(memfeed_fd(nullptr), -EINVAL);
  memfeed_close(nullptr);
  discard(buffer, page);
  REQUIRE(cover(feed.drain(), buffer, page));
});

const CaseOn failing(each_and_off(), "input/a registrar that fails", [] {
  Cache cache;
  char* buffer = map_apart(page);
  memfeed_region* region = nullptr;
  for (const int error : {-EIO, -EPERM, -ENOMEM}) {
    cache.device.before_register = [=](char*, std::size_t, unsigned) { return error; };
    REQUIRE_REFUSED(memfeed_cache_acquire(cache, buffer, page, 0, &region), error);
    REQUIRE_REFUSED(memfeed_cache_keep(cache, buffer, page, 0), error);
    REQUIRE_THAT(cache.stats().bytes + cache.stats().regions, ==, 0);
  }
  // A registrar that forgets the sign has still failed.
  cache.device.before_register = [](char*, std::size_t, unsigned) { return EIO; };
  REQUIRE_THAT(memfeed_cache_acquire(cache, buffer, page, 0, &region), <, 0);
  cache.device.before_register = nullptr;
  cache.warm(buffer, page);
});

const CaseOn settings(default_system(), "input/a setting that cannot be understood", [] {
  Device device;
  const memfeed_registrar registrar = device.registrar();
  const std::pair<const char*, const char*> bad[] = {
      {"MEMFEED_CACHE", "maybe"},    {"MEMFEED_MAX_BYTES", "lots"},
      {"MEMFEED_MAX_BYTES", "-1"},   {"MEMFEED_MAX_BYTES", "99999999999999999999G"},
      {"MEMFEED_MAX_REGIONS", "1x"}, {"MEMFEED_SOURCES", "sites,%s%n"},
      {"MEMFEED_STRICT", "2"}};
  for (const auto& [name, value] : bad) {
    setenv(name, value, 1);
    memfeed_cache* cache = nullptr;
    REQUIRE_RESULT(memfeed_cache_create(&registrar, nullptr, &cache), -EINVAL);
    REQUIRE(last_error_has(name) && last_error_has(value));
    unsetenv(name);
  }
  Cache().require_working();
});

}  // namespace
}  // namespace memfeed::test

#include <poll.h>

#include <atomic>
#include <future>
#include <ranges>
#include <utility>
#include <vector>

#include "test/registrars/fixtures.hpp"

namespace {

using namespace fixtures;

static_assert(std::ranges::input_range<memfeed::Events>);
static_assert(!std::copyable<memfeed::Region> &&
              std::is_nothrow_move_assignable_v<memfeed::Region>);
static_assert(!std::copy_constructible<memfeed::Cache> && std::movable<memfeed::Cache>);
static_assert(!std::copy_constructible<memfeed::Feed> && std::movable<memfeed::Feed>);
static_assert(sizeof(memfeed::Region) == 2 * sizeof(void*));

struct CountingRegistrar {
  int register_range(void* address, size_t /*length*/, unsigned /*access*/, void** key) noexcept {
    *key = address;
    ++registered;
    return 0;
  }
  void deregister(void* /*key*/) noexcept { --registered; }

  std::atomic<int> registered = 0;
};

uintptr_t number(const void* address) { return reinterpret_cast<uintptr_t>(address); }

TEST_CASE("a region holds its registration until its last owner ends") {
  CountingRegistrar registrar;
  memfeed::Cache cache(registrar);
  const Pages pages;
  memfeed::Region last;
  CHECK_FALSE(last);
  {
    memfeed::Region first = cache.acquire_once(pages.at(8), 8, MEMFEED_ACCESS_REMOTE_READ);
    last = std::move(first);
  }
  CHECK(registrar.registered == 1);
  CHECK(last.key() == pages.at());
  CHECK(last.address() == pages.at());
  CHECK(last.length() == page);
  CHECK((last.access() & MEMFEED_ACCESS_REMOTE_READ) != 0);

  last = cache.acquire_once(pages.at(), 1);
  CHECK(registrar.registered == 1);
  last.reset();
  CHECK(registrar.registered == 0);
}

TEST_CASE("a cache hits, keeps, drops and flushes, and its end deregisters the rest") {
  CountingRegistrar registrar;
  const Pages cached, kept;
  {
    memfeed::CacheOptions options;
    options.max_regions = 7;
    memfeed::Cache cache(registrar, options);
    CHECK(cache.acquire(cached.at(), 1));
    CHECK(cache.acquire(cached.at(), 1));
    CHECK(cache.stats().hits == 1);
    CHECK(cache.stats().max_regions == 7);
    cache.keep(kept.at(), 1);
    cache.flush();
    CHECK(registrar.registered == 1);
    cache.drop(kept.at(), 1);
    cache.progress();
    CHECK(registrar.registered == 0);
    cache.keep(kept.at(), 1);
  }
  CHECK(registrar.registered == 0);
}

TEST_CASE("a failure carries its errno and the library's message") {
  CountingRegistrar registrar;
  memfeed::Cache cache(registrar);
  const Pages pages;
  try {
    static_cast<void>(cache.acquire(pages.at(), 0));
    FAIL("nothing was thrown");
  } catch (const std::system_error& error) {
    CHECK(error.code() == std::errc::invalid_argument);
    CHECK(std::string_view(error.what()).starts_with(memfeed_last_error()));
  }
  std::error_code error;
  CHECK_FALSE(cache.acquire(pages.at(), 0, 0, error));
  CHECK(error == std::errc::invalid_argument);
  CHECK(cache.acquire(pages.at(), 1, 0, error));
  CHECK_FALSE(error);
}

TEST_CASE("a loop over events that stops early loses none") {
  memfeed::Feed feed;
  const Pages pages(6 * page);
  const std::vector expected{number(pages.at()), number(pages.at(2 * page)),
                             number(pages.at(4 * page))};
  for (const uintptr_t start : expected) feed.watch(reinterpret_cast<void*>(start), page);
  pollfd waiting{feed.fd(), POLLIN, 0};
  for (const uintptr_t start : expected) munmap(reinterpret_cast<void*>(start), page);
  REQUIRE(poll(&waiting, 1, 10'000) == 1);

  std::vector<uintptr_t> seen;
  for (size_t pass = 0; pass < 4 * expected.size(); ++pass) {
    size_t taken = 0;
    for (const memfeed::Event& event : feed.events()) {
      if (seen.empty() || seen.back() != event.start) seen.push_back(event.start);
      if (++taken == 1) break;
    }
  }
  CHECK(seen == expected);
  memfeed::Event room[4];
  CHECK(feed.read(room).empty());
}

TEST_CASE("a callable gets the events") {
  const Pages pages;
  std::promise<uintptr_t> first;
  auto callback = [&first, told = false](std::span<const memfeed::Event> events) mutable {
    if (!std::exchange(told, true)) first.set_value(events.front().start);
  };
  memfeed::Feed feed(callback);
  feed.watch(pages.at(), page);
  pages.replace();
  CHECK(first.get_future().get() == number(pages.at()));
}

}  // namespace

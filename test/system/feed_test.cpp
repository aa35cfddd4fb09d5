// The feed on its own.
#include <poll.h>
#include <sys/epoll.h>

#include <algorithm>
#include <latch>
#include <thread>
#include <tuple>

#include "test/support/subjects.hpp"

namespace memfeed::test {
namespace {

bool is_readable(int descriptor) {
  pollfd wanted{descriptor, POLLIN, 0};
  return poll(&wanted, 1, 0) == 1;
}

bool has(const Events& events, const char* address, unsigned cause, bool ends_watch) {
  return std::any_of(events.begin(), events.end(), [&](const memfeed_event& event) {
    return cover({event}, address, page) && event.cause == cause &&
           ((event.flags & MEMFEED_EVENT_ENDS_WATCH) != 0) == ends_watch;
  });
}

const CaseOn causes(main_systems(), "feed/events carry their cause", [] {
  Feed feed;
  char* memory = map_apart(5 * page);
  REQUIRE_OK(memfeed_watch(feed, memory, 5 * page));
  discard(memory, page);
  REQUIRE(has(feed.drain(), memory, MEMFEED_CAUSE_DISCARD, false));
  munmap(memory + page, page);
  REQUIRE(has(feed.drain(), memory + page, MEMFEED_CAUSE_UNMAP, true));
  map(page, read_write, anonymous | MAP_FIXED, -1, memory + 2 * page);
  REQUIRE(has(feed.drain(), memory + 2 * page, MEMFEED_CAUSE_MAP, true));
  mremap(memory + 3 * page, page, page, MREMAP_MAYMOVE | MREMAP_FIXED, map_apart(page));
  REQUIRE(has(feed.drain(), memory + 3 * page, MEMFEED_CAUSE_MOVE, true));
  if (!this_system().sees_unhooked()) return;
  discard_unhooked(memory + 4 * page, page);
  REQUIRE(has(feed.drain(), memory + 4 * page, MEMFEED_CAUSE_DISCARD, false));
  replace_unhooked(memory + 4 * page, page);
  REQUIRE(has(feed.drain(), memory + 4 * page, MEMFEED_CAUSE_UNMAP, true));
});

const CaseOn lifetime(main_systems(), "feed/a watch lasts until unwatch or unmap", [] {
  Feed feed, other;
  char* memory = map_apart(3 * page);
  const auto reports = [&](Feed& which, int index) {
    which.drain();
    discard(memory + index * page, page);
    return cover(which.drain(), memory + index * page, page);
  };
  REQUIRE(!reports(feed, 0));
  for (Feed* each : {&feed, &other}) REQUIRE_OK(memfeed_watch(*each, memory + 1, 2 * page));
  REQUIRE(reports(feed, 0) && reports(feed, 0) && reports(feed, 2));

  discard(memory, page);
  REQUIRE_OK(memfeed_unwatch(feed, memory, page));
  REQUIRE(cover(feed.drain(), memory, page));
  REQUIRE(!reports(feed, 0) && reports(feed, 1) && reports(other, 0));

  replace(memory + page, page);
  REQUIRE(!reports(feed, 1) && reports(feed, 2));

  // An unmap that has not been read yet does not end a newer watch.
  replace(memory + 2 * page, page);
  REQUIRE_OK(memfeed_watch(feed, memory + 2 * page, page));
  REQUIRE(reports(feed, 2));
});

const CaseOn failed_call(main_systems(), "feed/a call that fails ends no watch unannounced", [] {
  Feed feed;
  char* buffer = map_apart(2 * page);
  void (*const calls[])(char*) = {
      [](char* at) { munmap(at + 1, page); }, [](char* at) { mremap(at, page, 2 * page, 0); },
      [](char* at) { mremap(at, page, page, MREMAP_MAYMOVE); },
      [](char* at) {
        std::ignore = mmap(at, page, read_write, anonymous | MAP_FIXED_NOREPLACE, -1, 0);
      },
      [](char* at) { std::ignore = mmap(at, page, read_write, MAP_PRIVATE | MAP_FIXED, -1, 0); }};
  for (const auto call : calls) {
    REQUIRE_OK(memfeed_watch(feed, buffer, 2 * page));
    call(buffer);
    Events ended = feed.drain();
    std::erase_if(ended, [](auto& event) { return (event.flags & MEMFEED_EVENT_ENDS_WATCH) == 0; });
    discard(buffer, page);
    REQUIRE(cover(feed.drain(), buffer, page) || cover(ended, buffer, page));
  }
});

const CaseOn descriptor(main_systems(), "feed/its descriptor is readable while events wait", [] {
  Feed feed;
  char* memory = map_apart(3 * page);
  REQUIRE_OK(memfeed_watch(feed, memory, 3 * page));
  discard(memory, page);
  discard(memory + 2 * page, page);
  const int ready = memfeed_fd(feed);
  REQUIRE(ready >= 0 && memfeed_fd(feed) == ready);
  REQUIRE(eventually([&] { return is_readable(ready); }));
  memfeed_event event;
  REQUIRE_RESULT(memfeed_read(feed, &event, 1), 1);
  REQUIRE(is_readable(ready));
  REQUIRE(cover(feed.drain(), memory + 2 * page, page));
  REQUIRE(!is_readable(ready));

  // Edge-triggered, a lost wake-up would hang.
  const int waiter = epoll_create1(0);
  epoll_event interest{EPOLLIN | EPOLLET, {}};
  REQUIRE(epoll_ctl(waiter, EPOLL_CTL_ADD, ready, &interest) == 0);
  bool unhooked = false;
  race(1, [&](unsigned) {
    unhooked = !unhooked && this_system().sees_unhooked();
    const std::jthread changer(unhooked ? discard_unhooked : discard, memory, page);
    do {
      REQUIRE_THAT(epoll_wait(waiter, &interest, 1, 30'000), ==, 1);
    } while (!cover(feed.drain(), memory, page));
  });
});

const CaseOn everything(each_level(), "feed/an option watches everything", [] {
  memfeed_options options = MEMFEED_OPTIONS_INIT;
  options.flags = MEMFEED_WATCH_EVERYTHING;
  Feed all(&options), plain;
  for (char* buffer : {map_apart(page), map(page, read_write, MAP_SHARED, memory_file(page))}) {
    for (int round = 0; round < 2; ++round) {
      all.drain();
      replace(buffer, page);
      REQUIRE(cover(all.drain(), buffer, page));
    }
  }
  REQUIRE(plain.drain().empty());
});

struct Listener {
  std::function<void(const Events&)> react;
  memfeed_options options{sizeof options, 0,
                          [](void* self, const memfeed_event* events, std::size_t count) {
                            static_cast<Listener*>(self)->react({events, events + count});
                          },
                          this};
};

const CaseOn callback(main_systems(), "feed/a callback may allocate, unmap and watch", [] {
  char *buffer = map_apart(page), *second = map_apart(page);
  std::atomic<int> step = 0;
  Listener listener;
  Feed feed(&listener.options);
  listener.react = [&](const Events& events) {
    REQUIRE(gettid() != getpid());
    if (step == 0 && cover(events, buffer, page)) {
      REQUIRE_OK(memfeed_unwatch(feed, buffer, page));
      REQUIRE_OK(memfeed_watch(feed, second, page));
      this_system().sees_unhooked() ? replace_unhooked(second, page) : replace(second, page);
      step = 1;
    } else if (cover(events, second, page)) {
      step = 2;
    }
  };
  REQUIRE_OK(memfeed_watch(feed, buffer, page));
  discard(buffer, page);
  REQUIRE(eventually([&] { return step == 2; }));
});

const CaseOn slow_callback(each_level(), "feed/a stuck callback holds up only its own close", [] {
  char* buffer = map_apart(page);
  std::latch resume(1);
  std::atomic<int> calls_running = 0;
  Listener listener{[&](const Events&) {
    ++calls_running;
    resume.wait();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    --calls_running;
  }};
  {
    Feed feed(&listener.options);
    REQUIRE_OK(memfeed_watch(feed, buffer, page));
    discard(buffer, page);
    REQUIRE(eventually([&] { return calls_running == 1; }));
    Cache cache;
    cache.warm(buffer, page);
    discard_unhooked(buffer, page);
    discard(buffer, page);
    REQUIRE(eventually([&] { return cache.device.regions == 0; }));
    resume.count_down();
  }
  REQUIRE_THAT(calls_running, ==, 0);
});

const CaseOn overflow(main_systems(), "feed/more events than the ring holds", [] {
  constexpr std::size_t pages = 20'000;
  Feed feed;
  char* memory = map_apart(pages * page);
  REQUIRE_OK(memfeed_watch(feed, memory, pages * page));
  for (int round = 0; round < 2; ++round) {  // the watch outlasts the loss
    for (std::size_t index = 0; index < pages; ++index) discard(memory + index * page, page);
    REQUIRE(cover(feed.drain(), memory, pages * page));
  }
});

const CaseOn many(main_systems(), "feed/threads that watch, change and read miss nothing", [] {
  Feed feeds[4];
  race(4, [&](unsigned thread) {
    Feed& feed = feeds[thread];
    char* buffer = map(2 * page);
    REQUIRE_OK(memfeed_watch(feed, buffer, 2 * page));
    feed.drain();  // a late event for the address's last owner must not end the watch
    discard(buffer, page);
    REQUIRE(cover(feed.drain(), buffer, page));
    REQUIRE(munmap(buffer, 2 * page) == 0);
    feed.drain();
  });
});

const CaseOn forked(each_level(), "feed/a child has no use of its parent's", [] {
  Feed feed;
  char* buffer = map_apart(page);
  const int ready = memfeed_fd(feed);
  REQUIRE_OK(memfeed_watch(feed, buffer, page));
  in_child([&] {
    memfeed_event event;
    discard(buffer, page);
    REQUIRE_RESULT(memfeed_read(feed, &event, 1), -ECHILD);
    Feed own;
    memfeed_close(feed);
    REQUIRE_OK(memfeed_watch(own, buffer, page));
    replace(buffer, page);
    REQUIRE(cover(own.drain(), buffer, page));
  });
  REQUIRE(!is_readable(ready) && feed.drain().empty());
  discard(buffer, page);
  REQUIRE(cover(feed.drain(), buffer, page));
});

const CaseOn blind(default_system(), "feed/refuses to watch when it can see nothing", [] {
  setenv("MEMFEED_SOURCES", "symbols", 1);
  const Feed feed;
  REQUIRE_RESULT(memfeed_watch(feed, map_apart(page), page), -ENOTSUP);
  REQUIRE(last_error_has("MEMFEED_SOURCES"));
});

}  // namespace
}  // namespace memfeed::test

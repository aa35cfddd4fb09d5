// Workloads for the feed alone. No peer has one.
#include <array>
#include <atomic>
#include <memfeed/memfeed.hpp>
#include <thread>
#include <vector>

#include "test/bench/harness.hpp"

namespace bench {
namespace {

std::array<memfeed::Event, 1024> room;

std::size_t drain(memfeed::Feed& feed) {
  std::size_t total = 0;
  while (const std::size_t count = feed.read(room).size()) total += count;
  return total;
}

void empty() {
  memfeed::Feed feed;
  feed.watch(reserve(mib), mib);
  serve(Timer([&](std::size_t count) {
    for (; count != 0; --count) require(feed.read(room).empty(), "an event came from nowhere");
  }));
}

void events() {
  constexpr std::size_t changes = 128;
  memfeed::Feed feed;
  std::byte* const buffer = reserve(2 * changes * page);
  feed.watch(buffer, 2 * changes * page);
  serve([&] {
    for (std::size_t i = 0; i < changes; ++i) discard(buffer + 2 * i * page, page);
    const auto begin = Clock::now();
    const std::size_t count = drain(feed);
    const Nanoseconds time = Clock::now() - begin;
    require(count >= changes, "events are missing");
    return time.count() / static_cast<double>(count);
  });
}

void publish() {
  const memfeed::Feed keeps_the_hooks_on;
  std::vector<memfeed::Feed> feeds(parameter("feeds", 1));
  std::byte* const buffer = reserve(mib);
  for (memfeed::Feed& feed : feeds) feed.watch(buffer, mib);
  Timer timer([&](std::size_t count) {
    for (; count != 0; --count) discard(buffer, page);
  });
  serve([&] {
    const double figure = timer();
    for (memfeed::Feed& feed : feeds) {
      require(drain(feed) != 0, "a feed saw nothing");
      feed.watch(buffer, mib);
    }
    return figure;
  });
}

void callback() {
  std::atomic<Clock::time_point> told;
  const auto note = [&](std::span<const memfeed::Event>) {
    Clock::time_point never;
    told.compare_exchange_strong(never, Clock::now());
  };
  memfeed::Feed feed(note);
  std::byte* const buffer = reserve(mib);
  feed.watch(buffer, mib);
  serve([&] {
    std::this_thread::sleep_for(20ms);
    told = Clock::time_point{};
    const auto begin = Clock::now();
    discard(buffer, page);
    while (told.load() < begin) std::this_thread::sleep_for(1ms);
    return Nanoseconds(told.load() - begin).count();
  });
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  using namespace bench;
  return run(argc, argv,
             {{"empty", empty}, {"events", events}, {"publish", publish}, {"callback", callback}});
}

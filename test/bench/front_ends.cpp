// Workloads for the io_uring and verbs front ends and the C++ layer.
//
// The rivals here take turns inside one process, on the same pages, since a difference of 2% is
// smaller than that between processes. Each line printed is one turn: nanoseconds for each rival.
#include <algorithm>
#include <array>
#include <iostream>

#include "test/bench/harness.hpp"
#include "test/bench/links.hpp"

namespace bench {
namespace {

using Rivals = std::array<std::function<double()>, 3>;

void take_turns(const Rivals& rivals) {
  const auto end = Clock::now() + std::chrono::milliseconds(parameter("milliseconds", 500));
  std::array<std::size_t, 3> order{0, 1, 2};
  for (std::size_t turn = 0; turn < 6 || Clock::now() < end; ++turn) {
    std::array<double, 3> times{};
    for (const std::size_t rival : order) times[rival] = rivals[rival]();
    std::cout << times[0] << ' ' << times[1] << ' ' << times[2] << '\n';
    std::next_permutation(order.begin(), order.end());
  }
}

// A hit and its key: by the core's C ABI alone, with the front end's accessor, and in C++.
template <class Link>
void hits() {
  Link link;
  memfeed::Cache cache = link.make_cache();
  std::byte* const buffer = reserve(64 * kib);
  const auto in_c = [&](auto key_of) {
    return Timer([&, key_of](std::size_t count) {
      for (memfeed_cache* const handle = cache.get(); count != 0; --count) {
        memfeed_region* region;
        require(memfeed_cache_acquire(handle, buffer, page, Link::access, &region) == 0,
                "acquire failed");
        [[maybe_unused]] volatile auto key = key_of(region);
        memfeed_cache_release(handle, region);
      }
    });
  };
  take_turns({in_c([](const memfeed_region* region) { return memfeed_region_key(region); }),
              in_c([](const memfeed_region* region) { return Link::key(region); }),
              Timer([&](std::size_t count) {
                for (; count != 0; --count) {
                  [[maybe_unused]] volatile auto key =
                      Link::key(cache.acquire(buffer, page, Link::access));
                }
              })});
  require(cache.stats().misses == 1, "a hit missed");
}

// A round trip: with no cache, with memfeed, and with both buffers registered beforehand.
template <class Link>
void ping_pong() {
  const std::size_t length = parameter("bytes", mib);
  const std::array<std::byte*, 2> buffers{reserve(length), reserve(length)};
  Link uncached;
  Link cached;
  memfeed::Cache cache = cached.make_cache();
  // Two rivals pin two buffers each.
  if (cache.stats().max_bytes < 4 * length) skip("the memlock limit is too low: see ulimit -l");
  const auto acquire = [&](std::size_t side) {
    return cache.acquire(buffers[side], length, Link::access);
  };
  // The keys stay good, as nothing is evicted. So the last two rivals share a link, and its luck.
  const std::array keys{Link::key(acquire(0)), Link::key(acquire(1))};

  std::uint8_t stamp = 0;
  const auto round_trips = [&](auto send) {
    return [&, send] {
      const std::size_t trips = std::max<std::size_t>(256 * kib / length, 1);
      const auto begin = Clock::now();
      for (std::size_t message = 0; message < 2 * trips; ++message) {
        const std::size_t from = message % 2;
        buffers[from][0] = buffers[from][length - 1] = std::byte{++stamp};
        send(from, 1 - from);
        require(buffers[1 - from][0] == std::byte{stamp} &&
                    buffers[1 - from][length - 1] == std::byte{stamp},
                "the message did not arrive");
      }
      return Nanoseconds(Clock::now() - begin).count() / static_cast<double>(trips);
    };
  };
  take_turns({round_trips([&](std::size_t from, std::size_t to) {
                const auto source = uncached.pin(buffers[from], length);
                const auto target = uncached.pin(buffers[to], length);
                uncached.move(buffers[from], source, buffers[to], target, length);
                uncached.unpin(source);
                uncached.unpin(target);
              }),
              round_trips([&](std::size_t from, std::size_t to) {
                const memfeed::Region source = acquire(from);
                const memfeed::Region target = acquire(to);
                cached.move(buffers[from], Link::key(source), buffers[to], Link::key(target),
                            length);
              }),
              round_trips([&](std::size_t from, std::size_t to) {
                cached.move(buffers[from], keys[from], buffers[to], keys[to], length);
              })});
  require(cache.stats().misses == 2, "a hit missed");
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  using namespace bench;
  return run(argc, argv,
             {{"uring-hits", hits<UringLink>},
              {"verbs-hits", hits<VerbsLink>},
              {"uring-ping-pong", ping_pong<UringLink>},
              {"verbs-ping-pong", ping_pong<VerbsLink>}});
}

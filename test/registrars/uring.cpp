#include <liburing.h>

#include <cstring>
#include <latch>
#include <memfeed/uring.hpp>
#include <set>
#include <thread>
#include <vector>

#include "test/registrars/fixtures.hpp"

namespace {

using namespace fixtures;

struct Ring : io_uring {
  explicit Ring(unsigned setup = 0) : io_uring{} {
    if (const int error = io_uring_queue_init(2, this, setup)) {
      std::printf("skipped: no io_uring with flags %#x: %s\n", setup, strerror(-error));
      std::exit(77);
    }
  }
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;
  ~Ring() {
    io_uring_queue_exit(this);
    close(file);
  }

  // The byte that the kernel finds in the pinned page.
  char pinned_byte(const char* address, const memfeed::Region& region) {
    io_uring_prep_write_fixed(io_uring_get_sqe(this), file, address, 1, 0,
                              memfeed::uring_index(region));
    io_uring_cqe* completion = nullptr;
    REQUIRE(io_uring_submit(this) == 1);
    REQUIRE(io_uring_wait_cqe(this, &completion) == 0);
    REQUIRE(completion->res == 1);
    io_uring_cqe_seen(this, completion);
    char byte = 0;
    REQUIRE(pread(file, &byte, 1, 0) == 1);
    return byte;
  }

  int file = memfd_create("arrivals", 0);
};

TEST_CASE("a fixed buffer is reused until its pages are replaced") {
  Ring ring;
  memfeed::Cache cache = memfeed::uring_cache(&ring);
  const Pages pages;
  *pages.at() = 'a';
  const memfeed::Region old = cache.acquire(pages.at(), 1);
  CHECK(memfeed::uring_index(cache.acquire(pages.at(), 1)) == memfeed::uring_index(old));
  CHECK(cache.stats().registrations == 1);

  pages.replace();
  *pages.at() = 'b';
  CHECK(ring.pinned_byte(pages.at(), cache.acquire(pages.at(), 1)) == 'b');
  CHECK(ring.pinned_byte(pages.at(), old) == 'a');
}

TEST_CASE("more buffers than the kernel has slots take turns") {
  constexpr size_t count = 16384 + 100;
  Ring ring;
  memfeed::Cache cache = memfeed::uring_cache(&ring, roomy_options());
  const Pages pages(2 * count * page);
  for (size_t index = 0; index < count; ++index) {
    char* address = pages.at(2 * index * page);
    *address = static_cast<char>(index);
    const memfeed::Region region = cache.acquire(address, 1);
    if (index > count - 200) REQUIRE(ring.pinned_byte(address, region) == *address);
  }
  CHECK(cache.stats().deregistrations >= 100);
}

TEST_CASE("threads that register at once get slots of their own") {
  constexpr size_t threads = 4, each = 50;
  Ring ring;
  memfeed::CacheOptions options = roomy_options();
  options.max_regions = threads * each;
  memfeed::Cache cache = memfeed::uring_cache(&ring, options);
  const Pages pages;
  std::vector<memfeed::Region> regions(threads * each);
  {
    std::latch start(threads);
    std::vector<std::jthread> workers(threads);
    for (size_t first = 0; first < threads; ++first) {
      workers[first] = std::jthread([&, first] {
        start.arrive_and_wait();
        for (size_t index = first; index < regions.size(); index += threads) {
          regions[index] = cache.acquire_once(pages.at(), 1);
        }
      });
    }
  }
  std::set<int> slots;
  for (const memfeed::Region& region : regions) slots.insert(memfeed::uring_index(region));
  CHECK(slots.size() == regions.size());
  CHECK(try_acquire(cache, pages.at(), 1) == -ENOMEM);
}

TEST_CASE("the kernel's memlock limit leads to eviction, even where it unpins late") {
  const MemlockLimit limit(4 * mebibyte);
  Ring ring;
  memfeed::Cache cache = memfeed::uring_cache(&ring, roomy_options());
  check_eviction_at_memlock(cache);
}

// With a second's wait for each of these misses, it would outlast any timeout.
TEST_CASE("a stream of new buffers keeps moving at the memlock limit") {
  const MemlockLimit limit(2 * mebibyte);
  Ring ring;
  memfeed::Cache cache = memfeed::uring_cache(&ring);
  const Pages pages(12 * mebibyte);
  for (size_t offset = 0; offset < 12 * mebibyte; offset += 2 * page) {
    REQUIRE(try_acquire(cache, pages.at(offset), 1) == 0);
  }
  CHECK(cache.stats().peak_bytes <= 2 * mebibyte);
}

TEST_CASE("what io_uring refuses is explained, and the cache goes on") {
  Ring ring;
  memfeed::Cache cache = memfeed::uring_cache(&ring, roomy_options());
  const Pages read_only(page, PROT_READ), vast(1024 * mebibyte + page);
  check_failure(try_acquire(cache, read_only.at(), 1), EFAULT, "writable");
  check_failure(try_acquire(cache, vast.at(), 1024 * mebibyte + 1), EINVAL, "1 GiB");
  CHECK(try_acquire(cache, vast.at(), 1) == 0);
}

TEST_CASE("the cache has the ring's table from a successful create until destroy") {
  static void* destroyed;
  Ring ring;
  memfeed_cache* refused = nullptr;
  memfeed::CacheOptions options, unsized;
  options.on_destroy = [](void* context) { destroyed = context; };
  unsized.size = 0;
  check_failure(memfeed_uring_cache_create(nullptr, nullptr, &refused), EINVAL, "ring");
  check_failure(memfeed_uring_cache_create(&ring, &unsized, &refused), EINVAL, "size");
  CHECK(memfeed_uring_cache_create(&ring, &options, nullptr) == -EINVAL);
  {
    const memfeed::Cache cache = memfeed::uring_cache(&ring, options);
    check_failure(memfeed_uring_cache_create(&ring, nullptr, &refused), EBUSY, "already");
    CHECK(destroyed == nullptr);
  }
  CHECK(destroyed == static_cast<io_uring*>(&ring));
  CHECK_NOTHROW(memfeed::uring_cache(&ring));
}

TEST_CASE("a single-issuer ring is registered with only on its own thread") {
  Ring ring(1U << 12);
  memfeed::Cache cache = memfeed::uring_cache(&ring);
  const Pages pages;
  REQUIRE(try_acquire(cache, pages.at(), 1) == 0);
  pages.replace();
  usleep(100'000);  // Time for a reclaimer, if there wrongly is one.
  CHECK(cache.progress() == 1);
  std::thread([&] {
    check_failure(try_acquire(cache, pages.at(), 1), EEXIST, "SINGLE_ISSUER");
  }).join();
  CHECK(try_acquire(cache, pages.at(), 1) == 0);
}

}  // namespace

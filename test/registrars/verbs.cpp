// Needs an RDMA device: it runs in the guest.
#include <memfeed/verbs.hpp>

#include "examples/endpoint.hpp"
#include "test/registrars/fixtures.hpp"

namespace {

using namespace fixtures;

struct Loopback {
  Loopback() { endpoint.connect(endpoint.address()); }

  void transfer(ibv_wr_opcode operation, unsigned remote_access) {
    const memfeed::Region near = cache.acquire(local.at(), 1, MEMFEED_ACCESS_LOCAL_WRITE);
    const memfeed::Region far = cache.acquire(remote.at(), 1, remote_access);
    endpoint.transfer(
        operation, local.at(), 1, memfeed::verbs_mr(near),
        {reinterpret_cast<uintptr_t>(remote.at()), memfeed_verbs_mr(far.get())->rkey});
  }

  example::Endpoint endpoint;
  memfeed::Cache cache = memfeed::verbs_cache(endpoint.pd(), roomy_options());
  Pages local, remote;
};

TEST_CASE_METHOD(Loopback, "memory regions are reused until their pages are replaced") {
  for (const char byte : {'a', 'b'}) {
    *local.at() = byte;
    transfer(IBV_WR_RDMA_WRITE, MEMFEED_ACCESS_REMOTE_WRITE);
    CHECK(*remote.at() == byte);
  }
  CHECK(cache.stats().registrations == 2);

  local.replace();
  remote.replace();
  *local.at() = 'c';
  transfer(IBV_WR_RDMA_WRITE, MEMFEED_ACCESS_REMOTE_WRITE);
  CHECK(*remote.at() == 'c');
}

TEST_CASE_METHOD(Loopback, "a key for remote reads cannot write") {
  transfer(IBV_WR_RDMA_WRITE, MEMFEED_ACCESS_REMOTE_WRITE);
  *remote.at() = 'r';
  transfer(IBV_WR_RDMA_READ, MEMFEED_ACCESS_REMOTE_READ);
  CHECK(*local.at() == 'r');
  *local.at() = 'w';
  CHECK_THROWS(transfer(IBV_WR_RDMA_WRITE, MEMFEED_ACCESS_REMOTE_READ));
  CHECK(*remote.at() == 'r');
}

TEST_CASE_METHOD(Loopback, "the kernel's memlock limit leads to eviction") {
  const MemlockLimit limit(4 * mebibyte);
  check_eviction_at_memlock(cache);
}

TEST_CASE_METHOD(Loopback, "what the device refuses is explained, and the cache goes on") {
  const Pages read_only(page, PROT_READ);
  check_failure(try_acquire(cache, read_only.at(), 1, MEMFEED_ACCESS_REMOTE_WRITE), EFAULT,
                "writable");
  {
    const MemlockLimit none(0);
    check_failure(try_acquire(cache, local.at(), 1), EPERM, "ulimit -l");
  }
  CHECK(try_acquire(cache, read_only.at(), 1, MEMFEED_ACCESS_REMOTE_READ) == 0);

  memfeed_cache* refused = nullptr;
  check_failure(memfeed_verbs_cache_create(nullptr, nullptr, &refused), EINVAL, "domain");
}

TEST_CASE_METHOD(Loopback, "the device's count of keys limits the regions") {
  ibv_device_attr device{};
  REQUIRE(ibv_query_device(endpoint.pd()->context, &device) == 0);
  REQUIRE(device.max_mr < 1 << 20);  // Else the cache's own default would hide it.
  CHECK(cache.stats().max_regions <= static_cast<uint64_t>(device.max_mr));
}

TEST_CASE("destroy leaves the domain free to go") {
  static int dealloc_result = -1;
  const example::Endpoint endpoint;
  const Pages pages;
  memfeed::CacheOptions options;
  options.on_destroy = [](void* pd) { dealloc_result = ibv_dealloc_pd(static_cast<ibv_pd*>(pd)); };
  memfeed::verbs_cache(ibv_alloc_pd(endpoint.pd()->context), options).keep(pages.at(), 1);
  CHECK(dealloc_result == 0);
}

}  // namespace

// A verbs program that knows nothing of memfeed. Cases tagged [unchanged] also run without the
// preload, which shows that they expect what libibverbs does.
#include <dlfcn.h>
#include <sys/wait.h>

#include <thread>
#include <vector>

#include "examples/endpoint.hpp"
#include "test/adapters/pages.hpp"
#include "test/adapters/registrations.h"

namespace memfeed::test {
namespace {

constexpr unsigned local = IBV_ACCESS_LOCAL_WRITE, writable = local | IBV_ACCESS_REMOTE_WRITE;
constexpr size_t MiB = 1 << 20;

uint64_t number(const void* address) { return reinterpret_cast<uintptr_t>(address); }

int status_of(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

struct Device : example::Endpoint {
  Device() { connect(address()); }

  using Mr = std::unique_ptr<ibv_mr, int (*)(ibv_mr*)>;
  Mr pin(const Pages& pages, unsigned access = writable) {
    Mr mr{ibv_reg_mr(pd(), pages.data, pages.size, access), ibv_dereg_mr};
    REQUIRE(mr);
    return mr;
  }

  // Whether an RDMA write with this key reaches the pages that the program sees.
  bool reaches(const Pages& target, const ibv_mr& mr) {
    source.fill(++stamp);
    transfer(IBV_WR_RDMA_WRITE, source.data, source.size, source_mr.get(),
             {number(target.data), mr.rkey});
    return target.holds(stamp);
  }

  int error_of(void* address, size_t length, unsigned access) {
    const Mr mr{ibv_reg_mr(pd(), address, length, access), ibv_dereg_mr};
    return mr ? 0 : errno;
  }

  [[nodiscard]] long added() const { return registrations() - at_start; }

  Pages source;
  Mr source_mr = pin(source, 0);
  Pages buffer;
  char stamp = 0;
  long at_start = registrations();
};

TEST_CASE_METHOD(Device, "every form of ibv_reg_mr reuses one registration") {
  pin(buffer);
  char* part = buffer.data + 100;
  for (ibv_mr* mr : {(ibv_reg_mr)(pd(), part, 5000, writable),
                     (ibv_reg_mr_iova)(pd(), part, 5000, number(part), writable),
                     ibv_reg_mr_iova2(pd(), part, 5000, number(part), writable)}) {
    REQUIRE(mr != nullptr);
    CHECK(mr->addr == part);
    CHECK(mr->length == 5000);
    CHECK(mr->pd == pd());
    CHECK(mr->context == pd()->context);
    CHECK(ibv_dereg_mr(mr) == 0);
  }
  CHECK(reaches(buffer, *pin(buffer)));
  CHECK(added() == 1);
}

TEST_CASE_METHOD(Device, "a key reaches the new pages after the old ones went", "[unchanged]") {
  const auto replace = GENERATE(&Pages::remap, &Pages::discard);
  for (int round = 0; round < 3; ++round) {
    CHECK(reaches(buffer, *pin(buffer)));
    (buffer.*replace)();
  }
  CHECK(added() == 3);
}

TEST_CASE_METHOD(Device, "freed memory is unpinned with no further call") {
  const long before = pinned_kib();
  pin(buffer);
  REQUIRE(pinned_kib() > before);
  buffer.discard();
  CHECK(pinned_kib_becomes(before));
}

TEST_CASE_METHOD(Device, "keys differ by remote rights, relaxed ordering and domain") {
  Device other;
  const long before = registrations();
  for (int round = 0; round < 3; ++round) {
    pin(buffer, writable);
    pin(buffer, writable | IBV_ACCESS_RELAXED_ORDERING);
    pin(buffer, IBV_ACCESS_REMOTE_READ);
    other.pin(buffer, writable);
  }
  CHECK(registrations() - before == 4);
  CHECK_THROWS(reaches(buffer, *pin(buffer, IBV_ACCESS_REMOTE_READ)));
}

TEST_CASE_METHOD(Device, "what cannot be cached reaches the device every time", "[unchanged]") {
  const unsigned flag = GENERATE(as<unsigned>{}, IBV_ACCESS_MW_BIND, IBV_ACCESS_ZERO_BASED,
                                 IBV_ACCESS_ON_DEMAND, IBV_ACCESS_HUGETLB, 1U << 15, 1U << 21);
  pin(buffer, local);
  const long before = pinned_kib();
  for (int round = 0; round < 2; ++round) error_of(buffer.data, buffer.size, local | flag);
  CHECK(added() == 3);
  CHECK(pinned_kib() == before);
}

TEST_CASE_METHOD(Device, "a key with another iova is addressed by it", "[unchanged]") {
  pin(buffer);
  const Mr mr{ibv_reg_mr_iova(pd(), buffer.data, buffer.size, 0x10000, writable), ibv_dereg_mr};
  REQUIRE(mr);
  source.fill('x');
  transfer(IBV_WR_RDMA_WRITE, source.data, source.size, source_mr.get(), {0x10000, mr->rkey});
  CHECK(buffer.holds('x'));
}

TEST_CASE_METHOD(Device, "bad requests get libibverbs' errors", "[unchanged]") {
  pin(buffer);
  CHECK(error_of(buffer.data, buffer.size, IBV_ACCESS_REMOTE_WRITE) == EINVAL);
  CHECK(error_of(buffer.data, SIZE_MAX, local) == EINVAL);
  CHECK(error_of(nullptr, 4096, local) == EFAULT);
  const Pages read_only;
  REQUIRE(mprotect(read_only.data, read_only.size, PROT_READ) == 0);
  CHECK(error_of(read_only.data, read_only.size, local) == EFAULT);
  CHECK(error_of(read_only.data, read_only.size, IBV_ACCESS_REMOTE_READ) == 0);
}

TEST_CASE_METHOD(Device, "a domain can go once its regions are deregistered", "[unchanged]") {
  const long before = pinned_kib();
  ibv_pd* domain = ibv_alloc_pd(pd()->context);
  ibv_mr* mr = ibv_reg_mr(domain, buffer.data, buffer.size, local);
  REQUIRE(mr != nullptr);
  CHECK(ibv_dealloc_pd(domain) == EBUSY);
  CHECK(ibv_dereg_mr(mr) == 0);
  CHECK(ibv_dealloc_pd(domain) == 0);
  CHECK(pinned_kib() == before);
}

TEST_CASE_METHOD(Device, "closing a device takes its regions with it") {
  // More domains than the preload has room for at once, many of them at the same address.
  for (int round = 0; round < 70; ++round) {
    ibv_context* device = ibv_open_device(pd()->context->device);
    ibv_pd* domain = ibv_alloc_pd(device);
    REQUIRE(ibv_dereg_mr(ibv_reg_mr(domain, buffer.data, buffer.size, writable)) == 0);
    REQUIRE(ibv_reg_mr(domain, buffer.data, buffer.size, writable) != nullptr);
    REQUIRE(ibv_close_device(device) == 0);
  }
  CHECK(added() == 70);
  buffer.discard();
  CHECK(reaches(buffer, *pin(buffer)));
}

TEST_CASE_METHOD(Device, "ibv_rereg_mr changes the caller's region alone", "[unchanged]") {
  const Mr sharer = pin(buffer);
  const Mr changed = pin(buffer);
  CHECK(ibv_rereg_mr(changed.get(), IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, nullptr, 0, 0) ==
        IBV_REREG_MR_ERR_INPUT);
  CHECK(reaches(buffer, *changed));

  const Pages elsewhere[2];
  for (const Pages& pages : elsewhere) {
    REQUIRE(ibv_rereg_mr(changed.get(),
                         IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_ACCESS, nullptr,
                         pages.data, pages.size, writable) == 0);
    CHECK(changed->addr == pages.data);
    CHECK(reaches(pages, *changed));
  }
  CHECK(reaches(buffer, *sharer));
  CHECK(reaches(buffer, *pin(buffer)));
}

TEST_CASE_METHOD(Device, "a change of rights ends as it does for an uncached region") {
  const auto drop_rights = [](const Mr& mr) {
    return ibv_rereg_mr(mr.get(), IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, local);
  };
  const Mr changed = pin(buffer);
  const int result = drop_rights(changed);  // Older kernels' Soft-RoCE refuses it.
  CHECK(result == drop_rights(pin(buffer, writable | IBV_ACCESS_MW_BIND)));
  CHECK(reaches(buffer, *pin(buffer)));
  if (result == 0) CHECK_THROWS(reaches(buffer, *changed));
}

TEST_CASE_METHOD(Device, "handles return to use from threads that deregister and exit") {
  pin(buffer);
  std::vector<ibv_mr*> held(60);
  for (int thread = 0; thread < 1200; ++thread) {  // 72,000 in all: more than there are handles.
    for (ibv_mr*& mr : held) mr = ibv_reg_mr(pd(), buffer.data, buffer.size, writable);
    std::thread{[&] { std::ranges::for_each(held, ibv_dereg_mr); }}.join();
  }
  CHECK(added() == 1);
}

TEST_CASE_METHOD(Device, "a forked child has its own cache and leaves the parent's alone") {
  const Mr held = pin(buffer);
  const pid_t child = fork();
  if (child == 0) {
    buffer.discard();
    Device own;
    const bool fresh =
        own.reaches(buffer, *own.pin(buffer)) && own.reaches(buffer, *own.pin(buffer));
    _exit(fresh && own.added() == 1 ? 0 : 1);
  }
  CHECK(status_of(child) == 0);
  CHECK(reaches(buffer, *held));
}

// It needs RDMAV_FORK_SAFE, with which libibverbs leaves registered pages out of a child.
TEST_CASE_METHOD(Device, "a forked child has the pages of deregistered regions", "[.fork-safe]") {
  buffer.fill('x');
  pin(buffer);
  const pid_t child = fork();
  if (child == 0)
    _exit(msync(buffer.data, buffer.size, MS_ASYNC) == 0 && buffer.holds('x') ? 0 : 1);
  CHECK(status_of(child) == 0);
}

TEST_CASE("other look-ups keep their caller's scope and version", "[unchanged]") {
  // From the program, the next definition is the first preload's, if there is one.
  CHECK(dlsym(RTLD_NEXT, "ibv_dereg_mr") == dlsym(RTLD_DEFAULT, "ibv_dereg_mr"));
  CHECK(dlvsym(RTLD_NEXT, "ibv_dereg_mr", "IBVERBS_1.1") == dlsym(RTLD_DEFAULT, "ibv_dereg_mr"));
  void* verbs = dlopen("libibverbs.so.1", RTLD_LAZY);
  CHECK(dlvsym(verbs, "ibv_dereg_mr", "IBVERBS_1.0") != dlsym(verbs, "ibv_dereg_mr"));
  CHECK(dlerror() == nullptr);
  CHECK(dlsym(verbs, "ibv_no_such_call") == nullptr);
  CHECK(dlerror() != nullptr);
}

// These need a memlock limit of 8 MiB that applies.

TEST_CASE_METHOD(Device, "idle regions give way to other users of memlock", "[.memlock]") {
  const Pages idle{5 * MiB};
  const Pages wanted{7 * MiB};
  pin(idle);
  REQUIRE(pinned_kib() >= 5 * 1024);
  SECTION("a cached registration") { pin(Pages{5 * MiB}); }
  SECTION("an uncached one") { pin(wanted, writable | IBV_ACCESS_MW_BIND); }
  SECTION("one in another domain") { Device{}.pin(wanted); }
  SECTION("a completion queue") {
    ibv_cq* queue = ibv_create_cq(pd()->context, 1700, nullptr, nullptr, 0);
    REQUIRE(queue != nullptr);
    ibv_destroy_cq(queue);
  }
}

TEST_CASE_METHOD(Device, "idle regions leave a quarter of memlock free", "[.memlock]") {
  Device other;
  std::vector<std::unique_ptr<Pages>> buffers;
  for (int count = 0; count < 40; ++count) {
    (count % 2 == 0 ? *this : other).pin(*buffers.emplace_back(std::make_unique<Pages>(MiB / 4)));
    REQUIRE(pinned_kib() <= 6 * 1024);
  }
  CHECK(pinned_kib() >= 4 * 1024);
}

TEST_CASE_METHOD(Device, "held regions can use all of memlock and no more", "[.memlock]") {
  const Pages first{4 * MiB};
  const Pages second{3 * MiB + MiB / 2};
  const Mr held[] = {pin(first), pin(second)};
  const Pages third{MiB};
  CHECK(error_of(third.data, third.size, local) == ENOMEM);
}

}  // namespace
}  // namespace memfeed::test

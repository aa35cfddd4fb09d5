// libfabric's verbs provider. A process has one monitor, so the [stock] case runs apart. The
// [uncached] and [preloaded] cases run with libfabric's cache off.
#include <memfeed/libfabric.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <memory>
#include <vector>

#include "test/adapters/pages.hpp"
#include "test/adapters/registrations.h"

namespace memfeed::test {
namespace {

struct Close {
  void operator()(auto* object) const { fi_close(&object->fid); }
};
template <class Object>
using Owned = std::unique_ptr<Object, Close>;

// Calls an opener of libfabric's, whose last two arguments are the result and a context.
template <class Object>
Owned<Object> made(auto open, auto... arguments) {
  Object* object = nullptr;
  REQUIRE(open(arguments..., &object, nullptr) == 0);
  return Owned<Object>{object};
}

// An endpoint that reads its own memory by RDMA.
class Loopback {
 public:
  Loopback() {
    fi_cq_attr queue_shape{};
    queue_shape.format = FI_CQ_FORMAT_CONTEXT;
    queue_ = made<fid_cq>(fi_cq_open, domain_.get(), &queue_shape);
    fi_av_attr table_shape{};
    addresses_ = made<fid_av>(fi_av_open, domain_.get(), &table_shape);
    endpoint_ = made<fid_ep>(fi_endpoint, domain_.get(), info_.get());
    REQUIRE(fi_ep_bind(endpoint_.get(), &queue_->fid, FI_TRANSMIT | FI_RECV) == 0);
    REQUIRE(fi_ep_bind(endpoint_.get(), &addresses_->fid, 0) == 0);
    REQUIRE(fi_enable(endpoint_.get()) == 0);
    std::array<char, 128> name{};
    size_t length = name.size();
    REQUIRE(fi_getname(&endpoint_->fid, name.data(), &length) == 0);
    REQUIRE(fi_av_insert(addresses_.get(), name.data(), 1, &self_, 0, nullptr) == 1);
    REQUIRE(sees(Pages{}));  // Connects, and registers the provider's own buffers.
  }

  Owned<fid_mr> pin(void* address, size_t length) {
    return made<fid_mr>(fi_mr_reg, domain_.get(), address, length, FI_READ | FI_REMOTE_READ, 0, 0,
                        0);
  }
  Owned<fid_mr> pin(const Pages& pages) { return pin(pages.data, pages.size); }

  // Whether the device reads what the program has just written.
  bool sees(const Pages& pages) {
    pages.fill(++stamp_);
    const Owned<fid_mr> from = pin(pages);
    const Owned<fid_mr> to = pin(copy_);
    fi_cq_entry entry{};
    ssize_t result = 0;
    while ((result = fi_read(endpoint_.get(), copy_.data, copy_.size, fi_mr_desc(to.get()), self_,
                             reinterpret_cast<uintptr_t>(pages.data), fi_mr_key(from.get()),
                             nullptr)) == -FI_EAGAIN) {
      fi_cq_read(queue_.get(), &entry, 0);
    }
    REQUIRE(result == 0);
    while ((result = fi_cq_read(queue_.get(), &entry, 1)) == -FI_EAGAIN) continue;
    REQUIRE(result == 1);
    return copy_.holds(stamp_);
  }

 private:
  using Info = std::unique_ptr<fi_info, void (*)(fi_info*)>;

  static Info find_provider() {
    const Info wanted{fi_allocinfo(), fi_freeinfo};
    wanted->caps = FI_RMA | FI_ATOMIC;
    wanted->ep_attr->type = FI_EP_RDM;
    wanted->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    wanted->fabric_attr->prov_name = strdup("verbs;ofi_rxm");
    fi_info* found = nullptr;
    REQUIRE(fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, wanted.get(), &found) == 0);
    return {found, fi_freeinfo};
  }

  Pages copy_;
  Info info_ = find_provider();
  Owned<fid_fabric> fabric_ = made<fid_fabric>(fi_fabric, info_->fabric_attr);
  Owned<fid_domain> domain_ = made<fid_domain>(fi_domain, fabric_.get(), info_.get());
  Owned<fid_cq> queue_;
  Owned<fid_av> addresses_;
  Owned<fid_ep> endpoint_;
  fi_addr_t self_ = 0;
  char stamp_ = 0;
};

struct Imported {
  Imported() { REQUIRE(memfeed_libfabric_import() == 0); }
  ~Imported() { CHECK(memfeed_libfabric_remove() == 0); }
};

TEST_CASE("libfabric's own monitor is stale, and is not replaced while in use", "[.stock]") {
  Loopback device;
  for (const auto replace : {&Pages::remap, &Pages::discard}) {
    const Pages buffer;
    REQUIRE(device.sees(buffer));
    (buffer.*replace)();
    CHECK_FALSE(device.sees(buffer));
  }
  CHECK(memfeed_libfabric_import() == -EBUSY);
  CHECK(std::strstr(memfeed_last_error(), "before the first fi_domain") != nullptr);
}

TEST_CASE("at level off the monitor is refused", "[.off]") {
  CHECK(memfeed_libfabric_import() == -ENOTSUP);
  CHECK(memfeed_libfabric_remove() == 0);
}

TEST_CASE_METHOD(Imported, "every domain's cache hits until the pages change") {
  Loopback devices[2];
  const Pages buffer;
  const auto registrations_of_one_use = [&] {
    const long before = registrations();
    for (Loopback& device : devices) device.pin(buffer);
    return registrations() - before;
  };
  for (const auto replace : {&Pages::remap, &Pages::discard, &Pages::discard, &Pages::remap}) {
    for (Loopback& device : devices) CHECK(device.sees(buffer));
    // The range misses until the monitor's thread has told libfabric of the change.
    for (int wait = 0; wait < 3000 && registrations_of_one_use() != 0; ++wait) usleep(10'000);
    for (int use = 0; use < 10; ++use) CHECK(registrations_of_one_use() == 0);
    (buffer.*replace)();
  }
}

TEST_CASE_METHOD(Imported, "a burst of changes leaves no entry stale") {
  Loopback device;
  const std::vector<Pages> buffers(100);
  for (const Pages& buffer : buffers) device.pin(buffer);
  for (const Pages& buffer : buffers) buffer.discard();
  for (const Pages& buffer : buffers) REQUIRE(device.sees(buffer));
}

TEST_CASE_METHOD(Imported, "memory whose changes cannot be seen is registered for each use") {
  Loopback device;
  const Pages buffer;
  const int file = memfd_create("buffer", 0);
  REQUIRE(mmap(buffer.data, buffer.size, Pages::protection, MAP_SHARED | MAP_FIXED, file, 0) ==
          buffer.data);
  for (int round = 0; round < 3; ++round) {
    REQUIRE((ftruncate(file, 0) == 0 && ftruncate(file, buffer.size) == 0));
    CHECK(device.sees(buffer));
  }
  close(file);
}

TEST_CASE_METHOD(Imported, "the monitor stays while a domain is open") {
  const Loopback device;
  CHECK(memfeed_libfabric_import() == -EBUSY);
  CHECK(memfeed_libfabric_remove() == -EBUSY);
}

// For atomics, rxm indexes live regions by key. `pin` requires success.
TEST_CASE("regions with pages in common can be live at once", "[.uncached]") {
  Loopback device;
  const Pages buffer;
  for (const auto replace : {&Pages::remap, &Pages::discard, &Pages::discard}) {
    const Owned<fid_mr> held[] = {device.pin(buffer), device.pin(buffer.data, 8),
                                  device.pin(buffer.data + 8, 8)};
    CHECK(device.sees(buffer));
    (buffer.*replace)();
  }
  std::vector<Owned<fid_mr>> many(1100);  // More than the preload caches for one region.
  for (Owned<fid_mr>& mr : many) mr = device.pin(buffer.data, 8);
}

TEST_CASE("regions that are live at once are all cached, until their pages go", "[.preloaded]") {
  Loopback device;
  const Pages buffer;
  const long pinned = pinned_kib();
  const long before = registrations();
  for (int round = 0; round < 3; ++round) {
    const Owned<fid_mr> held[] = {device.pin(buffer), device.pin(buffer),
                                  device.pin(buffer.data + 8, 8)};
  }
  CHECK(registrations() - before == 3);
  buffer.discard();
  CHECK(pinned_kib_becomes(pinned));
}

}  // namespace
}  // namespace memfeed::test

// The io_uring registrar. A key is a slot in the ring's table of fixed buffers.
#include <liburing.h>
#include <memfeed/uring.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <cstdlib>
#include <ctime>
#include <new>

#include "front_end.hpp"

namespace {

using memfeed::registrars::fail;
using memfeed::registrars::OptionsCopy;

// The kernel's limits, and flags that older headers lack.
constexpr size_t max_slots = 16384;
constexpr size_t max_buffer_bytes = size_t{1} << 30;
constexpr unsigned setup_single_issuer = 1U << 12;
constexpr unsigned feature_of_linux_6_3 = 1U << 13;

// Before Linux 6.4 a worker unpins emptied slots a second later. No feature flag is closer.
constexpr int64_t late_unpin_ms = 1500;

int64_t now_ms() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return int64_t{now.tv_sec} * 1000 + now.tv_nsec / 1'000'000;
}

const char* remedy_for(int error) {
  switch (error) {
    case ENOMEM:
      return "this user is out of locked memory (part of a huge page counts as all of it); "
             "release regions or raise RLIMIT_MEMLOCK (ulimit -l)";
    case EFAULT:
    case EOPNOTSUPP:
      return "io_uring pins only mapped, writable memory with no disk file behind it";
    case EEXIST:
      return "the ring is SINGLE_ISSUER; use its cache on the ring's own thread";
    case EBUSY:
      return "the ring has buffers already; the cache needs the whole table";
    default:
      return "the cache needs an open ring with a descriptor, on Linux 5.13 or later";
  }
}

class BufferTable {
 public:
  BufferTable(io_uring& ring, size_t slots, void (*on_destroy)(void*))
      : ring_(&ring),
        descriptor_(ring.ring_fd),
        unpins_late_((ring.features & feature_of_linux_6_3) == 0),
        slots_(slots),
        on_destroy_(on_destroy) {}

  // Gives the ring a table of empty slots. The kernel's flag for that needs Linux 5.19.
  [[nodiscard]] int install() const {
    void* empty = std::calloc(slots_, sizeof(iovec));
    if (empty == nullptr) return memfeed_set_error(-ENOMEM, "out of memory");
    io_uring_rsrc_register table{};
    table.nr = static_cast<unsigned>(slots_);
    table.data = reinterpret_cast<uintptr_t>(empty);
    const int error = call(IORING_REGISTER_BUFFERS2, &table, sizeof table);
    std::free(empty);
    return report(error);
  }

  void uninstall() const { call(IORING_UNREGISTER_BUFFERS, nullptr, 0); }

  void serve(memfeed_cache* cache) { cache_ = cache; }

  void tell_owner() const {
    if (on_destroy_ != nullptr) on_destroy_(ring_);
  }

  // Returns the slot, or a negative errno.
  int pin(iovec buffer) {
    if (buffer.iov_len > max_buffer_bytes) {
      return memfeed_set_error(-EINVAL,
                               "an io_uring buffer has at most 1 GiB: acquire it in parts");
    }
    const int slot = take_slot();
    if (slot < 0) {
      return memfeed_set_error(-ENOSPC,
                               "every slot for io_uring buffers is taken (a ring has 16384 at "
                               "most): release regions");
    }
    int error = fill(slot, buffer);
    if (error == ENOMEM && now_ms() < unpinned_by()) error = fill_when_unpinned(slot, buffer);
    if (error == 0) return slot;
    return_slot(slot);
    return report(error);
  }

  void unpin(int slot) {
    // If the kernel refuses this thread, the slot's next buffer replaces this one.
    fill(slot, {});
    if (unpins_late_) unpinned_by_.store(now_ms() + late_unpin_ms, std::memory_order_relaxed);
    return_slot(slot);
  }

 private:
  static int report(int error) {
    return error == 0 ? 0 : fail(error, "io_uring_register", remedy_for(error));
  }

  // Not through liburing, which may name the ring by an index that only one thread knows.
  int call(unsigned operation, const void* argument, unsigned size) const {
    while (syscall(SYS_io_uring_register, descriptor_, operation, argument, size) < 0) {
      if (errno != EINTR) return errno;
    }
    return 0;
  }

  int fill(int slot, iovec buffer) const {
    io_uring_rsrc_update2 update{};
    update.offset = static_cast<unsigned>(slot);
    update.data = reinterpret_cast<uintptr_t>(&buffer);
    update.nr = 1;
    return call(IORING_REGISTER_BUFFERS_UPDATE, &update, sizeof update);
  }

  // Relaxed: a thread that has just made room reads its own store.
  [[nodiscard]] int64_t unpinned_by() const { return unpinned_by_.load(std::memory_order_relaxed); }

  // The wait is the same for one buffer as for all. Without the flush, every miss would pay it.
  int fill_when_unpinned(int slot, iovec buffer) const {
    memfeed_cache_flush(cache_);
    int error = ENOMEM;
    for (const int64_t due = unpinned_by(); error == ENOMEM && now_ms() < due;) {
      usleep(5000);
      error = fill(slot, buffer);
    }
    return error;
  }

  int take_slot() {
    for (size_t word = 0; word * 64 < slots_; ++word) {
      uint64_t bits = taken_[word].load(std::memory_order_relaxed);
      while (~bits != 0 && word * 64 + std::countr_one(bits) < slots_) {
        const int bit = std::countr_one(bits);
        // Acquire pairs with return_slot: the slot was emptied before it is filled again.
        bits = taken_[word].fetch_or(uint64_t{1} << bit, std::memory_order_acquire);
        if ((bits >> bit & 1) == 0) return static_cast<int>(word * 64) + bit;
      }
    }
    return -1;
  }

  void return_slot(int slot) {
    taken_[slot / 64].fetch_and(~(uint64_t{1} << slot % 64), std::memory_order_release);
  }

  memfeed_cache* cache_ = nullptr;
  io_uring* ring_;
  int descriptor_;
  bool unpins_late_;
  size_t slots_;
  void (*on_destroy_)(void*);
  std::atomic<int64_t> unpinned_by_{0};
  std::atomic<uint64_t> taken_[max_slots / 64]{};
};

int register_range(void* table, void* address, size_t length, unsigned /*access*/, void** key) {
  const int slot = static_cast<BufferTable*>(table)->pin({address, length});
  if (slot < 0) return slot;
  *key = reinterpret_cast<void*>(intptr_t{slot} + 1);  // No key is null.
  return 0;
}

int slot_of(void* key) { return static_cast<int>(reinterpret_cast<intptr_t>(key)) - 1; }

void deregister(void* table, void* key) { static_cast<BufferTable*>(table)->unpin(slot_of(key)); }

void destroy(void* context) {
  auto* table = static_cast<BufferTable*>(context);
  table->uninstall();
  table->tell_owner();
  std::free(table);
}

}  // namespace

int memfeed_uring_cache_create(io_uring* ring, const memfeed_cache_options* options_or_null,
                               memfeed_cache** out) {
  if (ring == nullptr) return memfeed_set_error(-EINVAL, "the ring is null");
  OptionsCopy options(options_or_null);
  if ((ring->flags & setup_single_issuer) != 0) options.flags |= MEMFEED_CACHE_CALLER_THREADS;
  if (options.max_regions > max_slots) options.max_regions = max_slots;
  const size_t slots = options.max_regions != 0 ? options.max_regions : max_slots;

  // Plain new would need libstdc++.
  void* storage = std::malloc(sizeof(BufferTable));
  if (storage == nullptr) return memfeed_set_error(-ENOMEM, "out of memory");
  auto* table = new (storage) BufferTable(*ring, slots, options.on_destroy);
  options.on_destroy = destroy;

  int error = table->install();
  if (error == 0) {
    const memfeed_registrar registrar{table, register_range, deregister};
    error = memfeed_cache_create(&registrar, &options, out);
    if (error != 0) table->uninstall();
  }
  if (error != 0) {
    std::free(table);
    return error;
  }
  table->serve(*out);
  return 0;
}

int(memfeed_uring_index)(const memfeed_region* region) {
  return slot_of(memfeed_region_key(region));
}

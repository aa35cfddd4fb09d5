#include "adapters/verbs/keys.hpp"

#include <cerrno>
#include <cstdlib>
#include <new>
#include <utility>

#include "adapters/verbs/next.hpp"

namespace memfeed::verbs {
namespace {

constexpr unsigned most_twins = 1024;  // The entries of libfabric's own cache.

constinit std::atomic<size_t> registered_bytes;  // Relaxed: it is a count, and publishes nothing.

bool covers(const ibv_mr& mr, const void* address, size_t length) {
  const auto offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(mr.addr);
  return offset < mr.length && length <= mr.length - offset;
}

}  // namespace

int Registrar::add(void* address, size_t length, unsigned access, Key** out) const {
  if (length > ceiling) return -E2BIG;  // Evicting would not help.
  void* memory = std::malloc(sizeof(Key));
  if (memory == nullptr) return -ENOMEM;
  int error = ENOMEM;
  if (registered_bytes.fetch_add(length, std::memory_order_relaxed) + length <= ceiling) {
    if (ibv_mr* mr = register_uncached(pd, address, length, reinterpret_cast<uintptr_t>(address),
                                       access | extra_access)) {
      *out = new (memory) Key{mr, nullptr, false};
      return 0;
    }
    error = errno != 0 ? errno : EIO;
  }
  registered_bytes.fetch_sub(length, std::memory_order_relaxed);
  std::free(memory);
  return -error;
}

void Registrar::remove(Key* key) const {
  while (key != nullptr) {
    const size_t length = key->mr->length;
    dereg_mr(key->mr);
    registered_bytes.fetch_sub(length, std::memory_order_relaxed);
    // Relaxed: the cache orders this after every hold.
    std::free(std::exchange(key, key->twin.load(std::memory_order_relaxed)));
  }
}

Key* Registrar::take(Key& first, void* address, size_t length, unsigned access) const {
  Key* key = &first;
  for (unsigned twins = 0; twins < most_twins; ++twins) {
    if (covers(*key->mr, address, length) &&
        !key->taken.exchange(true, std::memory_order_relaxed)) {
      return key;
    }
    // A twin is published with release, after it was made; both ways to find one acquire.
    Key* twin = key->twin.load(std::memory_order_acquire);
    if (twin == nullptr) {
      Key* made = nullptr;
      if (add(address, length, access, &made) != 0) return nullptr;
      if (key->twin.compare_exchange_strong(twin, made, std::memory_order_acq_rel)) {
        twin = made;
      } else {
        remove(made);
      }
    }
    key = twin;
  }
  return nullptr;
}

void forget_keys() { registered_bytes.store(0, std::memory_order_relaxed); }

}  // namespace memfeed::verbs

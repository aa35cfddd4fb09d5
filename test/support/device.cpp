#include "test/support/device.hpp"

#include <algorithm>
#include <cstring>

#include "test/support/memory.hpp"

namespace memfeed::test {
namespace {

constexpr unsigned slot_bits = 24;
unsigned slot_of(void* key) { return number(key) & ((1U << slot_bits) - 1); }

std::uint64_t next_stamp() {
  static std::atomic<std::uint64_t> stamp = 0x5741'0000'0000'0000;
  return ++stamp;
}

}  // namespace

Device::Device(Kind kind) : pins_(kind == pinning ? Pins::open() : nullptr) {}

memfeed_registrar Device::registrar() {
  return {this,
          [](void* self, void* address, std::size_t length, unsigned access, void** key) {
            return static_cast<Device*>(self)->register_range(address, length, access, key);
          },
          [](void* self, void* key) { static_cast<Device*>(self)->deregister(key); }};
}

void* Device::take_slot(const Registration& registration) {
  const std::lock_guard lock(mutex_);
  if (free_slots_.empty()) {
    free_slots_.push_back(slots_.size());
    slots_.emplace_back();
  }
  const unsigned slot = free_slots_.back();
  free_slots_.pop_back();
  slots_[slot] = registration;
  slots_[slot].key = ++keys_made_ << slot_bits | slot;
  peak_bytes = std::max<std::size_t>(peak_bytes, bytes += registration.length);
  peak_regions = std::max<std::size_t>(peak_regions, ++regions);
  return reinterpret_cast<void*>(slots_[slot].key);
}

void Device::free_slot(void* key) {
  const std::lock_guard lock(mutex_);
  Registration& registration = slots_[slot_of(key)];
  bytes -= registration.length;
  --regions;
  registration = {};
  free_slots_.push_back(slot_of(key));
}

int Device::register_range(void* address, std::size_t length, unsigned access, void** key) {
  REQUIRE(number(address) % page == 0 && length % page == 0 && length != 0);
  char* start = static_cast<char*>(address);
  void* taken = take_slot({start, length, access});
  int error = before_register ? before_register(start, length, access) : 0;
  if (error == 0 && pins_) {
    error = slot_of(taken) < Pins::slots ? pins_->pin(slot_of(taken), address, length, access)
                                         : -ENOSPC;
  }
  if (error != 0) {
    free_slot(taken);
    return error;
  }
  ++registrations;
  bytes_ever += length;
  if (after_register) after_register();
  *key = taken;
  return 0;
}

void Device::deregister(void* key) {
  if (before_deregister) before_deregister();
  find(key);
  if (pins_) pins_->unpin(slot_of(key));
  free_slot(key);
}

Device::Registration Device::find(void* key) {
  const std::lock_guard lock(mutex_);
  if (slot_of(key) >= slots_.size() || slots_[slot_of(key)].key != number(key)) {
    FAIL("a key is used that is not registered");
  }
  return slots_[slot_of(key)];
}

std::uint64_t Device::load(void* key, const char* address) {
  find(key);
  return pins_->load(slot_of(key), address);
}

bool Device::store(void* key, char* address, std::uint64_t value) {
  find(key);
  return pins_->store(slot_of(key), address, value);
}

bool Device::is_fresh(void* key, char* address, std::size_t length) {
  const Registration registration = find(key);
  REQUIRE(registration.address <= address &&
          address + length <= registration.address + registration.length);
  if (!pins_) return true;
  const auto passes = [&](char* word) {
    const std::uint64_t outgoing = next_stamp(), incoming = next_stamp();
    std::memcpy(word, &outgoing, sizeof outgoing);
    if (load(key, word) != outgoing) return false;
    if (word != address || (registration.access & MEMFEED_ACCESS_REMOTE_WRITE) == 0) return true;
    return store(key, word, incoming) && std::memcmp(word, &incoming, sizeof incoming) == 0;
  };
  // Every page of a short range, and a spread of a long one's.
  char* last = address + length - sizeof(std::uint64_t);
  for (char* word = address; word < last; word += std::max(page, length / 16)) {
    if (!passes(word)) return false;
  }
  return passes(last);
}

}  // namespace memfeed::test

// The real registrations behind a cached region.
#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <cstddef>

namespace memfeed::verbs {

// A region's key in the cache. Where holders may not share, twins follow it: further registrations
// of its pages, which are as fresh as it is and are deregistered with it.
struct Key {
  ibv_mr* mr;
  std::atomic<Key*> twin;
  // Relaxed: it guards no memory of ours, and a key's user orders its own uses.
  std::atomic<bool> taken;
};

struct Registrar {
  ibv_pd* pd;
  unsigned extra_access;
  decltype(&ibv_dereg_mr) dereg_mr;
  // For the keys of all domains together. It leaves part of memlock to queues that are made by
  // inline or provider-specific calls, for which the preload cannot make room.
  size_t ceiling;

  int add(void* address, size_t length, unsigned access, Key** out) const;
  void remove(Key* key) const;  // With its twins.

  // Takes `first` or a twin that covers the range, and makes one if all are taken. Null if it
  // cannot. The caller holds the region.
  Key* take(Key& first, void* address, size_t length, unsigned access) const;
};

// For a forked child, in which no key is registered.
void forget_keys();

}  // namespace memfeed::verbs

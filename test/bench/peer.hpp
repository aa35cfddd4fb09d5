// What the workloads ask of a registration cache.
#pragma once

#include <concepts>
#include <cstddef>

#include "test/bench/registrar.hpp"

namespace bench {

// For `max_regions`. Bytes are never limited.
inline constexpr std::size_t unlimited = std::size_t{1} << 24;

// A peer is thread-safe, and ends the process on any error. `caches` is false for one that
// registers on every use.
template <class P>
concept Peer = std::constructible_from<P, Registrar&, std::size_t /* max_regions */> &&
    requires(P& peer, std::byte* address, std::size_t length) {
  peer.release(peer.acquire(address, length));
  { peer.key(peer.acquire(address, length)) } -> std::same_as<void*>;
  { peer.caches() } -> std::same_as<bool>;
};

template <Peer P>
[[gnu::always_inline]] inline void use(P& peer, std::byte* address, std::size_t length) {
  peer.release(peer.acquire(address, length));
}

}  // namespace bench

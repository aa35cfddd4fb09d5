// Whole programs that get their buffers from malloc, whichever allocator that is.
#pragma once

#include <array>
#include <cstdlib>
#include <memory>
#include <random>
#include <thread>
#include <vector>

#include "test/bench/harness.hpp"
#include "test/bench/peer.hpp"

namespace bench {

// Memory from malloc, with every page written.
class Block {
 public:
  Block() = default;
  explicit Block(std::size_t length)
      : data_(static_cast<std::byte*>(std::malloc(length))), length_(length) {
    require(data_ != nullptr, "malloc failed");
    touch(data_.get(), length);
  }

  template <Peer P>
  void send(P& peer) const {
    use(peer, data_.get(), length_);
  }

 private:
  struct Free {
    void operator()(std::byte* data) const { std::free(data); }
  };
  std::unique_ptr<std::byte, Free> data_;
  std::size_t length_ = 0;
};

// Two threads each build up and tear down heaps of blocks from 16 bytes to 2 MiB, so that the
// allocator maps, trims and purges. In between they send from four buffers in the same heap.
template <Peer P>
void churn() {
  constexpr std::size_t threads = 2;
  constexpr std::size_t steps = 5000;
  // A round is fixed work, so that every peer makes the very same calls in it.
  const std::size_t heaps = parameter("heaps", 5);
  Registrar registrar;
  P peer(registrar, unlimited);
  std::array<std::array<Block, 4>, threads> messages;
  run_team(threads, [&](std::size_t thread) {
    for (Block& message : messages[thread]) (message = Block(64 * kib)).send(peer);
  });
  std::size_t round = 0;
  serve([&] {
    const std::size_t before = registrar.pins();
    const Nanoseconds time = run_team(threads, [&](std::size_t thread) {
      std::minstd_rand random(1 + round * threads + thread);
      for (std::size_t heap = 0; heap < heaps; ++heap) {
        std::vector<Block> live(2048);
        for (std::size_t step = 0; step < steps; ++step) {
          const std::size_t scale = std::size_t{16} << random() % (step % 64 == 0 ? 17 : 8);
          live[random() % live.size()] = Block(scale + random() % scale);
          if (step % 100 == 0) messages[thread][step / 100 % 4].send(peer);
        }
      }
    });
    ++round;
    require(!peer.caches() || registrar.pins() == before, "the buffers did not stay cached");
    return time.count() / static_cast<double>(heaps * steps);
  });
}

// Uses 70% of its memory and sends all of that, goes on with 1%, and then needs 75%, which it does
// not send. Each round is one of these phases, and the driver watches from outside.
template <Peer P>
void solver() {
  const std::size_t percent = parameter("bytes", gib) / 100;
  Registrar registrar(Registrar::Pins::io_uring);
  P peer(registrar, unlimited);
  std::vector<Block> mesh(35);
  Block result;
  Block matrix;
  int phase = 0;
  serve([&] {
    if (++phase == 1) {
      for (Block& part : mesh) (part = Block(2 * percent)).send(peer);
      for (const Block& part : mesh) part.send(peer);
      require(registrar.pins() == (peer.caches() ? 1 : 2) * mesh.size(), "the second sends missed");
      result = Block(percent);
    } else if (phase == 2) {
      mesh.clear();
    } else {
      matrix = Block(75 * percent);
    }
    std::this_thread::sleep_for(300ms);
    return 0.0;
  });
}

}  // namespace bench

#include "test/bench/registrar.hpp"

#include <liburing.h>

#include <array>
#include <cerrno>

#include "test/bench/harness.hpp"

namespace bench {

void set_fixed_buffer(io_uring& ring, std::size_t slot, void* address, std::size_t length) {
  const iovec pages{address, length};
  const int result = io_uring_register_buffers_update_tag(&ring, slot, &pages, nullptr, 1);
  if (result == -ENOMEM) skip("the memlock limit is too low: raise it with ulimit -l");
  require(result == 1, "io_uring refused a buffer");
}

// A key is the address of its slot's flag.
struct Registrar::Ring {
  io_uring ring{};
  std::array<std::atomic<bool>, 1024> taken{};
};

Registrar::Registrar(Pins pins) {
  if (pins == Pins::none) return;
  ring_ = std::make_unique<Ring>();
  if (io_uring_queue_init(4, &ring_->ring, 0) != 0 ||
      io_uring_register_buffers_sparse(&ring_->ring, ring_->taken.size()) != 0) {
    skip("io_uring has no sparse buffer tables here");
  }
}

Registrar::~Registrar() {
  if (ring_) io_uring_queue_exit(&ring_->ring);
}

void* Registrar::pin(void* address, std::size_t length) {
  ++pins_;
  if (!ring_) return address;
  for (std::atomic<bool>& slot : ring_->taken) {
    if (slot.exchange(true)) continue;
    set_fixed_buffer(ring_->ring, &slot - ring_->taken.data(), address, length);
    return &slot;
  }
  fail("every io_uring slot is taken");
}

void Registrar::unpin(void* key) {
  if (ring_) {
    auto* const slot = static_cast<std::atomic<bool>*>(key);
    set_fixed_buffer(ring_->ring, slot - ring_->taken.data(), nullptr, 0);
    *slot = false;
  }
  ++unpins_;
}

}  // namespace bench

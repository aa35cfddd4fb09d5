// The registrar that every peer is given. Its counts tell a workload whether it hit or missed.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>

struct io_uring;

namespace bench {

// Pins the range in a slot of the ring's buffer table. An empty range unpins.
void set_fixed_buffer(io_uring& ring, std::size_t slot, void* address, std::size_t length);

// Aligned, so that counting slows no thread that reads what lies beside it.
class alignas(128) Registrar {
 public:
  enum class Pins { none, io_uring };

  explicit Registrar(Pins pins = Pins::none);
  Registrar(const Registrar&) = delete;
  Registrar& operator=(const Registrar&) = delete;
  ~Registrar();

  // Returns the key.
  void* pin(void* address, std::size_t length);
  void unpin(void* key);

  [[nodiscard]] std::size_t pins() const { return pins_; }
  [[nodiscard]] std::size_t unpins() const { return unpins_; }

 private:
  struct Ring;
  std::unique_ptr<Ring> ring_;
  std::atomic<std::size_t> pins_ = 0, unpins_ = 0;
};

}  // namespace bench

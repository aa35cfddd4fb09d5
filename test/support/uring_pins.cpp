#include <liburing.h>
#include <memfeed/cache.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <mutex>

#include "test/support/cases.hpp"
#include "test/support/pins.hpp"

namespace memfeed::test {
namespace {

// Transfers go through a pipe, which io_uring serves without a worker thread.
class UringPins final : public Pins {
 public:
  UringPins() {
    int error = io_uring_queue_init(2, &ring_, 0);
    if (error == 0) error = io_uring_register_buffers_sparse(&ring_, slots);
    if (error != 0) skip(std::string("io_uring's fixed buffers: ") + std::strerror(-error));
    REQUIRE(pipe2(pipe_, O_CLOEXEC | O_NONBLOCK) == 0);
  }

  ~UringPins() override {
    io_uring_queue_exit(&ring_);
    close(pipe_[0]);
    close(pipe_[1]);
  }

  int pin(unsigned slot, void* address, std::size_t length, unsigned access) override {
    access_[slot] = access;
    const iovec buffer{address, length};
    const int result = io_uring_register_buffers_update_tag(&ring_, slot, &buffer, nullptr, 1);
    if (result == -EOPNOTSUPP) skip("this kernel's io_uring pins no memory of this kind");
    return result < 0 ? result : 0;
  }

  void unpin(unsigned slot) override { REQUIRE_THAT(pin(slot, nullptr, 0, 0), ==, 0); }

  std::uint64_t load(unsigned slot, const char* address) override {
    const std::lock_guard lock(mutex_);
    std::uint64_t value = 0;
    io_uring_prep_write_fixed(io_uring_get_sqe(&ring_), pipe_[1], address, sizeof value, 0, slot);
    complete();
    REQUIRE(read(pipe_[0], &value, sizeof value) == sizeof value);
    return value;
  }

  bool store(unsigned slot, char* address, std::uint64_t value) override {
    // io_uring has no remote rights of its own.
    if ((access_[slot] & MEMFEED_ACCESS_REMOTE_WRITE) == 0) return false;
    const std::lock_guard lock(mutex_);
    REQUIRE(write(pipe_[1], &value, sizeof value) == sizeof value);
    io_uring_prep_read_fixed(io_uring_get_sqe(&ring_), pipe_[0], address, sizeof value, 0, slot);
    complete();
    return true;
  }

 private:
  void complete() {
    REQUIRE_THAT(io_uring_submit(&ring_), ==, 1);
    io_uring_cqe* completion = nullptr;
    while (io_uring_wait_cqe(&ring_, &completion) == -EINTR) continue;
    REQUIRE_THAT(completion->res, ==, sizeof(std::uint64_t));
    io_uring_cqe_seen(&ring_, completion);
  }

  io_uring ring_{};
  int pipe_[2]{};
  std::array<unsigned char, slots> access_{};
  std::mutex mutex_;
};

}  // namespace

const bool Pins::takes_read_only_pages = false;
std::unique_ptr<Pins> Pins::open() { return std::make_unique<UringPins>(); }

}  // namespace memfeed::test

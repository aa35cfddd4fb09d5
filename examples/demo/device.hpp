// The two devices of the demo. Each moves bytes out of pinned pages, into memory of its own.
#pragma once

#include <liburing.h>
#include <sys/mman.h>
#include <unistd.h>

#include <memfeed/uring.hpp>
#include <memfeed/verbs.hpp>
#include <string>
#include <vector>

#include "../endpoint.hpp"

namespace demo {

constexpr uint32_t message_bytes = 32 * 1024;

class Device {
 public:
  Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  [[nodiscard]] virtual std::string describe() const = 0;
  [[nodiscard]] virtual memfeed::Cache make_cache() = 0;
  // Transfers a message, and returns where it has arrived.
  virtual const void* send(const void* message, const memfeed::Region& region) = 0;
};

class VerbsDevice final : public Device {
 public:
  VerbsDevice() {
    if (!inbox_mr_) throw std::system_error(errno, std::generic_category(), "ibv_reg_mr");
    endpoint_.connect(endpoint_.address());
  }

  [[nodiscard]] std::string describe() const override {
    return "RDMA writes on " + endpoint_.device_name();
  }
  [[nodiscard]] memfeed::Cache make_cache() override {
    return memfeed::verbs_cache(endpoint_.pd());
  }

  const void* send(const void* message, const memfeed::Region& region) override {
    endpoint_.transfer(IBV_WR_RDMA_WRITE, message, message_bytes, memfeed::verbs_mr(region),
                       {reinterpret_cast<uintptr_t>(inbox_.data()), inbox_mr_->rkey});
    return inbox_.data();
  }

 private:
  example::Endpoint endpoint_;
  std::vector<char> inbox_ = std::vector<char>(message_bytes);
  std::unique_ptr<ibv_mr, int (*)(ibv_mr*)> inbox_mr_{
      ibv_reg_mr(endpoint_.pd(), inbox_.data(), message_bytes,
                 IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE),
      ibv_dereg_mr};
};

// Writes to a pipe, which the kernel does at once. A write to a file may wait for a worker thread.
class UringDevice final : public Device {
 public:
  UringDevice() {
    check(pipe(pipe_) == 0 ? 0 : -errno, "pipe");
    check(io_uring_queue_init(2, &ring_, 0), "io_uring_setup");
  }
  ~UringDevice() override {
    io_uring_queue_exit(&ring_);
    close(pipe_[0]);
    close(pipe_[1]);
  }

  [[nodiscard]] std::string describe() const override { return "io_uring fixed-buffer writes"; }
  [[nodiscard]] memfeed::Cache make_cache() override { return memfeed::uring_cache(&ring_); }

  const void* send(const void* message, const memfeed::Region& region) override {
    for (uint32_t sent = 0; sent < message_bytes;) {
      io_uring_prep_write_fixed(io_uring_get_sqe(&ring_), pipe_[1],
                                static_cast<const char*>(message) + sent, message_bytes - sent, 0,
                                memfeed::uring_index(region));
      check(io_uring_submit(&ring_), "io_uring_submit");
      io_uring_cqe* completion = nullptr;
      check(io_uring_wait_cqe(&ring_, &completion), "io_uring_wait_cqe");
      const int count = check(completion->res, "write_fixed");
      io_uring_cqe_seen(&ring_, completion);
      check(read(pipe_[0], inbox_.data() + sent, count) == count ? 0 : -EIO, "read");
      sent += count;
    }
    return inbox_.data();
  }

 private:
  static int check(int result, const char* call) {
    if (result < 0) throw std::system_error(-result, std::generic_category(), call);
    return result;
  }

  io_uring ring_{};
  int pipe_[2]{};
  std::vector<char> inbox_ = std::vector<char>(message_bytes);
};

}  // namespace demo

// Two ways to move a message between registered buffers of one process.
#pragma once

#include <liburing.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <memfeed/uring.hpp>
#include <memfeed/verbs.hpp>

#include "examples/endpoint.hpp"
#include "test/bench/harness.hpp"
#include "test/bench/registrar.hpp"

namespace bench {

// Fixed-buffer writes and reads on the two ends of a Unix socket.
class UringLink {
 public:
  using Key = int;
  static constexpr unsigned access = MEMFEED_ACCESS_LOCAL_WRITE;

  UringLink() {
    if (io_uring_queue_init(4, &ring_, 0) != 0) skip("there is no io_uring here");
    require(socketpair(AF_UNIX, SOCK_STREAM, 0, ends_.data()) == 0, "socketpair failed");
  }
  UringLink(const UringLink&) = delete;
  UringLink& operator=(const UringLink&) = delete;
  ~UringLink() {
    io_uring_queue_exit(&ring_);
    for (const int end : ends_) close(end);
  }

  // A link serves either a cache, or pin and unpin.
  memfeed::Cache make_cache() { return memfeed::uring_cache(&ring_); }
  static Key key(const memfeed_region* region) { return memfeed_uring_index(region); }
  static Key key(const memfeed::Region& region) { return memfeed::uring_index(region); }

  Key pin(std::byte* address, std::size_t length) {
    if (pins_ == 0) require(io_uring_register_buffers_sparse(&ring_, 2) == 0, "no sparse table");
    const auto slot = static_cast<Key>(pins_++ % 2);
    set_fixed_buffer(ring_, slot, address, length);
    return slot;
  }
  void unpin(Key slot) { set_fixed_buffer(ring_, slot, nullptr, 0); }

  void move(std::byte* from, Key from_key, std::byte* to, Key to_key, std::size_t length) {
    std::array<std::size_t, 2> done{};
    std::array<bool, 2> busy{};
    while (done[0] < length || done[1] < length) {
      for (const std::size_t end : {0, 1}) {
        if (busy[end] || done[end] == length) continue;
        io_uring_sqe* const request = io_uring_get_sqe(&ring_);
        const auto rest = static_cast<unsigned>(length - done[end]);
        if (end == 0) {
          io_uring_prep_write_fixed(request, ends_[0], from + done[0], rest, 0, from_key);
        } else {
          io_uring_prep_read_fixed(request, ends_[1], to + done[1], rest, 0, to_key);
        }
        request->user_data = end;
        busy[end] = true;
      }
      require(io_uring_submit_and_wait(&ring_, 1) >= 0, "io_uring_enter failed");
      for (io_uring_cqe* result = nullptr; io_uring_peek_cqe(&ring_, &result) == 0;) {
        require(result->res > 0, "a transfer failed");
        done[result->user_data] += static_cast<std::size_t>(result->res);
        busy[result->user_data] = false;
        io_uring_cqe_seen(&ring_, result);
      }
    }
  }

 private:
  io_uring ring_{};
  std::array<int, 2> ends_{};
  std::size_t pins_ = 0;
};

// RDMA writes on a reliable connection to itself.
class VerbsLink {
 public:
  using Key = ibv_mr*;
  static constexpr unsigned access = MEMFEED_ACCESS_REMOTE_WRITE;

  VerbsLink() { endpoint_.connect(endpoint_.address()); }

  memfeed::Cache make_cache() { return memfeed::verbs_cache(endpoint_.pd()); }
  static Key key(const memfeed_region* region) { return memfeed_verbs_mr(region); }
  static Key key(const memfeed::Region& region) { return memfeed::verbs_mr(region); }

  Key pin(std::byte* address, std::size_t length) {
    ibv_mr* const mr = ibv_reg_mr(endpoint_.pd(), address, length,
                                  IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    require(mr != nullptr, "ibv_reg_mr failed");
    return mr;
  }
  static void unpin(Key mr) { require(ibv_dereg_mr(mr) == 0, "ibv_dereg_mr failed"); }

  void move(std::byte* from, Key from_key, std::byte* to, Key to_key, std::size_t length) {
    endpoint_.transfer(IBV_WR_RDMA_WRITE, from, static_cast<std::uint32_t>(length), from_key,
                       {reinterpret_cast<std::uintptr_t>(to), to_key->rkey});
  }

 private:
  example::Endpoint endpoint_;
};

}  // namespace bench

#include <infiniband/verbs.h>
#include <memfeed/cache.h>
#include <sched.h>

#include <array>
#include <mutex>

#include "test/support/memory.hpp"
#include "test/support/pins.hpp"

namespace memfeed::test {
namespace {

// Listed before the cases fork, since loading the drivers is slow in an emulated guest.
ibv_device** const devices = ibv_get_device_list(nullptr);

// Every transfer is an RDMA write, on a queue pair that is connected to itself.
class VerbsPins final : public Pins {
 public:
  VerbsPins() {
    if (devices == nullptr || devices[0] == nullptr) skip("no RDMA device");
    REQUIRE((context_ = ibv_open_device(devices[0])) != nullptr);

    REQUIRE((domain_ = ibv_alloc_pd(context_)) != nullptr);
    REQUIRE((completions_ = ibv_create_cq(context_, 4, nullptr, nullptr, 0)) != nullptr);
    word_key_ = ibv_reg_mr(domain_, word_.get(), sizeof *word_,
                           IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    REQUIRE(word_key_ != nullptr);
    connect();
  }

  ~VerbsPins() override {
    ibv_destroy_qp(pair_);
    ibv_dereg_mr(word_key_);
    ibv_destroy_cq(completions_);
    REQUIRE_THAT(ibv_dealloc_pd(domain_), ==, 0);
    ibv_close_device(context_);
  }

  int pin(unsigned slot, void* address, std::size_t length, unsigned access) override {
    static_assert(int{MEMFEED_ACCESS_LOCAL_WRITE} == int{IBV_ACCESS_LOCAL_WRITE} &&
                  int{MEMFEED_ACCESS_REMOTE_WRITE} == int{IBV_ACCESS_REMOTE_WRITE} &&
                  int{MEMFEED_ACCESS_REMOTE_READ} == int{IBV_ACCESS_REMOTE_READ} &&
                  int{MEMFEED_ACCESS_REMOTE_ATOMIC} == int{IBV_ACCESS_REMOTE_ATOMIC});
    keys_[slot] = ibv_reg_mr(domain_, address, length, access);
    return keys_[slot] != nullptr ? 0 : -errno;
  }

  void unpin(unsigned slot) override { REQUIRE_THAT(ibv_dereg_mr(keys_[slot]), ==, 0); }

  std::uint64_t load(unsigned slot, const char* address) override {
    const std::lock_guard lock(mutex_);
    REQUIRE_THAT(rdma_write(keys_[slot], address, word_key_, word_.get()), ==, IBV_WC_SUCCESS);
    return *word_;
  }

  bool store(unsigned slot, char* address, std::uint64_t value) override {
    const std::lock_guard lock(mutex_);
    *word_ = value;
    if (rdma_write(word_key_, word_.get(), keys_[slot], address) == IBV_WC_SUCCESS) return true;
    ibv_destroy_qp(pair_);  // A refusal breaks the connection.
    connect();
    return false;
  }

 private:
  void connect() {
    constexpr int port = 1, gid_index = 1;
    ibv_qp_init_attr shape{};
    shape.send_cq = shape.recv_cq = completions_;
    shape.cap = {1, 1, 1, 1, 0};
    shape.qp_type = IBV_QPT_RC;
    shape.sq_sig_all = 1;
    REQUIRE((pair_ = ibv_create_qp(domain_, &shape)) != nullptr);

    ibv_qp_attr state{};
    state.port_num = state.ah_attr.port_num = port;
    state.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
    state.path_mtu = IBV_MTU_1024;
    state.dest_qp_num = pair_->qp_num;
    state.max_dest_rd_atomic = state.max_rd_atomic = 1;
    state.timeout = 18;
    state.retry_cnt = 7;
    state.ah_attr.is_global = state.ah_attr.grh.hop_limit = 1;
    state.ah_attr.grh.sgid_index = gid_index;
    REQUIRE(ibv_query_gid(context_, port, gid_index, &state.ah_attr.grh.dgid) == 0);
    const auto enter = [&](ibv_qp_state next, int fields) {
      state.qp_state = next;
      REQUIRE_THAT(ibv_modify_qp(pair_, &state, IBV_QP_STATE | fields), ==, 0);
    };
    enter(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    enter(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    enter(IBV_QPS_RTS, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                           IBV_QP_MAX_QP_RD_ATOMIC);
  }

  ibv_wc_status rdma_write(ibv_mr* from_key, const void* from, ibv_mr* to_key, void* to) {
    ibv_sge source{number(from), sizeof *word_, from_key->lkey};
    ibv_send_wr request{}, *refused = nullptr;
    request.sg_list = &source;
    request.num_sge = 1;
    request.opcode = IBV_WR_RDMA_WRITE;
    request.wr.rdma = {number(to), to_key->rkey};
    REQUIRE_THAT(ibv_post_send(pair_, &request, &refused), ==, 0);
    ibv_wc completion{};
    while (ibv_poll_cq(completions_, 1, &completion) == 0) sched_yield();
    return completion.status;
  }

  ibv_context* context_ = nullptr;
  ibv_pd* domain_ = nullptr;
  ibv_cq* completions_ = nullptr;
  ibv_qp* pair_ = nullptr;
  std::unique_ptr<std::uint64_t> word_ = std::make_unique<std::uint64_t>();
  ibv_mr* word_key_ = nullptr;
  std::array<ibv_mr*, slots> keys_{};
  std::mutex mutex_;
};

}  // namespace

const bool Pins::takes_read_only_pages = true;
std::unique_ptr<Pins> Pins::open() { return std::make_unique<VerbsPins>(); }

}  // namespace memfeed::test

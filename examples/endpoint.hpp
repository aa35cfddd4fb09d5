// One end of a reliable verbs connection, on the first active port. Nothing here is about memfeed.
#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <system_error>

namespace example {

struct NoDevice : std::runtime_error {
  NoDevice() : std::runtime_error("no RDMA device has an active port") {}
};

struct RemoteBuffer {
  uint64_t address;
  uint64_t key;
};

class Endpoint {
 public:
  struct Address {
    ibv_gid gid;
    uint32_t queue_pair;
    uint16_t lid;
    uint16_t mtu;
  };

  Endpoint() {
    open_active_port();
    pd_.reset(made(ibv_alloc_pd(device_.get()), "ibv_alloc_pd"));
    cq_.reset(made(ibv_create_cq(device_.get(), 4, nullptr, nullptr, 0), "ibv_create_cq"));
    ibv_qp_init_attr shape{};
    shape.send_cq = shape.recv_cq = cq_.get();
    shape.cap = {4, 1, 1, 1, 0};
    shape.qp_type = IBV_QPT_RC;
    shape.sq_sig_all = 1;
    qp_.reset(made(ibv_create_qp(pd(), &shape), "ibv_create_qp"));
  }

  [[nodiscard]] ibv_pd* pd() const { return pd_.get(); }
  [[nodiscard]] std::string device_name() const { return ibv_get_device_name(device_->device); }
  [[nodiscard]] Address address() const {
    return {gid_.gid, qp_->qp_num, port_.lid, static_cast<uint16_t>(port_.active_mtu)};
  }

  // The peer may be this endpoint itself.
  void connect(const Address& peer) {
    ibv_qp_attr qp{};
    qp.port_num = qp.ah_attr.port_num = port_number_;
    qp.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
    qp.path_mtu = std::min(port_.active_mtu, static_cast<ibv_mtu>(peer.mtu));
    qp.dest_qp_num = peer.queue_pair;
    qp.max_dest_rd_atomic = qp.max_rd_atomic = 1;
    qp.min_rnr_timer = 12;
    qp.timeout = 18;  // About a second, so that a busy emulated peer is not given up.
    qp.retry_cnt = qp.rnr_retry = 7;
    qp.ah_attr.dlid = peer.lid;
    qp.ah_attr.is_global = port_.link_layer == IBV_LINK_LAYER_ETHERNET;
    qp.ah_attr.grh.dgid = peer.gid;
    qp.ah_attr.grh.sgid_index = gid_.gid_index;
    qp.ah_attr.grh.hop_limit = 1;
    const auto enter = [&](ibv_qp_state state, int fields) {
      qp.qp_state = state;
      check(ibv_modify_qp(qp_.get(), &qp, IBV_QP_STATE | fields), "ibv_modify_qp");
    };
    enter(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    enter(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    enter(IBV_QPS_RTS, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                           IBV_QP_MAX_QP_RD_ATOMIC);
  }

  // Does one RDMA write or read, and waits for it.
  void transfer(ibv_wr_opcode operation, const void* local, uint32_t length, const ibv_mr* mr,
                RemoteBuffer remote) {
    ibv_sge piece{reinterpret_cast<uintptr_t>(local), length, mr->lkey};
    ibv_send_wr request{};
    request.opcode = operation;
    request.sg_list = &piece;
    request.num_sge = 1;
    request.wr.rdma = {remote.address, static_cast<uint32_t>(remote.key)};
    ibv_send_wr* refused = nullptr;
    check(ibv_post_send(qp_.get(), &request, &refused), "ibv_post_send");

    ibv_wc completion{};
    int count = 0;
    while (count == 0) count = ibv_poll_cq(cq_.get(), 1, &completion);
    if (count < 0) throw std::runtime_error("ibv_poll_cq failed");
    if (completion.status != IBV_WC_SUCCESS) {
      throw std::runtime_error(std::string("RDMA: ") + ibv_wc_status_str(completion.status));
    }
  }

 private:
  template <class Object>
  using Owned = std::unique_ptr<Object, int (*)(Object*)>;

  static void check(int error, const char* call) {
    if (error != 0) throw std::system_error(error, std::generic_category(), call);
  }
  template <class Object>
  static Object* made(Object* object, const char* call) {
    if (object == nullptr) throw std::system_error(errno, std::generic_category(), call);
    return object;
  }

  void open_active_port() {
    int count = 0;
    const std::unique_ptr<ibv_device* [], void (*)(ibv_device**)> devices {
      ibv_get_device_list(&count), ibv_free_device_list
    };
    for (int index = 0; index < count; ++index) {
      device_.reset(ibv_open_device(devices[index]));
      if (!device_) continue;
      for (port_number_ = 1; ibv_query_port(device_.get(), port_number_, &port_) == 0;
           ++port_number_) {
        if (port_.state == IBV_PORT_ACTIVE) return choose_gid();
      }
    }
    throw NoDevice();
  }

  // RoCE version 2 over IPv4 if the port has it, and else the first entry.
  void choose_gid() {
    check(ibv_query_gid(device_.get(), port_number_, 0, &gid_.gid), "ibv_query_gid");
    for (int index = 0; index < port_.gid_tbl_len; ++index) {
      ibv_gid_entry entry{};
      if (ibv_query_gid_ex(device_.get(), port_number_, index, &entry, 0) == 0 &&
          entry.gid_type == IBV_GID_TYPE_ROCE_V2 && entry.gid.global.subnet_prefix == 0) {
        gid_ = entry;
        return;
      }
    }
  }

  Owned<ibv_context> device_{nullptr, ibv_close_device};
  Owned<ibv_pd> pd_{nullptr, ibv_dealloc_pd};
  Owned<ibv_cq> cq_{nullptr, ibv_destroy_cq};
  Owned<ibv_qp> qp_{nullptr, ibv_destroy_qp};
  uint8_t port_number_ = 0;
  ibv_port_attr port_{};
  ibv_gid_entry gid_{};
};

}  // namespace example

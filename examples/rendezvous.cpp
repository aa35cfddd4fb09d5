// The large-message protocol of an MPI library. The sender announces its buffer and key, the
// receiver reads it by RDMA, and the sender then lets go. Buffers come from the heap or from
// alloc_mem; the protocol need not know which. Without RDMA hardware:
// tools/guest build/examples/rendezvous
#include <sys/mman.h>

#include <algorithm>
#include <iostream>
#include <map>
#include <memfeed/verbs.hpp>
#include <span>
#include <vector>

#include "endpoint.hpp"

namespace {

using Buffer = std::span<char>;

// The two control messages. A real library sends them over its eager channel.
struct ReadyToSend {
  example::RemoteBuffer buffer;
  uint32_t length;
  uint64_t request;
};
struct Finished {
  uint64_t request;
};

class Rank {
 public:
  void connect(const Rank& peer) { endpoint_.connect(peer.endpoint_.address()); }

  // MPI_Alloc_mem. Its memory is shared, so that ranks on the node could map it too. The cache
  // cannot watch such memory, but the library owns it and so can vouch for it.
  Buffer alloc_mem(size_t length) {
    void* pool = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (pool == MAP_FAILED) throw std::bad_alloc();
    cache_.keep(pool, length, rights);
    return {static_cast<char*>(pool), length};
  }

  // MPI_Free_mem. The promise is withdrawn before the pages go.
  void free_mem(Buffer pool) {
    cache_.drop(pool.data(), pool.size());
    munmap(pool.data(), pool.size());
  }

  // The region is held for as long as the peer may use its key.
  ReadyToSend start_send(Buffer message) {
    const memfeed::Region& region = sending_[++requests_] =
        cache_.acquire(message.data(), message.size(), MEMFEED_ACCESS_REMOTE_READ);
    return {{reinterpret_cast<uintptr_t>(message.data()), memfeed::verbs_mr(region)->rkey},
            static_cast<uint32_t>(message.size()),
            requests_};
  }

  Finished receive(Buffer room, const ReadyToSend& offer) {
    if (offer.length > room.size()) throw std::length_error("the message is too long");
    const memfeed::Region region = cache_.acquire(room.data(), offer.length, rights);
    endpoint_.transfer(IBV_WR_RDMA_READ, room.data(), offer.length, memfeed::verbs_mr(region),
                       offer.buffer);
    return {offer.request};
  }

  void finish_send(const Finished& finished) { sending_.erase(finished.request); }

  [[nodiscard]] uint64_t registrations() const { return cache_.stats().registrations; }

 private:
  // Keys are shared only between equal remote rights. With these, one serves both directions.
  static constexpr unsigned rights = MEMFEED_ACCESS_LOCAL_WRITE | MEMFEED_ACCESS_REMOTE_READ;

  example::Endpoint endpoint_;
  memfeed::Cache cache_ = memfeed::verbs_cache(endpoint_.pd());
  std::map<uint64_t, memfeed::Region> sending_;
  uint64_t requests_ = 0;
};

void deliver(Rank& sender, Buffer message, Rank& receiver, Buffer room, char content) {
  std::ranges::fill(message, content);
  sender.finish_send(receiver.receive(room, sender.start_send(message)));
  if (!std::ranges::equal(message, room)) throw std::runtime_error("wrong bytes arrived");
}

}  // namespace

int main() try {
  constexpr size_t length = 256 * 1024;
  constexpr char messages = 8;
  Rank left;
  Rank right;
  left.connect(right);
  right.connect(left);

  const Buffer pool = left.alloc_mem(messages * length);
  std::vector<char> heap(length);
  for (char index = 0; index < messages; ++index) {
    const Buffer slice = pool.subspan(index * length, length);
    deliver(right, heap, left, slice, index);
    deliver(left, slice, right, heap, static_cast<char>('a' + index));
  }
  left.free_mem(pool);

  std::cout << 2 * messages << " messages; registrations: " << left.registrations()
            << " for the pool, " << right.registrations() << " for the heap\n";
  return 0;
} catch (const std::exception& error) {
  std::cerr << "rendezvous: " << error.what() << '\n';
  return 1;
}

// Two processes play ping-pong by RDMA: the client writes a ping into the server's buffer, and
// reads the pong out of it. Both use ordinary heap memory, free it when they like, and leave
// registration to the cache. Without RDMA hardware: tools/guest build/examples/verbs-ping-pong
#include <malloc.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <memfeed/verbs.hpp>
#include <vector>

#include "endpoint.hpp"

namespace {

using Message = std::vector<uint32_t>;
constexpr uint32_t words = 64 * 1024, bytes = words * sizeof(uint32_t);
constexpr uint32_t games = 5, rallies_per_game = 10;

// Addresses and turns travel over a socket.
struct Channel {
  int socket;

  void send(const auto& value) const {
    if (::send(socket, &value, sizeof value, MSG_NOSIGNAL) < 0) lost();
  }
  template <class Value>
  [[nodiscard]] Value receive() const {
    Value value;
    if (recv(socket, &value, sizeof value, 0) != sizeof value) lost();
    return value;
  }
  void pass_turn() const { send('.'); }
  void await_turn() const { static_cast<void>(receive<char>()); }

  [[noreturn]] static void lost() { throw std::runtime_error("the other process has ended"); }
};

void expect(const Message& message, uint32_t value) {
  if (std::ranges::count(message, value) != words) throw std::runtime_error("wrong bytes arrived");
}

void serve(memfeed::Cache& cache, Channel channel, Message& ball, uint32_t ping) {
  const memfeed::Region region =
      cache.acquire(ball.data(), bytes, MEMFEED_ACCESS_REMOTE_WRITE | MEMFEED_ACCESS_REMOTE_READ);
  channel.send(example::RemoteBuffer{reinterpret_cast<uintptr_t>(ball.data()),
                                     memfeed::verbs_mr(region)->rkey});
  channel.await_turn();
  expect(ball, ping);
  std::ranges::fill(ball, ~ping);
  channel.pass_turn();
  channel.await_turn();  // The region is held for as long as the client uses its key.
}

void rally(memfeed::Cache& cache, example::Endpoint& endpoint, Channel channel, Message& ball,
           uint32_t ping) {
  const memfeed::Region region = cache.acquire(ball.data(), bytes, MEMFEED_ACCESS_LOCAL_WRITE);
  const auto server = channel.receive<example::RemoteBuffer>();
  std::ranges::fill(ball, ping);
  endpoint.transfer(IBV_WR_RDMA_WRITE, ball.data(), bytes, memfeed::verbs_mr(region), server);
  channel.pass_turn();
  channel.await_turn();
  endpoint.transfer(IBV_WR_RDMA_READ, ball.data(), bytes, memfeed::verbs_mr(region), server);
  channel.pass_turn();
  expect(ball, ~ping);
}

int play(bool is_server, Channel channel) try {
  example::Endpoint endpoint;
  channel.send(endpoint.address());
  endpoint.connect(channel.receive<example::Endpoint::Address>());
  memfeed::Cache cache = memfeed::verbs_cache(endpoint.pd());

  uint32_t ping = 0;
  for (uint32_t game = 0; game < games; ++game) {
    malloc_trim(0);  // The last game's pages go, so this ball has new pages at an old address.
    Message ball(words);
    for (uint32_t count = 0; count < rallies_per_game; ++count) {
      if (is_server) {
        serve(cache, channel, ball, ++ping);
      } else {
        rally(cache, endpoint, channel, ball, ++ping);
      }
    }
  }

  const memfeed::CacheStats stats = cache.stats();
  std::cout << (is_server ? "server: " : "client: ") << ping << " rallies, " << stats.hits
            << " hits, " << stats.registrations << " registrations\n";
  return 0;
} catch (const std::exception& error) {
  std::cerr << std::string(is_server ? "server: " : "client: ") + error.what() + '\n';
  return 1;
}

}  // namespace

int main() {
  int sockets[2];
  const pid_t server = socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) == 0 ? fork() : -1;
  if (server < 0) {
    perror("verbs-ping-pong");
    return 1;
  }
  const bool is_server = server == 0;
  close(sockets[is_server ? 0 : 1]);
  const Channel channel{sockets[is_server ? 1 : 0]};
  const int result = play(is_server, channel);
  close(channel.socket);

  int server_status = 0;
  if (!is_server) waitpid(server, &server_status, 0);
  return result != 0 || server_status != 0 ? 1 : 0;
}

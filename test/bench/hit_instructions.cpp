// Usage: hit-instructions RECORD BUILD
// Single-steps one acquire and release, and compares the count with BUILD's line in RECORD.
// Valgrind would count too, but memfeed runs at another level there.
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <iostream>

#include "test/bench/peers/memfeed.hpp"

namespace bench {
namespace {

// The steps between the two stops are the hits and a fixed amount.
[[gnu::noinline]] void hit_between_stops(Memfeed& peer, std::byte* buffer, int hits) {
  asm("" : "+r"(hits));  // Or the compiler would make a copy for each count.
  kill(getpid(), SIGUSR1);
  for (; hits != 0; --hits) use(peer, buffer, page);
  kill(getpid(), SIGUSR1);
}

void be_traced() {
  Registrar registrar;
  Memfeed peer(registrar, unlimited);
  std::byte* const buffer = reserve(page);
  require(signal(SIGUSR1, SIG_IGN) != SIG_ERR, "signal failed");
  hit_between_stops(peer, buffer, 10);
  if (ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) != 0) skip("ptrace is not allowed here");
  hit_between_stops(peer, buffer, 1);
  hit_between_stops(peer, buffer, 2);
  require(!peer.caches() || registrar.pins() == 1, "a hit missed");
}

// Returns the signal that stopped the child, or 0 once it has ended well.
int next_stop(pid_t child) {
  int status = 0;
  require(waitpid(child, &status, 0) == child && !WIFSIGNALED(status), "the child crashed");
  if (WIFSTOPPED(status)) return WSTOPSIG(status);
  if (WEXITSTATUS(status) != 0) _exit(WEXITSTATUS(status));
  return 0;
}

long steps_between_stops(pid_t child) {
  require(next_stop(child) == SIGUSR1, "the child did not stop");
  long steps = 0;
  do {
    require(ptrace(PTRACE_SINGLESTEP, child, nullptr, nullptr) == 0, "cannot single-step");
    ++steps;
  } while (next_stop(child) == SIGTRAP);
  require(ptrace(PTRACE_CONT, child, nullptr, nullptr) == 0, "cannot resume");
  return steps;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  using namespace bench;
  require(argc == 3, "usage: RECORD BUILD");
  const pid_t child = fork();
  require(child >= 0, "fork failed");
  if (child == 0) {
    be_traced();
    _exit(0);
  }
  const long one = steps_between_stops(child);
  const long count = steps_between_stops(child) - one;
  require(next_stop(child) == 0, "the child did not end");

  const std::string path = argv[1];
  const std::string build = std::string(argv[2]) + ' ';
  const std::string measured = build + std::to_string(count);
  std::cout << measured << std::endl;
  std::ifstream record(path);
  require(record.is_open(), "the record cannot be read");
  for (std::string line; std::getline(record, line);) {
    if (line == measured) return 0;
    if (line.starts_with(build)) {
      std::cerr << path << " says '" << line << "'. If the change is meant, record it there.\n";
      return 1;
    }
  }
  skip(path + " has no line for this build");
}

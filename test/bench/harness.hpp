// What a worker needs around its workload: parameters, memory, timing, and the driver's protocol.
//
// A worker is run as `bench-PEER WORKLOAD [NAME=NUMBER]...`. It prints "ready", and then answers
// each line on its input with one round's figure, so that the driver can make peers take turns.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <map>
#include <string>

namespace bench {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Nanoseconds = std::chrono::duration<double, std::nano>;

inline constexpr std::size_t page = 4096, kib = 1024, mib = 1024 * kib, gib = 1024 * mib;

[[noreturn]] void fail(const std::string& why);
// Out of line, so that a check in a timed loop does not keep its caller from being inlined.
[[noreturn, gnu::noinline, gnu::cold]] inline void fail(const char* why) { fail(std::string(why)); }
[[noreturn]] void skip(const std::string& why);

inline void require(bool holds, const char* otherwise) {
  if (!holds) [[unlikely]] {
    fail(otherwise);
  }
}

// A program's main: applies the parameters that shape the whole process, and runs the workload.
int run(int argc, char** argv, const std::map<std::string, void (*)()>& workloads);
std::size_t parameter(const std::string& name, std::size_t fallback);

// The time that shared libraries' constructors took. UCX installs its hooks there.
Nanoseconds constructors_time();

void serve(const std::function<double()>& round);

// Untouched private memory, with a guard on each side that keeps it a mapping of its own.
std::byte* reserve(std::size_t length);

// The plain calls, for workloads that time them.
std::byte* map(std::size_t length);
void unmap(std::byte* address, std::size_t length);
void discard(std::byte* address, std::size_t length);
void touch(std::byte* address, std::size_t length);

// A system call that no hook sees.
long unhooked(long number, const void* address, std::size_t length, long third = 0);

std::size_t resident_bytes();

// Does the operation `count` times.
using Batch = std::function<void(std::size_t count)>;

// Times batches of about a millisecond. Their lower quartile leaves out those that were preempted.
class Timer {
 public:
  explicit Timer(Batch batch, Clock::duration least = 500us)
      : batch_(std::move(batch)), least_(least) {}

  // Nanoseconds for one operation.
  double operator()();
  // The same, less the time of one `baseline` operation. Their batches alternate.
  double less(const Batch& baseline);

  [[nodiscard]] std::size_t operations() const { return operations_; }

 private:
  Batch batch_;
  Clock::duration least_;
  std::size_t count_ = 1, operations_ = 0;
};

// Runs `work` on that many threads at once, spread over the cores. Returns the wall time.
Nanoseconds run_team(std::size_t threads, const std::function<void(std::size_t thread)>& work);

// Nanoseconds of one core for one operation, while all the threads repeat it. Only the first
// `timed` of them count: the rest are there to disturb.
double time_team(std::size_t threads, std::size_t timed,
                 const std::function<void(std::size_t thread, std::size_t count)>& batch);

}  // namespace bench

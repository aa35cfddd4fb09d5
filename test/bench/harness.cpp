#include "test/bench/harness.hpp"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <set>
#include <span>
#include <thread>
#include <utility>
#include <vector>

namespace bench {
namespace {

struct Parameters {
  std::map<std::string, std::size_t> values;
  std::set<std::string> unread;
};

Parameters& parameters() {
  static Parameters all;
  return all;
}

Clock::time_point before_constructors, after_constructors;
[[gnu::section(".preinit_array"), gnu::used]] void (*const note_the_time)() = [] {
  before_constructors = Clock::now();
};

// Leaves a gap above the new mappings, so that later ones come last in /proc/self/maps.
void add_mappings(std::size_t count) {
  std::byte* const gap = reserve(64 * mib);
  std::byte* const crowd = reserve(count * page);
  for (std::size_t i = 0; i < count; i += 2) {
    require(mprotect(crowd + i * page, page, PROT_READ) == 0, "vm.max_map_count is too low");
  }
  unmap(gap, 64 * mib);
}

// Answers as kernels before 6.11 do.
void hide_procmap_query() {
  constexpr std::uint32_t procmap_query = _IOC(_IOC_READ | _IOC_WRITE, 'f', 17, 104);
  std::array<sock_filter, 6> code{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[1])),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, procmap_query, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOTTY),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog program{code.size(), code.data()};
  require(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
              prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0,
          "cannot install a seccomp filter");
}

std::vector<int> allowed_cores() {
  cpu_set_t set;
  require(sched_getaffinity(0, sizeof set, &set) == 0, "sched_getaffinity failed");
  std::vector<int> cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &set)) cores.push_back(core);
  }
  return cores;
}

void bind_to(const std::vector<int>& cores) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int core : cores) CPU_SET(core, &set);
  require(sched_setaffinity(0, sizeof set, &set) == 0, "sched_setaffinity failed");
}

double quartile(std::vector<double>& samples, std::size_t which) {
  std::sort(samples.begin(), samples.end());
  return samples[samples.size() * which / 4];
}

Nanoseconds time_of(const Batch& batch, std::size_t count) {
  const auto begin = Clock::now();
  batch(count);
  return Clock::now() - begin;
}

}  // namespace

void fail(const std::string& why) {
  std::cerr << program_invocation_short_name << ": " << why << '\n';
  _exit(1);
}

void skip(const std::string& why) {
  std::cerr << program_invocation_short_name << ": skipped: " << why << '\n';
  _exit(77);
}

int run(int argc, char** argv, const std::map<std::string, void (*)()>& workloads) try {
  after_constructors = Clock::now();
  require(argc > 1, "usage: WORKLOAD [NAME=NUMBER]...");
  for (const std::string argument : std::span(argv + 2, argv + argc)) {
    const std::size_t equals = argument.find('=');
    require(equals != std::string::npos, "a parameter is written NAME=NUMBER");
    parameters().values[argument.substr(0, equals)] = std::stoull(argument.substr(equals + 1));
    parameters().unread.insert(argument.substr(0, equals));
  }
  if (const std::size_t count = parameter("mappings", 0); count != 0) add_mappings(count);
  if (parameter("procmap_query", 1) == 0) hide_procmap_query();
  if (parameter("one_core", 0) != 0) bind_to({allowed_cores().back()});
  const auto workload = workloads.find(argv[1]);
  if (workload == workloads.end()) fail(std::string("unknown workload ") + argv[1]);
  workload->second();
  if (!parameters().unread.empty()) fail("unknown parameter " + *parameters().unread.begin());
  return 0;
} catch (const std::exception& error) {
  fail(error.what());
}

std::size_t parameter(const std::string& name, std::size_t fallback) {
  parameters().unread.erase(name);
  const auto found = parameters().values.find(name);
  return found == parameters().values.end() ? fallback : found->second;
}

Nanoseconds constructors_time() { return after_constructors - before_constructors; }

void serve(const std::function<double()>& round) {
  std::cout << "ready" << std::endl;
  for (std::string line; std::getline(std::cin, line);) {
    alarm(120);  // A round that hangs ends the process.
    std::cout << round() << std::endl;
    alarm(0);
  }
}

std::byte* reserve(std::size_t length) {
  void* const all = mmap(nullptr, length + 2 * page, PROT_NONE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(all != MAP_FAILED, "cannot reserve addresses");
  std::byte* const inner = static_cast<std::byte*>(all) + page;
  require(mprotect(inner, length, PROT_READ | PROT_WRITE) == 0, "overcommit is refused");
  return inner;
}

std::byte* map(std::size_t length) {
  void* const address = mmap(nullptr, length, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(address != MAP_FAILED, "mmap failed");
  return static_cast<std::byte*>(address);
}

void unmap(std::byte* address, std::size_t length) {
  require(munmap(address, length) == 0, "munmap failed");
}

void discard(std::byte* address, std::size_t length) {
  require(madvise(address, length, MADV_DONTNEED) == 0, "madvise failed");
}

// Aligned alike in every peer's program: where this loop lies changes a page fault's time by 8%.
[[gnu::aligned(64)]] void touch(std::byte* address, std::size_t length) {
  for (std::size_t at = 0; at < length; at += page) {
    *static_cast<volatile std::byte*>(address + at) = std::byte{1};
  }
}

long unhooked(long number, const void* address, std::size_t length, long third) {
#if defined(__x86_64__)
  asm volatile("syscall"
               : "+a"(number)
               : "D"(address), "S"(length), "d"(third)
               : "rcx", "r11", "memory");
  return number;
#else
  skip("unhooked calls are written for x86-64 only");
#endif
}

std::size_t resident_bytes() {
  std::size_t total = 0;
  std::size_t resident = 0;
  std::ifstream("/proc/self/statm") >> total >> resident;
  return resident * static_cast<std::size_t>(getpagesize());
}

double Timer::operator()() {
  return less([](std::size_t) {});
}

double Timer::less(const Batch& baseline) {
  // Virtual cores differ in speed from moment to moment, so all peers are timed on the same one.
  const std::vector<int> cores = allowed_cores();
  bind_to({cores.back()});
  std::vector<double> times;
  std::vector<double> baseline_times;
  const auto end = Clock::now() + 12ms;
  while (times.size() < 3 || Clock::now() < end) {
    const Nanoseconds time = time_of(batch_, count_);
    operations_ += count_;
    if (time < least_) {
      count_ *= 2;
      require(count_ != 0, "the compiler has removed the work");
      continue;
    }
    times.push_back(time.count() / static_cast<double>(count_));
    baseline_times.push_back(time_of(baseline, count_).count() / static_cast<double>(count_));
  }
  bind_to(cores);
  return quartile(times, 1) - quartile(baseline_times, 1);
}

Nanoseconds run_team(std::size_t threads, const std::function<void(std::size_t)>& work) {
  const std::vector<int> cores = allowed_cores();
  std::vector<Clock::time_point> begins(threads);
  std::vector<Clock::time_point> ends(threads);
  std::atomic<std::size_t> arrived = 0;
  std::vector<std::jthread> team;
  for (std::size_t i = 0; i < threads; ++i) {
    team.emplace_back([&, i] {
      bind_to({cores[i % cores.size()]});
      // libfabric deadlocks if a thread's first malloc, which makes an arena, comes inside a miss.
      void* volatile first = std::malloc(1);
      std::free(first);
      // A thread that slept here would start late, and leave the others without contention.
      for (++arrived; arrived < threads;) {
        if (threads > cores.size()) std::this_thread::yield();
      }
      begins[i] = Clock::now();
      work(i);
      ends[i] = Clock::now();
    });
  }
  team.clear();
  return *std::max_element(ends.begin(), ends.end()) -
         *std::min_element(begins.begin(), begins.end());
}

double time_team(std::size_t threads, std::size_t timed,
                 const std::function<void(std::size_t, std::size_t)>& batch) {
  const std::size_t cores = std::min(threads, allowed_cores().size());
  // Threads that outnumber the cores never all run at once, so they have one long window.
  const bool crowded = threads > cores;
  const Clock::duration window = crowded ? 100ms : 500us;
  const int windows = crowded ? 1 : 24;
  std::vector<double> times;
  while (times.empty()) {
    std::vector<std::vector<std::size_t>> done(threads, std::vector<std::size_t>(windows));
    const auto begin = Clock::now() + (crowded ? 20ms : 1ms);
    run_team(threads, [&](std::size_t thread) {
      std::size_t count = 1;
      for (auto last = Clock::now();;) {
        batch(thread, count);
        const auto now = Clock::now();
        if (now >= begin + windows * window) break;
        if (now >= begin) done[thread][(now - begin) / window] += count;
        if (now - std::exchange(last, now) < 10us) count *= 2;
      }
    });
    for (int i = 0; i < windows; ++i) {
      std::size_t total = 0;
      std::size_t active = 0;
      for (std::size_t thread = 0; thread < threads; ++thread) {
        if (thread < timed) total += done[thread][i];
        if (done[thread][i] != 0) ++active;
      }
      // Where other work took a core for the whole window, there was no contention to measure.
      if (active < cores) continue;
      times.push_back(Nanoseconds(window * std::min(cores, timed)).count() / total);
    }
  }
  return quartile(times, 2);
}

}  // namespace bench

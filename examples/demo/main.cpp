// The program behind tools/demo: one job, run three ways under the allocator that is loaded.
//   demo device       finds a device that works, and prints "verbs" or "uring"
//   demo verbs|uring  prints the table; fails if a way that must be right was not
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <chrono>
#include <cinttypes>
#include <cstring>
#include <map>

#include "allocator.hpp"
#include "device.hpp"

namespace {

using Clock = std::chrono::steady_clock;
using demo::message_bytes;

constexpr int phases = 5;
constexpr std::chrono::milliseconds phase_time{150};
constexpr size_t buffers_per_phase = 4, buffer_bytes = 256 * 1024;

enum class Way { no_cache, no_feed, with_memfeed };

struct Tally {
  uint64_t transfers = 0, wrong = 0;
  Clock::duration registering{}, transferring{};
};

std::unique_ptr<demo::Device> open_device(std::string_view kind) {
  if (kind == "verbs") return std::make_unique<demo::VerbsDevice>();
  return std::make_unique<demo::UringDevice>();
}

// Whole pages in the middle: allocators keep records at a block's edges, and some vary its offset.
uint64_t* message_in(std::vector<uint64_t>& buffer) {
  const auto middle = reinterpret_cast<uintptr_t>(&buffer[buffer.size() / 2]);
  return reinterpret_cast<uint64_t*>(middle - middle % getpagesize());
}

class Job {
 public:
  Job(Way way, demo::Device& device) : way_(way), device_(device), cache_(device.make_cache()) {}

  void run_phase() {
    std::array<std::vector<uint64_t>, buffers_per_phase> buffers;
    for (auto& buffer : buffers) buffer.resize(buffer_bytes / sizeof(uint64_t));
    const auto end = Clock::now() + phase_time;
    do {
      for (auto& buffer : buffers) transfer(message_in(buffer));
    } while (Clock::now() < end);
  }

  void transfer(uint64_t* message) {
    std::fill_n(message, message_bytes / sizeof *message, ++tally_.transfers);
    const auto start = Clock::now();
    memfeed::Region hold;
    const memfeed::Region& region = registration_for(message, hold);
    const auto registered = Clock::now();
    const void* arrived = device_.send(message, region);
    const auto sent = Clock::now();
    hold.reset();
    tally_.registering += (registered - start) + (Clock::now() - sent);
    tally_.transferring += sent - registered;
    if (std::memcmp(arrived, message, message_bytes) != 0) ++tally_.wrong;
  }

  [[nodiscard]] const Tally& tally() const { return tally_; }
  [[nodiscard]] memfeed::CacheStats stats() const { return cache_.stats(); }

 private:
  // acquire_once is a plain registration, which lasts as long as its region.
  const memfeed::Region& registration_for(const void* message, memfeed::Region& hold) {
    if (way_ == Way::with_memfeed) return hold = cache_.acquire(message, message_bytes);
    memfeed::Region& region = way_ == Way::no_feed ? by_address_[message] : hold;
    if (!region) region = cache_.acquire_once(message, message_bytes);
    return region;
  }

  Way way_;
  demo::Device& device_;
  memfeed::Cache cache_;
  std::map<const void*, memfeed::Region> by_address_;
  Tally tally_;
};

bool print_row(const char* kind, Way way, const char* name) {
  if (way != Way::with_memfeed) setenv("MEMFEED_CACHE", "off", 1);
  const auto device = open_device(kind);
  Job job(way, *device);
  for (int phase = 0; phase < phases; ++phase) {
    job.run_phase();
    demo::return_free_pages();
  }

  const Tally& tally = job.tally();
  const memfeed::CacheStats stats = job.stats();
  const auto each = [&](Clock::duration total) {
    return std::chrono::duration<double, std::micro>(total).count() /
           static_cast<double>(tally.transfers);
  };
  std::printf("  %-16s %9" PRIu64 " %9" PRIu64 " %13" PRIu64 " %11.2f us %9.2f us  %s\n", name,
              tally.transfers, tally.wrong, stats.registrations, each(tally.registering),
              each(tally.registering + tally.transferring), tally.wrong == 0 ? "right" : "CORRUPT");
  if (way == Way::with_memfeed && stats.level != MEMFEED_LEVEL_FULL) {
    std::printf("  memfeed is at level %s: %s\n", memfeed_level_name(stats.level), stats.reason);
  }
  return tally.wrong == 0 || way == Way::no_feed;
}

// Each way starts from the same heap, and only memfeed's has hooks.
bool succeeds_in_child(const auto& work) {
  std::fflush(stdout);
  const pid_t child = fork();
  if (child == 0) {
    bool succeeded = false;
    try {
      succeeded = work();
    } catch (const std::exception& error) {
      std::fprintf(stderr, "demo: %s\n", error.what());
    }
    std::fflush(stdout);
    _exit(succeeded ? 0 : 1);
  }
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) < 0) return false;
  if (WIFSIGNALED(status)) std::fprintf(stderr, "demo: %s\n", strsignal(WTERMSIG(status)));
  return status == 0;
}

bool print_table(const char* kind) {
  std::printf("malloc from %s\n  %-16s %9s %9s %13s %14s %12s\n", demo::allocator_name().c_str(),
              "", "transfers", "wrong", "registrations", "registering", "in all");
  const auto row = [&](Way way, const char* name) {
    return succeeds_in_child([&] { return print_row(kind, way, name); });
  };
  bool right = row(Way::no_cache, "no cache");
  right &= row(Way::no_feed, "cache, no feed");
  right &= row(Way::with_memfeed, "memfeed");
  return right;
}

bool announce_if_working(const char* kind) {
  return succeeds_in_child([&] {
    const auto device = open_device(kind);
    std::vector<uint64_t> message(message_bytes / sizeof(uint64_t));
    Job(Way::no_cache, *device).transfer(message.data());
    std::fprintf(stderr, "demo: using %s\n", device->describe().c_str());
    return std::puts(kind) >= 0;
  });
}

}  // namespace

int main(int argc, char** argv) {
  // io_uring charges a whole huge page for a part of one, and 8 MiB of memlock holds only four.
  prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
  const std::string_view request = argc == 2 ? argv[1] : "";
  if (request == "device")
    return announce_if_working("verbs") || announce_if_working("uring") ? 0 : 1;
  if (request == "verbs" || request == "uring") return print_table(argv[1]) ? 0 : 1;
  std::fputs("usage: demo device|verbs|uring\n", stderr);
  return 2;
}

// The memory that the command shares with the agent in each traced process. Agents put fixed-size
// events in; the command takes them out, so they outlive a crash. All zero is its empty state.
#pragma once

#include <linux/futex.h>
#include <memfeed/observe.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <climits>
#include <cstring>
#include <ctime>

namespace memfeed::cli {

// The command's word to the agent. They are not settings, and so lack the settings' prefix.
inline constexpr const char* spool_variable = "_MEMFEED_SPOOL";  // A path to the spool.
inline constexpr const char* stats_variable = "_MEMFEED_STATS";  // A pid, then a label.

inline uint64_t nanoseconds_now(clockid_t clock = CLOCK_MONOTONIC) {
  timespec now{};
  clock_gettime(clock, &now);
  return static_cast<uint64_t>(now.tv_sec) * 1'000'000'000 + now.tv_nsec;
}

inline pid_t thread_id() { return static_cast<pid_t>(syscall(SYS_gettid)); }

// libc's nanosleep is a cancellation point.
inline void nap(long nanoseconds) {
  const timespec pause{0, nanoseconds};
  syscall(SYS_nanosleep, &pause, nullptr);
}

// A place in an ELF file, which still means something once the process is gone.
struct Frame {
  uint64_t file : 16;     // Index in Spool::files; 0 if the code is in no file.
  uint64_t address : 48;  // As the file numbers it.
};

// A record of the library's, with what its pointers cannot carry to another process.
struct Record : memfeed_record {
  static constexpr unsigned process_started = 0;  // The other kinds are MEMFEED_RECORD_*.

  uint64_t time;
  pid_t pid, tid;
  std::array<char, 24> call_name, thread_name;
};

struct Event : Record {
  uint32_t depth;
  std::array<Frame, 48> frames;
};

// Hits are too many to be events.
struct alignas(64) Tally {
  std::atomic<pid_t> pid;
  std::atomic<uint64_t> hits, misses, time;  // The time is that of the last acquire.
};

// Producers are many, and any may be stopped or killed halfway. So a slot's state alone says who
// owns it, and tickets only give the order: a slot that is late is passed over, never torn.
struct Spool {
  static constexpr uint64_t this_layout = 0x32'6c'6f'6f'70'73'66'6d;  // "mfspool2"
  static constexpr uint64_t capacity = 8192;
  enum State : uint32_t { empty, writing, full };
  struct Slot {
    std::atomic<State> state;
    Event event;
  };
  struct File {
    std::atomic<bool> ready;
    std::array<char, PATH_MAX> path;
  };

  uint64_t layout;
  bool stacks, diagnose;
  std::atomic<bool> closed, without_sites;
  std::atomic<uint32_t> doorbell, tallies_used, files_used;
  std::atomic<uint64_t> lost, gave_up_at;
  std::atomic<uint64_t> lost_at;  // The time of the first loss since the command cleared it.
  alignas(64) std::atomic<uint64_t> head;
  alignas(64) std::atomic<uint64_t> tail;
  std::array<Slot, capacity> slots;
  std::array<Tally, 65536> tallies;  // Untouched pages of these two cost nothing.
  std::array<File, 4096> files;

  // Operations on the counters are sequentially consistent: beside a syscall that costs nothing.
  void ring() {
    ++doorbell;
    syscall(SYS_futex, &doorbell, FUTEX_WAKE, 1, nullptr);
  }

  void put(const Event& event) {
    for (int attempt = 0; attempt < 8 && wait_for_room(); ++attempt) {
      const uint64_t ticket = head++;
      Slot& slot = slots[ticket % capacity];
      // Acquire pairs with take(): the last event has been copied out.
      State expected = empty;
      if (!slot.state.compare_exchange_strong(expected, writing, std::memory_order_acquire)) {
        continue;
      }
      slot.event = event;
      slot.state.store(full, std::memory_order_release);  // Publishes the event to take().
      if (ticket % (capacity / 4) == 0) ring();
      return;
    }
    lose();
  }

  void lose() {
    uint64_t cleared = 0;
    lost_at.compare_exchange_strong(cleared, nanoseconds_now());
    ++lost;
  }

  bool take(uint64_t ticket, Event& event) {
    Slot& slot = slots[ticket % capacity];
    if (slot.state.load(std::memory_order_acquire) != full) return false;  // Pairs with put().
    event = slot.event;
    event.call_name.back() = event.thread_name.back() = '\0';  // The program can write here too.
    slot.state.store(empty, std::memory_order_release);        // Hands the slot back to put().
    return true;
  }

 private:
  // A reader that is behind is waited for. One that has stopped costs two seconds, once.
  bool wait_for_room() {
    for (uint64_t began = 0;;) {
      const uint64_t taken = tail;
      if (head - taken < capacity) return true;
      if (closed || gave_up_at == taken + 1) return false;
      if (began == 0) began = nanoseconds_now();
      if (nanoseconds_now() - began > 2'000'000'000) gave_up_at = taken + 1;
      nap(200'000);
    }
  }
};

}  // namespace memfeed::cli

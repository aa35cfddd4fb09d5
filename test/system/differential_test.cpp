// The same random calls, many with bad arguments, go to an unpatched libc in one process and
// through memfeed's hooks in another. Results, errno and the memory afterwards must be the same.
#include <dlfcn.h>
#include <sys/ioctl.h>
#include <sys/shm.h>
#include <sys/uio.h>

#include <array>
#include <climits>
#include <random>
#include <span>

#include "test/support/subjects.hpp"

namespace memfeed::test {
namespace {

constexpr std::size_t pages = 16, steps = 2000;

struct Outcome {
  char call[160];
  long result;
  int error;
  std::uint64_t memory;  // for each page: whether it is mapped, and whether it kept its contents
};

class Script {
 public:
  // `library` is where functions are looked up.
  Script(void* library, char* memory, int segment)
      : library_(library), memory_(memory), segment_(segment) {}

  void step(Outcome& outcome) {
    outcome_ = &outcome;
    // Each step starts from one whole mapping, whose shape no kernel's merging decides.
    map(pages * page, read_write, anonymous | MAP_FIXED, -1, memory_);
    for (std::size_t index = 0; index < pages; ++index) memory_[index * page] = 1;
    if (prepare) prepare();
    const long hole = any<long>({-1, -1, -1, 3, 9});
    if (hole >= 0) munmap(memory_ + hole * page, page);
    random_call();
    for (std::size_t index = 0; index < pages; ++index) {
      char first = 0;
      const iovec local{&first, 1}, remote{memory_ + index * page, 1};
      const bool readable = process_vm_readv(getpid(), &local, 1, &remote, 1, 0) == 1;
      outcome.memory = outcome.memory << 2 | readable << 1 | (first == 1);
    }
  }

  std::function<void()> prepare;

 private:
  template <class T>
  T any(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }

  long address() {
    const long valid = number(memory_ + random_() % (pages / 2) * page);
    return any<long>({valid, valid, valid, valid, valid, valid + 1, -long(page), 1L << 62});
  }

  long length() {
    const long valid = (1 + random_() % (pages / 2)) * page;
    return any<long>({valid, valid, valid, valid, valid - 1, 0, -1, -long(page)});
  }

  long advice() {
    return any<long>({MADV_DONTNEED, MADV_DONTNEED, MADV_NORMAL, MADV_REMOVE, MADV_DONTFORK,
                      madv_dontneed_locked, madv_guard_install, madv_populate_write, -1, 9999});
  }

  // Calls libc's function of that name, or syscall(). `Result` is the function's type of result.
  template <class Result>
  long call(const char* name, long syscall_number, std::array<long, 6> with) {
    if (name == nullptr || (syscall_number >= 0 && random_() % 3 == 0)) {
      return record<long>("syscall",
                          {syscall_number, with[0], with[1], with[2], with[3], with[4], with[5]});
    }
    return record<Result>(name, {with[0], with[1], with[2], with[3], with[4], with[5]});
  }

  template <class Result>
  long record(const char* name, std::array<long, 7> with) {
    std::snprintf(outcome_->call, sizeof outcome_->call, "%s(%#lx, %#lx, %#lx, %#lx, %#lx, %#lx)",
                  name, with[0], with[1], with[2], with[3], with[4], with[5]);
    const auto function = reinterpret_cast<Result (*)(...)>(dlsym(library_, name));
    errno = EDOM;  // which a call that succeeds must leave
    outcome_->result = function(with[0], with[1], with[2], with[3], with[4], with[5], with[6]);
    outcome_->error = errno;
    return outcome_->result;
  }

  // Where the kernel puts a mapping differs from process to process.
  void forget_placement(long result, long size) {
    if (result == -1 || std::uintptr_t(result) - number(memory_) < pages * page) return;
    munmap(reinterpret_cast<void*>(result), size);
    outcome_->result = 1;
  }

  void random_call() {
    const long start = address(), size = length();
    switch (random_() % 10) {
      case 0:
        call<int>("munmap", SYS_munmap, {start, size});
        break;
      case 1:
        call<int>("madvise", SYS_madvise, {start, size, advice()});
        break;
      case 2:
        call<int>("posix_madvise", -1, {start, size, advice()});
        break;
      case 3: {
        const long flags = any<long>({anonymous | MAP_FIXED, anonymous | MAP_FIXED_NOREPLACE,
                                      MAP_PRIVATE | MAP_FIXED, MAP_FIXED | MAP_ANONYMOUS});
        call<long>(any({"mmap", "mmap64"}), SYS_mmap,
                   {start, size, read_write, flags, -1, any<long>({0, 0, 1})});
        break;
      }
      case 4:
      case 5: {
        constexpr long move = MREMAP_MAYMOVE;
        const long grown = length();
        const long flags = any<long>({0, move, move | MREMAP_FIXED, MREMAP_FIXED, 64});
        forget_placement(call<long>("mremap", SYS_mremap, {start, size, grown, flags, address()}),
                         grown);
        break;
      }
      case 6: {
        const long flags = any<long>({0, SHM_REMAP, SHM_REMAP | SHM_RND});
        call<long>("shmat", SYS_shmat, {any<long>({segment_, segment_, -1}), start, flags});
        if (random_() % 2 == 0) call<int>("shmdt", SYS_shmdt, {start});
        break;
      }
      case 7:
        call<int>("remap_file_pages", SYS_remap_file_pages, {start, size});
        break;
      case 8: {
        ranges_[1] = {reinterpret_cast<void*>(start), std::size_t(size)};
        const long list =
            any<long>({long(ranges_), long(ranges_), 0, 8, long(memory_ + pages * page - 8)});
        call<long>(nullptr, SYS_process_madvise,
                   {any<long>({self_, self_, -1}), list, any<long>({2, 2, 0, -1, 5000}), advice()});
        break;
      }
      default:
        switch (random_() % 4) {
          case 0:
            call<long>("sbrk", -1, {any<long>({LONG_MAX, LONG_MIN, 1L << 46})});
            break;
          case 1:
            call<int>("brk", -1, {-long(page)});
            break;
          case 2:
            call<int>("ioctl", SYS_ioctl, {any<long>({-1, self_}), any<long>({FIONREAD, FIOCLEX})});
            break;
          default:
            call<long>(nullptr, any<long>({-1, 9999, SYS_getppid}), {});
        }
    }
  }

  void* library_;
  char* memory_;
  int segment_;
  std::mt19937 random_{static_cast<unsigned>(run_options().seed)};
  Outcome* outcome_ = nullptr;
  int self_ = syscall(SYS_pidfd_open, getpid(), 0);
  iovec ranges_[2] = {{memory_ + (pages - 1) * page, page}, {}};
};

std::span<Outcome> shared_outcomes() {
  return {reinterpret_cast<Outcome*>(
              map(steps * sizeof(Outcome), read_write, MAP_SHARED | MAP_ANONYMOUS)),
          steps};
}

const CaseOn same(
    every_system(), "differential/results, errno and memory are as without memfeed", [] {
      char* memory = map_apart(pages * page);
      // An attachment keeps the segment alive until this process ends.
      const int segment = shmget(IPC_PRIVATE, 2 * page, 0600);
      REQUIRE(shmat(segment, nullptr, 0) != MAP_FAILED && shmctl(segment, IPC_RMID, nullptr) == 0);
      const auto expected = shared_outcomes(), actual = shared_outcomes();
      in_child([&] {
        Script script(dlopen("libc.so.6", RTLD_NOW | RTLD_NOLOAD), memory, segment);
        for (Outcome& outcome : expected) script.step(outcome);
      });
      in_child([&] {
        Cache cache(Device::counting);
        Script script(RTLD_DEFAULT, memory, segment);
        script.prepare = [&] {
          for (const int first : {1, 6}) cache.warm(memory + first * page, 2 * page);
        };
        for (Outcome& outcome : actual) script.step(outcome);
      });

      std::size_t failures = 0;
      const auto describe = [](const Outcome& outcome) {
        return std::to_string(outcome.result) + ", errno " + std::to_string(outcome.error) +
               ", memory " + std::to_string(outcome.memory);
      };
      for (std::size_t step = 0; step < steps; ++step) {
        const std::string without = describe(expected[step]), with = describe(actual[step]);
        if (with != without)
          FAIL(
              std::string(actual[step].call).append(" gave " + with).append(" and not " + without));
        failures += expected[step].error != EDOM;
      }
      REQUIRE(failures > steps / 10 && failures < steps - steps / 10);
    });

}  // namespace
}  // namespace memfeed::test

#include "lib/os.hpp"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <csignal>
#include <cstdlib>
#include <ctime>
#include <utility>

#include "lib/checkers.hpp"

namespace memfeed::os {

constinit std::atomic<Address> known_page_size{0};

Address ask_page_size() {
  const Address size = getauxval(AT_PAGESZ);
  known_page_size.store(size, std::memory_order_relaxed);
  return size;
}

namespace {

void* map_plainly(std::size_t size, int rights) {
  const long result =
      call(SYS_mmap, 0, size, rights, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (failed(result)) return nullptr;
  // Sparse tables must stay sparse. This also keeps them from merging with the program's memory.
  call(SYS_madvise, result, size, MADV_NOHUGEPAGE);
  return reinterpret_cast<void*>(result);
}

}  // namespace

void* map(std::size_t size, int rights) {
  // mlockall would fill a large table and charge for all of it. There it grows from an unlocked
  // page.
  if (void* page = size > std::size_t{256} << 10 ? map_plainly(page_size(), rights) : nullptr) {
    const bool is_locked = call(SYS_madvise, page, page_size(), MADV_DONTNEED) == -EINVAL;
    if (is_locked && call(SYS_munlock, page, page_size()) == 0) {
      const long grown = call(SYS_mremap, page, page_size(), size, MREMAP_MAYMOVE);
      if (!failed(grown)) return reinterpret_cast<void*>(grown);
    }
    unmap(page, page_size());
  }
  return map_plainly(size, rights);
}

void unmap(void* memory, std::size_t size) {
  if (memory != nullptr) call(SYS_munmap, memory, size);
}

// An asynchronous msync does nothing but look at the mappings.
bool has_hole(Range pages) {
  // Valgrind takes it for a read of every byte.
  if (is_under_valgrind())
    return call(SYS_madvise, pages.start, pages.size(), MADV_WILLNEED) == -ENOMEM;
  return call(SYS_msync, pages.start, pages.size(), MS_ASYNC) == -ENOMEM;
}

void wait(Futex& word, std::uint32_t expected, long nanoseconds) {
  const timespec timeout{0, nanoseconds};
  call(SYS_futex, &word, FUTEX_WAIT_PRIVATE, expected, nanoseconds != 0 ? &timeout : nullptr);
}

void wake(Futex& word, int threads) { call(SYS_futex, &word, FUTEX_WAKE_PRIVATE, threads); }

std::uint64_t now_in_nanoseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return static_cast<std::uint64_t>(now.tv_sec) * 1'000'000'000 + now.tv_nsec;
}

bool kernel_is_at_least(unsigned major, unsigned minor) {
  utsname system{};
  uname(&system);
  char* rest = nullptr;
  const unsigned long has_major = std::strtoul(system.release, &rest, 10);
  return has_major != major ? has_major > major : std::strtoul(rest + 1, nullptr, 10) >= minor;
}

std::string_view read_file(const char* path, char* buffer, std::size_t size) {
  const long file = call(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return {};
  const long count = call(SYS_read, file, buffer, size);
  call(SYS_close, file);
  return {buffer, static_cast<std::size_t>(std::max(count, 0L))};
}

int Descriptor::adopt(long result) {
  // The low numbers are the program's. Above 63 the kernel has to grow its table, which is slow.
  constexpr long lowest = 48;
  if (result >= 0 && result < lowest) {
    if (const long high = call(SYS_fcntl, result, F_DUPFD_CLOEXEC, lowest); high >= 0)
      call(SYS_close, std::exchange(result, high));
  }
  if (result < 0) return static_cast<int>(result);
  struct stat status {};
  fstat(static_cast<int>(result), &status);
  device_ = status.st_dev;
  inode_ = status.st_ino;
  // All eventfds and their kin have one inode. A signal that is never sent tells ours apart.
  // Relaxed: any number will do.
  static constinit std::atomic<unsigned> marks{0};
  if (call(SYS_fcntl, result, F_GETSIG) == 0)
    call(SYS_fcntl, result, F_SETSIG, 64 - marks.fetch_add(1, std::memory_order_relaxed) % 64);
  mark_ = call(SYS_fcntl, result, F_GETSIG);
  number_plus_one_.store(static_cast<int>(result) + 1, std::memory_order_relaxed);
  return 0;
}

bool Descriptor::is_still_ours() const {
  if (number() < 0) return false;
  const int saved = errno;
  struct stat status {};
  const bool open = fstat(number(), &status) == 0;
  errno = saved;
  return open && status.st_dev == device_ && status.st_ino == inode_ &&
         call(SYS_fcntl, number(), F_GETSIG) == mark_;
}

void Descriptor::close() {
  const int ours = is_still_ours() ? number() : -1;
  forget();
  if (ours >= 0) call(SYS_close, ours);
}

int start_thread(pthread_t& thread, const char* name, void* (*run)(void*), void* argument,
                 std::size_t stack_size) {
  pthread_attr_t small;
  pthread_attr_init(&small);
  const bool is_small = pthread_attr_setstacksize(&small, stack_size) == 0;
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  // Thread-local storage comes out of the stack, and may not fit a small one.
  int error = is_small ? pthread_create(&thread, &small, run, argument) : EINVAL;
  if (error == EINVAL) error = pthread_create(&thread, nullptr, run, argument);
  pthread_attr_destroy(&small);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (error != 0) return -error;
  int cancel_state = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  pthread_setname_np(thread, name);
  pthread_setcancelstate(cancel_state, nullptr);
  return 0;
}

void join_thread(pthread_t thread) {
  int cancel_state = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  pthread_join(thread, nullptr);
  pthread_setcancelstate(cancel_state, nullptr);
}

}  // namespace memfeed::os

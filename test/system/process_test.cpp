// What a program may do to its process while memfeed runs in it.
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/personality.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <thread>

#include "test/support/subjects.hpp"

namespace memfeed::test {
namespace {

// Until it is destroyed, maps, transfers and unmaps.
std::jthread keep_busy(Cache& cache) {
  return std::jthread([&cache](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      char* buffer = map(2 * page);
      cache.transfer(buffer, 2 * page);
      cache.key_for(buffer, page);
      munmap(buffer, 2 * page);
    }
  });
}

const CaseOn traceless(each_and_off(), "process/no thread or descriptor before or after", [] {
  const long descriptors = count_descriptors();
  REQUIRE(munmap(map(page), page) == 0);
  REQUIRE_THAT(process_status("Threads"), ==, 1);
  REQUIRE_THAT(status().level, ==, MEMFEED_LEVEL_OFF);
  Cache(Device::counting).require_working();
  if (this_system().level != MEMFEED_LEVEL_OFF) REQUIRE_THAT(memfeed_fd(Feed()), >=, 0);
  REQUIRE(eventually([] { return process_status("Threads") == 1; }));
  REQUIRE_THAT(count_descriptors(), ==, descriptors);
});

const CaseOn signals(each_level(), "process/memfeed's threads take no signal", [] {
  Cache cache;
  Feed feed;
  REQUIRE_THAT(memfeed_fd(feed), >=, 0);
  cache.require_working();
  sigset_t wanted, before;
  sigemptyset(&wanted);
  sigaddset(&wanted, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &wanted, &before);
  REQUIRE(sigisemptyset(&before));
  kill(getpid(), SIGTERM);
  cache.require_working();
  REQUIRE_THAT(sigwaitinfo(&wanted, nullptr), ==, SIGTERM);
});

// Without any, memfeed cannot know whether the registrar keeps pages from children.
bool has_hooks() {
  return this_system().has(MEMFEED_SOURCE_SITES) || this_system().has(MEMFEED_SOURCE_SYMBOLS);
}

const CaseOn forks(main_systems(), "process/fork and system among busy threads", [] {
  Cache cache;
  char* buffer = map_apart(4 * page);
  void* key = cache.warm(buffer, 4 * page);
  memfeed_region* held = cache.acquire(buffer, page);
  memfeed_region* held_longer = nullptr;
  REQUIRE_OK(memfeed_cache_acquire_once(cache, buffer, page, remote_write, &held_longer));
  const std::jthread busy[] = {keep_busy(cache), keep_busy(cache)};
  race(1, [&](unsigned) {
    in_child([&] {
      cache.device.before_deregister = [] { FAIL("the child deregisters its parent's region"); };
      memfeed_region* region = nullptr;
      REQUIRE_RESULT(memfeed_cache_acquire(cache, buffer, page, remote_write, &region), -ECHILD);
      cache.release(held);
      discard_unhooked(buffer, page);
      replace(buffer, 4 * page);
      Cache own;
      own.warm(buffer, page);
      own.require_working();
      cache.release(held_longer);
      memfeed_cache_destroy(cache);
    });
    REQUIRE_THAT(std::system("exit 3"), ==, 3 << 8);
    REQUIRE(cache.transfer(buffer, 4 * page) == key || !has_hooks());
  });
  cache.release(held);
  cache.release(held_longer);
  require_level_of_system();
  if (this_system().sees_unhooked()) discard_unhooked(buffer, page);
  cache.warm(buffer, 4 * page);
});

const CaseOn inherited(each_level(), "process/a child's cache does not revive its parent's", [] {
  Cache cache(Device::counting);
  char* buffer = map_apart(page);
  for (int use = 0; use < 5; ++use) cache.key_for(buffer, page);
  in_child([&] {
    Cache own;
    for (int use = 0; use < 5; ++use) own.key_for(buffer, page);
    memfeed_region* region = nullptr;
    REQUIRE_RESULT(memfeed_cache_acquire(cache, buffer, page, remote_write, &region), -ECHILD);
    region = own.acquire(buffer, page);
    REQUIRE_RESULT(memfeed_cache_destroy(own), -EBUSY);
    own.release(region);
  });
});

// As libibverbs does after ibv_fork_init.
const CaseOn dont_fork(
    main_systems(), "process/a child has the pages that only the cache kept from it", [] {
      Cache cache;
      char* buffer = map_apart(page);
      cache.device.before_register = [](char* pages, std::size_t length, unsigned) {
        return madvise(pages, length, MADV_DONTFORK);
      };
      cache.device.before_deregister = [&] { madvise(buffer, page, MADV_DOFORK); };
      race(1, [&](unsigned) {
        cache.warm(buffer, page);
        *buffer = 42;
        in_child([&] { REQUIRE(*buffer == 42); });
      });
    });

const CaseOn fork_under_lock(default_system(), "process/fork while holding the registrar's lock",
                             [] {
                               std::mutex registrar;
                               Cache cache;
                               char* buffer = map_apart(page);
                               cache.warm(buffer, page);
                               REQUIRE(madvise(buffer, page, MADV_DONTFORK) == 0);
                               cache.device.before_deregister = [&] {
                                 const std::lock_guard lock(registrar);
                               };
                               const std::lock_guard lock(registrar);
                               in_child([] {});
                             });

const CaseOn fork_beside_stuck(default_system(),
                               "process/a fork is not put off by a stuck registrar", [] {
                                 std::atomic<bool> is_stuck = false, may_go_on = false;
                                 Cache healthy, stuck;
                                 char* buffer = map_apart(page);
                                 stuck.key_for(map_apart(page), page);
                                 stuck.device.before_deregister = [&] {
                                   is_stuck = true;
                                   may_go_on.wait(false);
                                 };
                                 const std::jthread flusher([&] { memfeed_cache_flush(stuck); });
                                 REQUIRE(eventually([&] { return is_stuck.load(); }));
                                 Cache busy;
                                 const std::jthread churner = keep_busy(busy);
                                 for (int round = 0; round < 2; ++round) {
                                   healthy.warm(buffer, page);
                                   REQUIRE(madvise(buffer, page, MADV_DONTFORK) == 0);
                                   in_child([] {});
                                   REQUIRE_THAT(healthy.device.regions, ==, 0);
                                 }
                                 may_go_on = true;
                                 may_go_on.notify_all();
                               });

const CaseOn fork_in_start(each_level(), "process/fork while memfeed starts and stops", [] {
  race(2, [](unsigned thread) {
    const auto use = [] { Cache(Device::counting).require_working(); };
    thread == 0 ? use() : in_child(use);
  });
});

// A raw clone runs no fork handler, so the child keeps a copy of every descriptor.
const CaseOn raw_child(each_level(), "process/a raw child outlives the cache", [] {
  char* buffer = map_apart(4 * page);
  pid_t child = 0;
  {
    Cache cache;
    void* key = cache.warm(buffer, 4 * page);
    child = inline_syscall(SYS_clone, SIGCHLD, 0);
    if (child == 0) {
      discard(buffer, page);
      munmap(buffer, 4 * page);
      raise(SIGSTOP);
      _exit(0);
    }
    REQUIRE(waitpid(child, nullptr, WUNTRACED) == child);
    REQUIRE(cache.transfer(buffer, 4 * page) == key);
    if (this_system().sees_unhooked()) discard_unhooked(buffer, page);
    cache.warm(buffer, 4 * page);
    munmap(buffer + 1, 1);  // fails, and leaves memfeed unsure of the page
    cache.require_working();
  }
  // The child is killed in any case, which ends a wait on its descriptor.
  std::atomic<bool> unmapped = false;
  std::jthread unmapper([&] {
    discard_unhooked(buffer, page);
    replace(buffer + page, page);
    unmapped = true;
  });
  const bool in_time = eventually([&] { return unmapped.load(); });
  if (in_time) Cache().warm(buffer + 2 * page, page);
  kill(child, SIGKILL);
  REQUIRE(in_time);
});

const CaseOn copy_on_write(each_level(), "process/pages that are shared until written", [] {
  Cache cache;
  char *untouched = map_apart(page), *before = map_apart(page), *after = map_apart(page);
  *before = *after = 1;

  cache.key_for(untouched, page, remote_read);
  cache.key_for(before, page, remote_read);
  int until_exit[2];
  REQUIRE(pipe(until_exit) == 0);
  if (fork() == 0) {
    close(until_exit[1]);
    _exit(read(until_exit[0], before, 1));
  }
  cache.key_for(after, page, remote_read);
  for (char* buffer : {untouched, before, after}) {
    *buffer = 2;
    cache.warm(buffer, page, remote_read);
  }
});

const CaseOn later_writable(each_level(), "process/a read-only mapping is written later", [] {
  if (!Pins::takes_read_only_pages) skip("io_uring pins no read-only pages");
  Cache cache;
  char* buffer = map_apart(page);
  REQUIRE(mprotect(buffer, page, PROT_READ) == 0);
  for (int use = 0; use < 3; ++use) cache.key_for(buffer, page, 0);
  REQUIRE(mprotect(buffer, page, read_write) == 0);
  *buffer = 1;
  cache.transfer(buffer, page, 0);
  cache.require_working();
});

// Old kernels move a process off its pinned pages at a write after these calls. This one only gives
// an old version number, so what is judged is that the key is given up.
const CaseOn old_kernel(each_level(), "process/on an old kernel, fork and mprotect are changes",
                        [] {
                          if (personality(UNAME26) < 0) skip("personality is denied");
                          Cache cache;
                          char* buffer = map_apart(page);
                          void* key = cache.warm(buffer, page);
                          in_child([] {});
                          void* after_fork = cache.warm(buffer, page);
                          REQUIRE(after_fork != key);
                          REQUIRE(mprotect(buffer, page, PROT_READ) == 0 &&
                                  mprotect(buffer, page, read_write) == 0);
                          REQUIRE(cache.warm(buffer, page) != after_fork);
                        });

const CaseOn exec_clean(each_level(), "process/exec inherits no descriptor", [] {
  const auto inheritable = [] {
    int count = 0;
    for (int descriptor = 0; descriptor < 1024; ++descriptor)
      count += fcntl(descriptor, F_GETFD) == 0;
    return count;
  };
  const int before = inheritable();
  Cache cache(Device::counting);
  Feed feed;
  REQUIRE_THAT(memfeed_fd(feed), >=, 0);
  cache.require_working();
  REQUIRE_THAT(inheritable(), ==, before);
});

const CaseOn exits(main_systems(), "process/exit while threads run", [] {
  auto& cache = *new Cache;
  cache.require_working();
  for (int thread = 0; thread < 3; ++thread) keep_busy(cache).detach();
  const std::size_t so_far = cache.device.registrations;
  REQUIRE(eventually([&] { return cache.device.registrations > so_far + 20; }));
  std::exit(0);
});

// /proc/self then describes a thread with no memory.
const CaseOn headless(each_level(), "process/the main thread ends first", [] {
  std::thread([] {
    REQUIRE(eventually([] { return count_mappings() == 0; }));
    Cache().require_working();
    _exit(0);
  }).detach();
  inline_syscall(SYS_exit, 0);
});

const CaseOn touched(main_systems(), "process/a discarded page is touched again", [] {
  Cache cache;
  char* buffer = map_apart(4 * page);
  const int zeroes = open("/dev/zero", O_RDONLY);
  for (auto* change : {discard, discard_unhooked}) {
    cache.warm(buffer, 4 * page);
    change(buffer, 4 * page);
    REQUIRE(*static_cast<volatile char*>(buffer) == 0);
    buffer[page] = 1;
    REQUIRE_THAT(read(zeroes, buffer + 2 * page, 2 * page), ==, 2 * page);
  }
});

class OwnUserfaultfd {
 public:
  using Control = int (*)(int descriptor, unsigned long request, void* argument);

  OwnUserfaultfd(char* address, Control control) : address_(address) {
    descriptor_ = syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);
    uffdio_api api{UFFD_API, 0, 0};
    REQUIRE(control(descriptor_, UFFDIO_API, &api) == 0);
    uffdio_register range{{number(address), page}, UFFDIO_REGISTER_MODE_MISSING, 0};
    REQUIRE(control(descriptor_, UFFDIO_REGISTER, &range) == 0);
  }

  void require_serves_fault() const {
    discard(address_, page);
    const std::jthread toucher([&] { REQUIRE(*static_cast<volatile char*>(address_) == 7); });
    uffd_msg fault{};
    REQUIRE(read(descriptor_, &fault, sizeof fault) == sizeof fault);
    uffdio_copy copy{number(address_), number(std::memset(map(page), 7, page)), page, 0, 0};
    REQUIRE(ioctl(descriptor_, UFFDIO_COPY, &copy) == 0);
  }

  [[nodiscard]] int descriptor() const { return descriptor_; }

 private:
  char* address_;
  int descriptor_;
};

int by_ioctl(int descriptor, unsigned long request, void* argument) {
  return ioctl(descriptor, request, argument);
}

void open_userfaultfd_later(OwnUserfaultfd::Control control) {
  Cache cache;
  char* buffer = map_apart(2 * page);
  cache.warm(buffer, 2 * page);
  const OwnUserfaultfd own(buffer, control);
  own.require_serves_fault();
  cache.transfer(buffer, 2 * page);
  own.require_serves_fault();
  cache.transfer(buffer, 2 * page);
  // With no sites to fall back on, it passes through.
  if (this_system().has(MEMFEED_SOURCE_SITES)) cache.require_working();
}

const CaseOn own_later(systems_with_userfaultfd(), "process/its own userfaultfd, later",
                       [] { open_userfaultfd_later(by_ioctl); });
const CaseOn own_by_syscall(default_system(), "process/its own userfaultfd, through syscall()", [] {
  open_userfaultfd_later([](int descriptor, unsigned long request, void* argument) -> int {
    return syscall(SYS_ioctl, descriptor, request, argument);
  });
});
const CaseOn own_first(systems_with_userfaultfd(), "process/its own userfaultfd, first", [] {
  char* buffer = map_apart(page);
  const OwnUserfaultfd own(buffer, by_ioctl);
  Cache cache;
  for (int round = 0; round < 2; ++round) {
    own.require_serves_fault();
    cache.transfer(buffer, page);
  }
  if (status().level != MEMFEED_LEVEL_HOOKS) {
    discard_unhooked(buffer, page);
    uffdio_zeropage zero{{number(buffer), page}, 0, 0};
    REQUIRE(ioctl(own.descriptor(), UFFDIO_ZEROPAGE, &zero) == 0);
    cache.transfer(buffer, page);
  }
  if (this_system().has(MEMFEED_SOURCE_SITES)) cache.require_working();
});

// As another copy of memfeed does, whose calls no hook sees.
const CaseOn own_unseen(
    default_system(), "process/its own userfaultfd, first, takes an address that was ours", [] {
      char* buffer = map_apart(page);
      const OwnUserfaultfd own(buffer, by_ioctl);
      replace(buffer, page);
      const Feed feed;
      REQUIRE_OK(memfeed_watch(feed, buffer, page));
      REQUIRE(munmap(buffer, page) == 0);
      inline_syscall(SYS_mmap, buffer, page, read_write, anonymous | MAP_FIXED, -1, 0);
      uffdio_register range{{number(buffer), page}, UFFDIO_REGISTER_MODE_MISSING, 0};
      REQUIRE(inline_syscall(SYS_ioctl, own.descriptor(), UFFDIO_REGISTER, &range) == 0);
      own.require_serves_fault();
    });

void close_all_descriptors(bool reuse_numbers) {
  constexpr int first = 3;
  closefrom(first);
  std::vector<int> files;
  {
    Cache cache(Device::counting);
    Feed feed;
    REQUIRE_THAT(memfeed_fd(feed), >=, first);
    char* buffer = map_apart(2 * page);
    REQUIRE_OK(memfeed_watch(feed, buffer, 2 * page));
    void* key = cache.warm(buffer, 2 * page);
    mremap(buffer, page, 2 * page, 0);  // fails, and leaves memfeed unsure of the page
    feed.drain();

    closefrom(first);
    while (reuse_numbers && files.size() < 16) files.push_back(memory_file(page));
    REQUIRE_OK(memfeed_watch(feed, map_apart(page), page));
    feed.drain();
    for (auto* change : {discard_unhooked, discard, discard_unhooked, replace, replace_unhooked}) {
      const bool covered = change == discard || change == replace || this_system().sees_unhooked();
      change(buffer, page);
      void* next = cache.key_for(buffer, 2 * page);
      if (covered) REQUIRE(next != key && cover(feed.drain(), buffer, page));
      REQUIRE_OK(memfeed_watch(feed, buffer, 2 * page));
      key = next;
    }
    cache.require_working();
  }
  // Not read, written or closed.
  for (const int file : files) REQUIRE_THAT(lseek(file, 0, SEEK_CUR), ==, 0);
}

// All of these have one inode.
const CaseOn same_kind(default_system(), "process/an eventfd takes the number of the feed's", [] {
  int ours = -1;
  {
    Feed feed;
    char* buffer = map_apart(page);
    REQUIRE_OK(memfeed_watch(feed, buffer, page));
    ours = dup2(eventfd(0, EFD_NONBLOCK), memfeed_fd(feed));
    discard(buffer, page);
    REQUIRE_RESULT(memfeed_read(feed, nullptr, 0), 0);
  }
  eventfd_t count = 0;
  REQUIRE(eventfd_read(ours, &count) == -1 && errno == EAGAIN);
});

const CaseOn closes(main_systems(), "process/all descriptors are closed",
                    [] { close_all_descriptors(false); });
const CaseOn reopens(main_systems(), "process/all descriptors are closed, and their numbers reused",
                     [] { close_all_descriptors(true); });

const CaseOn no_descriptors(every_system(), "process/no descriptor is left", [] {
  Cache cache;
  char* buffer = map_apart(page);
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit none{0, limit.rlim_max};
  REQUIRE(setrlimit(RLIMIT_NOFILE, &none) == 0);
  for (auto* change : {discard, replace, discard}) {
    cache.transfer(buffer, page);
    change(buffer, page);
  }
  REQUIRE(setrlimit(RLIMIT_NOFILE, &limit) == 0);
  cache.require_working();
});

// As in a program that enters its sandbox once it has started.
void deny_later(long syscall_number, std::optional<unsigned> request) {
  Cache cache;
  char* buffer = map_apart(page);
  cache.warm(buffer, page);
  deny(syscall_number, EPERM, request);
  for (auto* change : {discard, replace, discard}) {
    change(buffer, page);
    cache.transfer(buffer, page);
    cache.transfer(buffer, page);
  }
  REQUIRE_OK(memfeed_cache_flush(cache));
  REQUIRE(eventually([&] { return cache.device.regions == 0; }));
  cache.require_working();
}

const CaseOn late_fence(each_level(), "process/membarrier is denied later",
                        [] { deny_later(SYS_membarrier, {}); });
const CaseOn late_arming(each_level(), "process/userfaultfd is denied later",
                         [] { deny_later(SYS_ioctl, UFFDIO_REGISTER); });
const CaseOn late_disarming(each_level(), "process/leaving userfaultfd is denied later",
                            [] { deny_later(SYS_ioctl, UFFDIO_UNREGISTER); });

const CaseOn no_threads(each_level(), "process/no thread can be started", [] {
  deny(SYS_clone3, ENOSYS);
  deny(SYS_clone, EAGAIN);
  Device device;
  const memfeed_registrar registrar = device.registrar();
  memfeed_cache* cache = nullptr;
  REQUIRE_RESULT(memfeed_cache_create(&registrar, nullptr, &cache), -EAGAIN);
  REQUIRE(last_error_has("thread"));
});

const CaseOn locked(each_level(), "process/mlockall makes memfeed no bigger", [] {
  const long before = process_status("VmRSS");
  const rlimit unlimited{RLIM_INFINITY, RLIM_INFINITY};
  if (geteuid() != 0 && setrlimit(RLIMIT_MEMLOCK, &unlimited) != 0) skip("memlock is limited");
  if (mlockall(MCL_FUTURE) != 0) skip("mlockall is denied");
  Cache cache(Device::counting);
  cache.warm(map_apart(page), page);
  note("KiB", process_status("VmRSS") - before);
  REQUIRE_THAT(process_status("VmRSS") - before, <, 32 * KiB);
  REQUIRE_THAT(process_status("VmLck"), <, 12 * KiB);
});

const CaseOn small_space(each_level(), "process/an address space limit of 512 MiB more", [] {
  const rlim_t bytes = process_status("VmSize") * KiB + 512 * MiB;
  const rlimit limit{bytes, bytes};
  REQUIRE(setrlimit(RLIMIT_AS, &limit) == 0);
  Cache().require_working();
});

}  // namespace
}  // namespace memfeed::test

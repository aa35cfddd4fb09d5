// The program that the tests trace. Each scene makes calls of sizes that nothing else makes.
// A comment of the form "line: NAME" marks a line that a stack must name.
#include <dlfcn.h>
#include <fcntl.h>
#include <memfeed/cache.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "cli/agent/spool.hpp"

// Outside the anonymous namespace, as the name is to be seen in stacks.
namespace scene {

constexpr size_t unit = 64 << 10;
char** arguments;

void require(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "subject: %s: %s\n", what, memfeed_last_error());
  _exit(1);
}

char* map(size_t units) {
  void* pages =
      mmap(nullptr, units * unit, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(pages != MAP_FAILED, "mmap");
  return static_cast<char*>(pages);
}

[[gnu::always_inline]] inline void inlined_unmap(char* pages, size_t units) {
  require(munmap(pages, units * unit) == 0, "munmap");  // line: inlined
}

void map_and_unmap(size_t units) {
  inlined_unmap(map(units), units);  // line: inliner
}

void await(pid_t child) {
  int status = 0;
  require(waitpid(child, &status, 0) == child && status == 0, "child");
}

pthread_t start(void* (*body)(void*), void* argument = nullptr) {
  pthread_t thread{};
  require(pthread_create(&thread, nullptr, body, argument) == 0, "thread");
  return thread;
}

void calls() {
  char* pages = map(101);
  std::printf("%d %p\n", getpid(), static_cast<void*>(pages));
  munmap(pages, 101 * unit);
  const auto body = [](void*) -> void* {
    pthread_setname_np(pthread_self(), "unmapper");
    map_and_unmap(102);
    return nullptr;
  };
  pthread_join(start(body), nullptr);
  pid_t child = fork();
  if (child == 0) map_and_unmap(103), _exit(0);
  await(child);
  child = vfork();  // NOLINT(bugprone-unsafe-functions)
  if (child == 0) execl("/proc/self/exe", "subject", "once", nullptr), _exit(1);
  await(child);
  void* volatile block = std::malloc(1000 * unit);
  std::free(block);  // line: free
}

void once() { map_and_unmap(104); }

void crash() { once(), raise(SIGSEGV); }

void linger() {
  once();
  for (;;) pause();
}

// Makes more events than the spool holds while its reader is stopped.
void overflow() {
  char* pages = map(105);
  kill(getppid(), SIGSTOP);
  for (int i = 0; i < 20'000; ++i) madvise(pages, 105 * unit, MADV_DONTNEED);
  kill(getppid(), SIGCONT);
}

// Leaves the spool as a process does that is killed while it puts an event in.
void abandon_slot() {
  using memfeed::cli::Spool;
  const int file = open(std::getenv(memfeed::cli::spool_variable), O_RDWR);
  void* memory = mmap(nullptr, sizeof(Spool), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  require(memory != MAP_FAILED, "spool");
  Spool& spool = *static_cast<Spool*>(memory);
  spool.slots[spool.head++ % Spool::capacity].state = Spool::writing;
  char* pages = map(107);
  for (int i = 0; i < 10'000; ++i) madvise(pages, 107 * unit, MADV_DONTNEED);
}

// Stacks are taken among threads, signal handlers, malloc, dlclose and fork. Prints how many
// discards it made.
std::atomic<long> discards;
char* discarded;
void discard(int /*signal*/) { madvise(discarded, 106 * unit, MADV_DONTNEED), ++discards; }

void storm() {
  discarded = map(106);
  std::signal(SIGALRM, discard);
  itimerval timer{{0, 2000}, {0, 2000}};
  setitimer(ITIMER_REAL, &timer, nullptr);
  std::array<pthread_t, 3> threads{};
  for (pthread_t& thread : threads) {
    thread = start([](void*) -> void* {
      for (int i = 0; i < 4000; ++i) {
        discard(0);
        void* volatile block = std::malloc(i % 16 == 0 ? 1000 * unit : unit);
        std::free(block);
      }
      return nullptr;
    });
  }
  for (int i = 0; i < 30; ++i) {
    void* library = dlopen(arguments[2], RTLD_NOW);
    require(library != nullptr && dlclose(library) == 0, "dlopen");
    const pid_t child = fork();
    if (child == 0) once(), _exit(0);
    await(child);
  }
  for (const pthread_t thread : threads) pthread_join(thread, nullptr);
  std::signal(SIGALRM, SIG_IGN);
  std::printf("%ld\n", discards.load());
}

// Prints what tracing must not change.
void surroundings() {
  for (int file = 0; file < 64; ++file) std::printf("%d", fcntl(file, F_GETFD) >= 0 ? 1 : 0);
  for (int file = 3; file < 64; ++file) close(file);
  std::array<int, 2> ends{};
  require(pipe2(ends.data(), O_NONBLOCK) == 0 && write(ends[1], "mine", 4) == 4, "pipe");
  errno = EDOM;
  once();
  std::printf(" errno %d", errno);
  const int result = munmap(reinterpret_cast<void*>(1), 1);
  std::printf(" result %d errno %d", result, errno);
  std::array<char, 16> text{};
  const ssize_t length = read(ends[0], text.data(), text.size() - 1);
  std::printf(" pipe %zd %s", length, text.data());
  std::printf(" libunwind %d\n", dlsym(RTLD_DEFAULT, "unw_backtrace") != nullptr ? 1 : 0);
}

memfeed_cache* make_cache() {
  memfeed_registrar registrar{};
  registrar.register_range = [](void*, void* address, size_t, unsigned, void** key) {
    *key = address;
    return usleep(100);
  };
  registrar.deregister = [](void*, void*) {};
  memfeed_cache* cache = nullptr;
  require(memfeed_cache_create(&registrar, nullptr, &cache) == 0, "create");
  return cache;
}

void use(memfeed_cache* cache, char* pages, size_t units, int times) {
  for (memfeed_region* region = nullptr; times-- > 0; memfeed_cache_release(cache, region)) {
    require(memfeed_cache_acquire(cache, pages, units * unit, 0, &region) == 0, "acquire");
  }
}

// A function whose symbol is markup.
[[gnu::noinline]] void hostile(char* pages) asm("\"<img src=x onerror=alert(1)>&amp;'\"");
void hostile(char* pages) {
  require(munmap(pages, 4 * unit) == 0, "munmap");  // line: rare
}

// With MEMFEED_MAX_REGIONS=2: 180 hits, 25 misses, 20 invalidations and 3 evictions. The
// addresses are reused at once, by calls that invalidate nothing.
void workload() {
  memfeed_cache* cache = make_cache();
  for (int round = 0; round < 20; ++round) {
    char* pages = map(4);
    use(cache, pages, 4, 10);
    if (round % 4 == 0) {
      hostile(pages);
    } else {
      munmap(pages, 4 * unit);  // line: often
    }
    map_and_unmap(4);
  }
  char* pages = map(10);
  for (int i = 0; i < 5; ++i) use(cache, pages + 2 * i * unit, 1, 1);
}

// Another thread discards one quarter of a region, while its first quarter is held.
void discard_quarter(size_t quarter) {
  memfeed_cache* cache = make_cache();
  char* pages = map(4);
  use(cache, pages, 4, 3);
  memfeed_region* region = nullptr;
  memfeed_cache_acquire(cache, pages, unit, 0, &region);  // line: acquirer
  const auto body = [](void* part) -> void* {
    madvise(part, unit, MADV_DONTNEED);  // line: freer
    return nullptr;
  };
  pthread_join(start(body, pages + quarter * unit), nullptr);
  memfeed_cache_release(cache, region);
}

}  // namespace scene

int main(int argc, char** argv) {
  using namespace scene;
  arguments = argv;
  const struct {
    const char* name;
    void (*play)();
  } scenes[] = {{"calls", calls},
                {"once", once},
                {"crash", crash},
                {"linger", linger},
                {"overflow", overflow},
                {"abandon-slot", abandon_slot},
                {"storm", storm},
                {"surroundings", surroundings},
                {"workload", workload},
                {"in-flight", [] { discard_quarter(0); }},
                {"beside-flight", [] { discard_quarter(2); }}};
  for (const auto& [name, play] : scenes) {
    if (argc > 1 && std::strcmp(argv[1], name) == 0) return play(), 0;
  }
  return 2;
}

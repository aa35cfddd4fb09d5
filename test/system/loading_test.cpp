// Memfeed arrives by dlopen: inside a library that is closed again, or as two copies. This program
// does not link it.
#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <sys/sendfile.h>

#include <latch>
#include <thread>

#include "test/support/device.hpp"
#include "test/support/memory.hpp"
#include "test/support/systems.hpp"

#define CALL(function, ...) \
  reinterpret_cast<decltype(&(function))>(dlsym(library_, #function))(__VA_ARGS__)

namespace memfeed::test {
namespace {

void* load(const std::string& path, int flags = 0) {
  void* library = dlopen(path.c_str(), RTLD_NOW | flags);
  if (library == nullptr) FAIL(dlerror());
  return library;
}

void* load_embedder(int flags = 0) { return load(beside_program("libembedder.so"), flags); }

void* load_copy_of(void* library, int flags) {
  Dl_info original{};
  REQUIRE(dladdr(dlsym(library, "memfeed_version"), &original) != 0);
  const int copy = memory_file(0);
  REQUIRE(sendfile(copy, open(original.dli_fname, O_RDONLY), nullptr, 1024 * MiB) > 0);
  return load("/proc/self/fd/" + std::to_string(copy), flags);
}

class LoadedCache {
 public:
  explicit LoadedCache(void* library) : library_(library) {
    const memfeed_registrar registrar = device_.registrar();
    REQUIRE_THAT(CALL(memfeed_cache_create, &registrar, nullptr, &cache_), ==, 0);
  }

  ~LoadedCache() {
    REQUIRE_THAT(CALL(memfeed_cache_destroy, cache_), ==, 0);
    REQUIRE_THAT(device_.regions, ==, 0);
  }

  unsigned level() {
    memfeed_status status = MEMFEED_STATUS_INIT;
    REQUIRE_THAT(CALL(memfeed_get_status, &status), ==, 0);
    return status.level;
  }

  // It hits, unless it says that it passes through.
  void warm(char* buffer) {
    transfer(buffer);  // a change of level may cost one more miss
    void* key = transfer(buffer);
    REQUIRE((transfer(buffer) == key) == (level() != MEMFEED_LEVEL_OFF));
  }

 private:
  void* transfer(char* buffer) {
    memfeed_region* region = nullptr;
    REQUIRE_THAT(CALL(memfeed_cache_acquire, cache_, buffer, page, remote_write, &region), ==, 0);
    void* key = CALL(memfeed_region_key, region);
    REQUIRE(device_.is_fresh(key, buffer, page));
    CALL(memfeed_cache_release, cache_, region);
    return key;
  }

  void* library_;
  Device device_;
  memfeed_cache* cache_ = nullptr;
};

// Each keeps the promise of the level that it reports, on a buffer that all of them cache.
void require_right(const std::vector<LoadedCache*>& caches) {
  char* buffer = map_apart(page);
  const auto by_syscall = [](char* at, std::size_t size) {
    syscall(SYS_madvise, at, size, MADV_DONTNEED);
  };
  for (LoadedCache* cache : caches) cache->warm(buffer);
  for (auto* change : {discard, replace, +by_syscall}) {
    change(buffer, page);
    for (LoadedCache* cache : caches) cache->warm(buffer);
  }
  void* block = std::malloc(40 * MiB);
  char* volatile inside = align_up(block, page);
  for (LoadedCache* cache : caches) cache->warm(inside);
  std::free(block);
  refill(inside, page);
  for (LoadedCache* cache : caches) cache->warm(inside);
  munmap(inside, page);
  discard_unhooked(buffer, page);
  for (LoadedCache* cache : caches) {
    if (cache->level() != MEMFEED_LEVEL_HOOKS) cache->warm(buffer);
  }
}

const CaseOn closed(main_systems(), "loading/the embedder is closed while threads run", [] {
  mallopt(M_ARENA_MAX, 1);
  const std::jthread unmapper([](const std::stop_token& stop) {
    while (!stop.stop_requested()) munmap(map_apart(page) - page, 3 * page);
  });
  for (int round = 0; round < 3; ++round) {
    void* embedder = load_embedder();
    std::latch used(1), unloaded(1);
    std::optional<LoadedCache> cache(embedder);
    REQUIRE_THAT(cache->level(), ==, this_system().level);
    // This thread's state in memfeed is torn down after the dlclose.
    const std::jthread user([&] {
      require_right({&*cache});
      used.count_down();
      unloaded.wait();
    });
    used.wait();
    cache.reset();
    REQUIRE(dlclose(embedder) == 0);
    REQUIRE(dlopen(beside_program("libembedder.so").c_str(), RTLD_NOW | RTLD_NOLOAD) == nullptr);
    in_child([] {});
    unloaded.count_down();
  }
});

void two_copies(int flags, bool second_starts_first) {
  mallopt(M_ARENA_MAX, 1);
  void* libraries[2] = {load_embedder(flags & RTLD_GLOBAL)};
  libraries[1] = load_copy_of(libraries[0], flags & RTLD_DEEPBIND);
  std::optional<LoadedCache> first(libraries[second_starts_first]);
  require_right({&*first});
  LoadedCache second(libraries[!second_starts_first]);
  require_right({&*first, &second});
  require_right({&second, &*first});
  note("levels", 10 * first->level() + second.level());
  // Without sites, the copy that loses userfaultfd has nothing left.
  if (this_system().has(MEMFEED_SOURCE_SITES)) REQUIRE(first->level() != MEMFEED_LEVEL_OFF);
  first.reset();
  require_right({&second});
}

const CaseOn apart(main_systems(), "loading/two copies", [] { two_copies(0, false); });
const CaseOn global(main_systems(), "loading/two copies, one global",
                    [] { two_copies(RTLD_GLOBAL, false); });
const CaseOn bound(main_systems(), "loading/two copies, the private one first",
                   [] { two_copies(RTLD_GLOBAL | RTLD_DEEPBIND, true); });

}  // namespace
}  // namespace memfeed::test

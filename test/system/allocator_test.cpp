// Threads allocate, reallocate, transfer, free and purge. The script `allocators` runs this under
// each allocator, and names the file that malloc must come from in ALLOCATOR_UNDER_TEST.
#include <dlfcn.h>
#include <malloc.h>

#include <filesystem>
#include <random>

#include "test/support/subjects.hpp"

namespace memfeed::test {
namespace {

template <class... Arguments>
void call_if_present(const char* name, Arguments... arguments) {
  if (void* function = dlsym(RTLD_DEFAULT, name)) {
    reinterpret_cast<void (*)(Arguments...)>(function)(arguments...);
  }
}

void purge() {
  call_if_present("mallctl", "arena.4096.purge", nullptr, nullptr, nullptr, std::size_t{0});
  call_if_present("MallocExtension_ReleaseFreeMemory");
  call_if_present("mi_collect", true);
  call_if_present("scalable_allocation_command", 0, nullptr);
  malloc_trim(0);
}

// conda-forge's mimalloc does not replace malloc, so its own functions are called.
template <class Function>
Function* own_or(const char* name, Function* standard) {
  void* prefixed = dlsym(RTLD_DEFAULT, name);
  return prefixed != nullptr ? reinterpret_cast<Function*>(prefixed) : standard;
}
auto* const reallocate = own_or("mi_realloc", std::realloc);
auto* const deallocate = own_or("mi_free", std::free);

void require_expected_allocator() {
  const char* expected = std::getenv("ALLOCATOR_UNDER_TEST");
  if (expected == nullptr) skip("ALLOCATOR_UNDER_TEST is not set");
  Dl_info home{};
  REQUIRE(dladdr(reinterpret_cast<void*>(reallocate), &home) != 0);
  if (!std::filesystem::equivalent(home.dli_fname, expected)) {
    FAIL(std::string("realloc is in ") + home.dli_fname);
  }
}

struct Block {
  char* address = nullptr;
  std::size_t size = 0;
};

void churn(Cache& cache, std::mt19937& random, std::atomic<char*>& passed_on) {
  Block blocks[4];
  for (int step = 0; step < 12; ++step) {
    Block& block = blocks[random() % std::size(blocks)];
    // From sizes that share a page to sizes that every allocator maps apart.
    const std::size_t scale = 256 << random() % 18;
    // Some allocators copy what they move.
    const bool is_huge = block.size > 4 * MiB;
    block.size = scale + random() % scale;
    if (is_huge || random() % 3 != 0) {
      deallocate(random() % 2 == 0 ? block.address : passed_on.exchange(block.address));
      block.address = nullptr;
    }
    if (random() % 4 == 0) purge();

    block.address = static_cast<char*>(reallocate(block.address, block.size));
    REQUIRE(block.address != nullptr);
    const std::size_t part = std::min(block.size, 3 * page);
    for (char* start : {block.address, block.address + block.size - part}) {
      cache.transfer(start, part);
      for (int reuse = 0; reuse < 2; ++reuse) cache.transfer(start, 8);
    }
  }
  for (const Block& block : blocks) deallocate(block.address);
}

const CaseOn test(main_systems(), "allocator/threads allocate, transfer, free and purge", [] {
  require_expected_allocator();
  if (geteuid() != 0) do_without_huge_pages();
  purge();  // glibc's first malloc_trim sets up its unused heap, and is not thread-safe
  Cache cache(Device::pinning, {.regions = 200});
  std::atomic<char*> passed_on = nullptr;
  race(3, [&](unsigned thread) {
    thread_local std::mt19937 random(run_options().seed * 3 + thread);
    churn(cache, random, passed_on);
  });
  // Unless the allocator gives cached pages back, the case shows nothing.
  std::mt19937 random(run_options().seed);
  REQUIRE(eventually(
      [&] { return churn(cache, random, passed_on), cache.stats().invalidations > 10; }));
  const memfeed_cache_stats stats = cache.stats();
  note("acquires", stats.hits + stats.misses);
  note("percent hits", 100 * stats.hits / (stats.hits + stats.misses));
  note("invalidations", stats.invalidations);
  REQUIRE_THAT(stats.hits, >, stats.misses);
  REQUIRE_THAT(stats.freed_in_flight, ==, 0);
  REQUIRE_THAT(stats.level, ==, this_system().level);
});

}  // namespace
}  // namespace memfeed::test

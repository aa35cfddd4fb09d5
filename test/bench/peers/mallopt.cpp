// The old trick: tell glibc never to give memory back, and never invalidate anything.
#include <malloc.h>

#include <map>
#include <mutex>

#include "test/bench/programs.hpp"

namespace bench {

class Mallopt {
 public:
  Mallopt(Registrar& registrar, std::size_t /* max_regions */) : registrar_(registrar) {
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, -1);
  }

  void* acquire(std::byte* address, std::size_t length) {
    const std::scoped_lock lock(mutex_);
    const auto [entry, is_new] = keys_.try_emplace({address, length});
    if (is_new) entry->second = registrar_.pin(address, length);
    return entry->second;
  }
  static void release(void* /* hold */) {}
  static void* key(void* hold) { return hold; }
  static bool caches() { return true; }

 private:
  Registrar& registrar_;
  std::mutex mutex_;
  std::map<std::pair<std::byte*, std::size_t>, void*> keys_;
};

}  // namespace bench

int main(int argc, char** argv) {
  return bench::run(argc, argv, {{"solver", bench::solver<bench::Mallopt>}});
}

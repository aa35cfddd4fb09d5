// No cache: a registration for each use, in a process that has no hooks.
#include "test/bench/workloads.hpp"

namespace bench {

class None {
 public:
  None(Registrar& registrar, std::size_t /* max_regions */) : registrar_(registrar) {}

  void* acquire(std::byte* address, std::size_t length) { return registrar_.pin(address, length); }
  void release(void* hold) { registrar_.unpin(hold); }
  static void* key(void* hold) { return hold; }
  static bool caches() { return false; }

 private:
  Registrar& registrar_;
};

}  // namespace bench

int main(int argc, char** argv) { return bench::run(argc, argv, bench::workloads<bench::None>()); }

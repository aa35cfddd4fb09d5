#include "test/bench/peers/memfeed.hpp"

#include "test/bench/workloads.hpp"

namespace bench {

// What no hit through a shared library can beat: two calls that return at once.
void empty_calls() {
  serve(Timer([](std::size_t count) {
    for (; count != 0; --count) {
      memfeed_cache_release(nullptr, nullptr);
      memfeed_cache_release(nullptr, nullptr);
    }
  }));
}

}  // namespace bench

int main(int argc, char** argv) {
  auto workloads = bench::workloads<bench::Memfeed>();
  workloads.emplace("empty-calls", bench::empty_calls);
  return bench::run(argc, argv, workloads);
}

// memfeed with no inline hit, as other languages' bindings and unoptimised builds have it.
#define MEMFEED_NO_INLINE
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
  using namespace bench;
  return run(argc, argv,
             {{"hit-one", hit_one<Memfeed>},
              {"hit-random", hit_random<Memfeed>},
              {"empty-calls", empty_calls}});
}

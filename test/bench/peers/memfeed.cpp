#include "test/bench/peers/memfeed.hpp"

#include "test/bench/workloads.hpp"

int main(int argc, char** argv) {
  return bench::run(argc, argv, bench::workloads<bench::Memfeed>());
}

// Iterates on matrices that MADNESS's runtime spreads over the ranks, and prints a checksum. The
// runtime sends from its threads and frees each message's buffer, which is hard on caches. It knows
// nothing of memfeed. (Debian's package lacks the data files of the multiresolution layer.)
#define WORLD_INSTANTIATE_STATIC_TEMPLATES
#include <madness/tensor/tensor.h>
#include <madness/world/MADworld.h>
#include <madness/world/worlddc.h>

#include <cmath>
#include <cstdio>
#include <vector>

namespace {

using Matrix = madness::Tensor<double>;
constexpr int blocks = 12, steps = 6, side = 256;

Matrix first_value(int block) {
  Matrix matrix(side, side);
  for (long at = 0; at < matrix.size(); ++at) matrix.ptr()[at] = std::sin(block + 0.001 * at);
  return matrix;
}

Matrix mix(const Matrix& left, const Matrix& right) {
  return left * 0.75 + madness::transpose(right) * 0.5;
}

double checksum(madness::World& world) {
  madness::WorldContainer<int, Matrix> matrices(world);
  std::vector<int> mine;
  for (int block = world.rank(); block < blocks; block += world.size()) mine.push_back(block);
  for (const int block : mine) matrices.replace(block, first_value(block));
  world.gop.fence();

  const auto fetch = [&](int block) { return matrices.find(block % blocks).get()->second; };
  for (int step = 1; step <= steps; ++step) {
    std::vector<madness::Future<Matrix>> next;
    next.reserve(mine.size());
    for (const int block : mine)
      next.push_back(world.taskq.add(mix, fetch(block), fetch(block + step)));
    world.gop.fence();
    for (size_t at = 0; at < mine.size(); ++at) matrices.replace(mine[at], next[at].get());
    world.gop.fence();
  }
  double sum = 0;
  for (const int block : mine) sum += (block + 1) * fetch(block).normf();
  world.gop.fence();
  world.gop.sum(sum);
  return sum;
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): it ends the job.
  madness::World& world = madness::initialize(argc, argv);
  const double sum = checksum(world);
  if (world.rank() == 0) std::printf("answer %.12g\n", sum);
  madness::finalize();
}

/* Prints the ping-pong bandwidth of two ranks in MB/s, from the median round trip, for each message
 * size in KiB among its arguments. It knows nothing of memfeed. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { warm_up = 3, rounds = 31 };

static int ascending(const void* left, const void* right) {
  return (*(const double*)left > *(const double*)right) -
         (*(const double*)left < *(const double*)right);
}

static double round_trip(int rank, char* buffer, int bytes) {
  const double start = MPI_Wtime();
  if (rank == 0) MPI_Send(buffer, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
  MPI_Recv(buffer, bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  if (rank == 1) MPI_Send(buffer, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
  return MPI_Wtime() - start;
}

int main(int argc, char** argv) {
  int rank = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int argument = 1; argument < argc; ++argument) {
    const int bytes = atoi(argv[argument]) * 1024;
    char* buffer = calloc(1, bytes);
    double seconds[rounds];
    for (int round = 0; round < warm_up; ++round) round_trip(rank, buffer, bytes);
    for (int round = 0; round < rounds; ++round) seconds[round] = round_trip(rank, buffer, bytes);
    qsort(seconds, rounds, sizeof *seconds, ascending);
    if (rank == 0) printf("%s %.2f\n", argv[argument], 2e-6 * bytes / seconds[rounds / 2]);
    free(buffer);
  }
  MPI_Finalize();
  return 0;
}

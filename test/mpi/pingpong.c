/* Usage: pingpong ORDERS
 * Each rank reads lines of "BYTES TRIPS" from the FIFO ORDERS.RANK, and sleeps while there is none.
 * For each line, rank 0 writes the median round trip in microseconds to ORDERS.answer. It knows
 * nothing of memfeed. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { most_bytes = 16 << 20, most_trips = 64 };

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

static FILE* open_fifo(const char* stem, const char* ending, const char* mode) {
  char path[4096];
  snprintf(path, sizeof path, "%s.%s", stem, ending);
  FILE* fifo = fopen(path, mode);
  if (fifo) return fifo;
  perror(path);
  exit(1);
}

int main(int argc, char** argv) {
  int rank = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  FILE* orders = open_fifo(argv[1], rank == 0 ? "0" : "1", "r");
  FILE* answers = open_fifo(argv[1], "answer", "w");
  char* buffer = calloc(1, most_bytes);
  int bytes = 0;
  int trips = 0;
  while (fscanf(orders, "%d %d", &bytes, &trips) == 2 && bytes <= most_bytes &&
         trips <= most_trips) {
    double seconds[most_trips];
    MPI_Barrier(MPI_COMM_WORLD);
    for (int trip = 0; trip < trips; ++trip) seconds[trip] = round_trip(rank, buffer, bytes);
    MPI_Barrier(MPI_COMM_WORLD); /* Neither rank sleeps while the other needs its progress. */
    qsort(seconds, trips, sizeof *seconds, ascending);
    if (rank == 0) fprintf(answers, "%.1f\n", 1e6 * seconds[trips / 2]);
    fflush(answers);
  }
  _Exit(0); /* MVAPICH's MPI_Finalize can hang over UCX, with or without memfeed. */
}

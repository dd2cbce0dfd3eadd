/* Adds up the first N terms of Leibniz's series for pi, shared among the ranks. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    int rank, ranks;
    double part = 0, pi;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    long terms = argc > 1 ? atol(argv[1]) : 1000;
    for (long k = rank; k < terms; k += ranks) part += (k % 2 ? -4.0 : 4.0) / (2 * k + 1);
    MPI_Reduce(&part, &pi, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) printf("%d ranks, %ld terms: %.4f\n", ranks, terms, pi);
    return MPI_Finalize();
}

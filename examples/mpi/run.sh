#!/bin/sh -e
# Three MPI jobs of two nodes each. The launcher finds each job's own nodes, so it needs no options.
mpicc -o pi pi.c
pilotq run --array 1-3 --nodes 2 --cores 2 --time 1m -- mpiexec ./pi '{index}000000'

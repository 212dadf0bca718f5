"""The back end for a dense or CSR matrix in host memory, parallelized with threads."""

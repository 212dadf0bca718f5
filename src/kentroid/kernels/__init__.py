"""Compiled loops over rows and centers: Numba kernels for the CPU, and Triton kernels in `gpu`.

CPU kernels allocate nothing and do not validate their arguments. The caller provides every buffer, with the documented
dtype, shape and padding. In shapes, n is the number of rows, d of features and k of clusters, and "padded" means
rounded up to a multiple of 16. These parameters have the same meaning in every kernel:

rows
    A C-contiguous float32 or float64 array of shape (n, d), or a `CsrMatrix`.
weights
    The float64 sample weights. An empty array means that every weight is 1.
squared_norms
    The squared norm of each center as a double-double, shape (k, 2). It is empty for dense rows.
start, stop
    The half-open range to process. Threads call a kernel concurrently on disjoint ranges.
"""

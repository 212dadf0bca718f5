"""Exact nearest-center assignment by pruning, filtering and refinement. `assign` is the entry point.

1. Prune: skip the rows whose Hamerly bound shows that their label cannot have changed.
2. Filter: compute distances from the remaining (active) rows in low precision, with a proven error bound.
3. Refine: if the bound does not separate the nearest center from the others, the row is ambiguous. Recompute its
   distances to the candidates in float64, and resolve near-ties with exact arithmetic.
"""

"""Local search for large k on dense rows, in which a cluster interacts only with its nearest clusters.

Candidates are ranked in float32, relative to a nearby origin and without an error bound. Every change to the clusters
is then evaluated in float64, so rounding can cause a missed improvement but not a higher inertia.
"""

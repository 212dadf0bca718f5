"""Size-constrained assignment as a minimum-cost flow on the graph of clusters.

`arcs.initialize_assignment` assigns the rows under initial potentials. `shortest_paths.augment_flow` then moves rows
until the size constraints hold.
"""

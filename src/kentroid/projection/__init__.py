"""Two-dimensional projections of encoded rows, and the Voronoi edges between centers. Nothing here uses Matplotlib."""

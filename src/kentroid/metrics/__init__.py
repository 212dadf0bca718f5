"""Internal cluster validity metrics: silhouette, bootstrap stability and the criteria that are reported for each k."""

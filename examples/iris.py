"""Fisher's irises, from a first look to a classification report. The data comes with scikit-learn."""

import polars as pl
from sklearn.datasets import load_iris

from kentroid import choose_k, inspect, segment

iris = load_iris()
flowers = pl.DataFrame(iris.data, schema=iris.feature_names).with_columns(species=iris.target_names[iris.target])

print("A first look\n")
print(inspect(flowers, label="species"))

print("\nHow many groups do the measurements show? Two of the three species overlap.\n")
print(choose_k(iris.data, k=range(1, 11), random_state=0))

# The species take no part in the fit. Each cluster is matched to one afterwards, and a quarter of the rows test that.
print("\nTextbook k-means, on unscaled centimeters\n")
print(segment(flowers, k=3, scale="none", label="species", test_size=0.25))

print("\nWith the default preprocessing and the learned metric\n")
result = segment(flowers, k=3, label="species", test_size=0.25)
print(result)
result.report("iris.html")

"""Ten points: where their elbow is, and how Lloyd's algorithm splits them."""

import numpy as np

from kentroid import KMeans, choose_k, steps

X = np.array([[4, 21], [5, 19], [10, 24], [4, 17], [3, 16], [11, 25], [14, 24], [6, 22], [10, 21], [12, 21]])

selection = choose_k(X, k=range(1, 11), random_state=0)
print(selection)
selection.plot("wcss").savefig("elbow.png")

print(f"\nFrom a random partition into {selection.k}:")
for step in steps(X, selection.k, init="random-partition", random_state=0):
    print(f"{step.phase:7} labels {step.labels}  WCSS {step.inertia:.1f}")

print("\nCenters:", KMeans(selection.k, random_state=0).fit(X).cluster_centers_.tolist())

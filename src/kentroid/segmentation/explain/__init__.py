"""Explanation of clusters: column means, distinguishing features, surrogate rules and scores against known classes."""

"""The k-means algorithms, written against the dataset protocols. `model.fit_model` is the entry point."""

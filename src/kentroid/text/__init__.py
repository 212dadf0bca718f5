"""Vectorization of documents (TF-IDF with latent semantic analysis, or sentence embeddings) and top terms."""

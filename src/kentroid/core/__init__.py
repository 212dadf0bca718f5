"""Definitions that every layer shares: the dataset protocols, metrics, settings, results and errors."""

"""Whole fits in compiled code, for many problems that are too small to pay for Python. `fit` is the entry point."""

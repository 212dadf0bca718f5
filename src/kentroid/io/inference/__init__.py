"""Inference of column kinds, number formats and date formats from all rows of a table."""

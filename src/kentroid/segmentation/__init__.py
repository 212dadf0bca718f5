"""Segmentation of a table: preprocessing, selection of k, fitting, labeling and explanation. See `pipeline`."""

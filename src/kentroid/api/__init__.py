"""The public functions for tables and images, and their results, which combine `segmentation` with `report`."""

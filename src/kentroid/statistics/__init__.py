"""Column statistics that are merged over the batches of a table: numeric distributions and category counts.

They have bounded size for a large table, and do not depend on the batching or on the order of the rows.
"""

"""Selection of the number of clusters, k.

`select_k` is the entry point for numeric data, `table_k` for tables of mixed columns, and `topic_count` for documents.
Each returns a `result.KSelection`. For `select_k`, `adaptive_search` extends a `k_path` until `decision_rule` can
decide from the WCSS curve and the `density_gaps` between clusters. `table_k` decides from the `mixture` model.
"""

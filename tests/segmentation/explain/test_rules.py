import numpy as np
from support.customers import make_customers

from kentroid import segment


def test_conditions_reproduce_the_reported_counts_and_precision():
    table = make_customers().select("age", "spend")
    segmentation = segment(table, 3, rules=True)
    for rule in segmentation.rules.rules:
        is_matched = np.array([eval(" and ".join(rule.conditions), row) for row in table.iter_rows(named=True)])
        assert rule.rows == is_matched.sum()
        assert rule.precision == np.mean(segmentation.labels[is_matched] == rule.cluster)
    assert sum(rule.rows for rule in segmentation.rules.rules) == table.height
    assert segmentation.rules.fidelity > 0.95

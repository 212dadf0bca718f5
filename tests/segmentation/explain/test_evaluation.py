import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn import datasets, metrics
from support.customers import make_customers

from kentroid import segment


@pytest.mark.parametrize("k", [2, 3, 5])
def test_scores_agree_with_scikit_learn(k):
    X, y = datasets.load_iris(return_X_y=True)
    segmentation = segment(pl.DataFrame(X).with_columns(kind=y), k, label="kind")
    scores = segmentation.to_dict()["evaluation"]
    class_by_cluster = {entry["cluster"]: int(entry["name"]) for entry in scores["classes"]}
    predictions = [class_by_cluster.get(label, -1) for label in segmentation.labels]
    expected = metrics.precision_recall_fscore_support(y, predictions, labels=[0, 1, 2], zero_division=0, average=None)
    actual = [[entry[key] for entry in scores["classes"]] for key in ("precision", "recall", "f1", "support")]
    assert_allclose(actual, expected)
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(y, predictions))
    assert scores["ari"] == pytest.approx(metrics.adjusted_rand_score(y, segmentation.labels))
    assert scores["nmi"] == pytest.approx(metrics.normalized_mutual_info_score(y, segmentation.labels))
    assert k != 3 or scores["accuracy"] >= 0.96


def test_held_out_rows_do_not_affect_the_model():
    table = make_customers()
    segmentation = segment(table, 3, label="group", test_size=0.25)
    is_test = segmentation.evaluation.is_test
    training_only = segment(table.filter(~is_test), 3, label="group")
    assert is_test.sum() == 75
    assert_allclose(segmentation.distances, training_only.predict(table).distances, rtol=1e-6)

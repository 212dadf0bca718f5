"""Run scikit-learn's own k-means tests, from its installed package, against our classes.

It fails if a test fails that is not among the differences in docs/scikit-learn.md.

    python benchmarks/compatibility.py
"""

import sys
from collections import Counter
from pathlib import Path
from typing import Any

import pytest
import sklearn.cluster

import kentroid

KNOWN_DIFFERENCES = {
    "test_kmeans_init_auto_with_initial_centroids": "private attributes",
    "test_minibatch_kmeans_init_size": "private attributes",
    "test_n_init_auto": "private attributes",
    "test_sample_weight_init": "private attributes",
    "test_sample_weight_zero": "private attributes",
    "test_minibatch_declared_convergence": "wording",
    "test_wrong_params": "wording",
    "test_warning_elkan_1_cluster": "algorithm has no effect",
    "test_score_max_iter": "the search converges before the first iteration",
    "test_relocating_with_duplicates": "an unused center takes one more iteration",
}


class OutcomeRecorder:
    def __init__(self) -> None:
        self.outcomes = Counter[str]()

    def pytest_runtest_logreport(self, report: Any) -> None:
        name = report.nodeid.split("::")[-1].split("[")[0]
        if report.failed:
            self.outcomes[KNOWN_DIFFERENCES.get(name, f"UNEXPECTED: {name}")] += 1
        elif report.skipped or report.when == "call":
            self.outcomes[report.outcome] += 1


def main() -> None:
    sklearn.cluster.KMeans, sklearn.cluster.MiniBatchKMeans = kentroid.KMeans, kentroid.MiniBatchKMeans
    tests = Path(sklearn.cluster.__file__).parent / "tests" / "test_k_means.py"
    recorder = OutcomeRecorder()
    options = ["-p", "sklearn.conftest", "--noconftest", "-p", "no:cacheprovider", "--tb=no", "--no-summary"]
    pytest.main([str(tests), *options], plugins=[recorder])
    outcomes = recorder.outcomes
    for outcome, count in outcomes.most_common():
        print(f"{count:4} {outcome}")
    sys.exit(not outcomes["passed"] or any(outcome.startswith("UNEXPECTED") for outcome in outcomes))


if __name__ == "__main__":
    main()

"""Files that release 0.1.0 saved still load and predict the same, and seeded fits give the pinned results."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.released import SEEDED_FITS, make_blobs

from kentroid import load

FIXTURES = Path(__file__).with_name("fixtures")
EXPECTED = json.loads((FIXTURES / "expected-results.json").read_text())

# The pickles record the version of scikit-learn that wrote them.
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def load_estimator(name):
    return pickle.loads((FIXTURES / f"{name}-0.1.0.pickle").read_bytes())


@pytest.mark.parametrize("name", EXPECTED["pickles"])
def test_pickled_estimator_predicts_the_same(name):
    estimator = load_estimator(name)
    X = make_blobs(50, seed=1)
    assert_array_equal(estimator.predict(X), EXPECTED["pickles"][name]["labels"])
    assert_allclose(estimator.score(X), EXPECTED["pickles"][name]["score"], rtol=1e-12)


def test_pickled_minibatch_estimator_resumes_partial_fit():
    estimator = load_estimator("minibatch").partial_fit(make_blobs(50))
    assert_allclose(estimator.cluster_centers_, EXPECTED["resumed_centers"], rtol=1e-12)


def test_saved_palette_predicts_the_same():
    pixels = np.random.RandomState(1).randint(256, size=(4, 6, 3)).astype(np.uint8)
    assert_array_equal(load(FIXTURES / "palette-0.1.0.json").predict(pixels).labels, EXPECTED["palette_labels"])


@pytest.mark.parametrize("name", SEEDED_FITS)
def test_seeded_fit_gives_the_pinned_result(name):
    estimator = SEEDED_FITS[name]()
    assert np.bincount(estimator.labels_).tolist() == EXPECTED["fits"][name]["sizes"]
    assert_allclose(estimator.inertia_, EXPECTED["fits"][name]["inertia"], rtol=1e-6)

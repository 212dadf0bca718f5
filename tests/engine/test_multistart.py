"""The search plan follows a dataset's `sample_limits`, whatever its back end."""

from types import SimpleNamespace

from kentroid.core.dataset import SampleLimits
from kentroid.core.settings import FitSettings
from kentroid.engine.multistart import _plan_search


def plan_large_search(**limits):
    dataset = SimpleNamespace(
        row_count=10**8, feature_count=100, value_count=10**10, sample_limits=SampleLimits(**limits)
    )
    return _plan_search(dataset, FitSettings(100))


def test_subset_size_is_limited_by_its_value_count():
    assert plan_large_search().subset_size == 1_500_000
    assert plan_large_search(max_subset_values=10**7).subset_size == 100_000


def test_coreset_size_is_limited_by_its_value_count():
    assert plan_large_search().coreset_size == 15_000
    assert plan_large_search(max_search_values=10**6).coreset_size == 10_000


def test_work_budget_is_capped():
    uncapped_budget = plan_large_search().work_budget
    plan = plan_large_search(max_search_work=2e8, extra_search_work_fraction=0.01)
    assert plan.work_budget == 2e8 + 0.01 * uncapped_budget < uncapped_budget

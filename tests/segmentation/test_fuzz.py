"""Random tables, images and corrupt models give a result or one error message. benchmarks/fuzz.py runs more seeds."""

import pytest
from support.fuzzing import run_trial

SEED_COUNTS = {"random_tables": 25, "extreme_numbers": 12, "images": 25, "models": 100, "palettes": 25}


@pytest.mark.parametrize(
    ("trial_name", "seed"), [(name, seed) for name, seed_count in SEED_COUNTS.items() for seed in range(seed_count)]
)
def test_trial_gives_a_result_or_one_error_message(trial_name, seed, tmp_path):
    run_trial(trial_name, seed, tmp_path)

"""Any file gives a result or one error message. benchmarks/fuzz.py runs more seeds, with time and memory limits."""

import pytest
from support.file_formats import SERIALIZERS
from support.fuzzing import run_trial

SEED_COUNTS = {
    **{f"corrupt_{file_format}": 12 for file_format in SERIALIZERS},
    "valid_files": 20,
    "parquet_dtypes": 8,
    "random_arrays": 10,
    "mutated_json": 8,
    "directories": 8,
    "batched_tables": 6,
}


@pytest.mark.parametrize(
    ("trial_name", "seed"), [(name, seed) for name, seed_count in SEED_COUNTS.items() for seed in range(seed_count)]
)
def test_trial_ends_in_result_or_one_error_message(trial_name, seed, tmp_path):
    run_trial(trial_name, seed, tmp_path)

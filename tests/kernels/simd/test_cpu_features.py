"""The code paths for other instruction sets, which Numba's environment variables select."""

from pathlib import Path

import pytest
from support.subprocesses import run_python

from kentroid.kernels.simd import cpu_features

TESTS_DIRECTORY = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("cpu_name", "features", "is_supported"),
    [
        pytest.param("generic", "", True, id="portable"),
        pytest.param("haswell", "+avx2,+fma", cpu_features.HAS_AVX2, id="AVX2"),
        pytest.param("haswell", "+avx2,+fma,+avxvnni", "+avxvnni" in cpu_features.FEATURES, id="AVX-VNNI"),
        pytest.param(
            "skylake-avx512", "+avx2,+fma,+avx512f,+avx512bw", cpu_features.HAS_AVX512, id="AVX-512 without VNNI"
        ),
    ],
)
def test_results_are_exact_for_instruction_set(cpu_name, features, is_supported):
    if not is_supported:
        pytest.skip(f"the CPU does not support {features}")
    arguments = [
        str(TESTS_DIRECTORY / "kernels" / "nearest" / "test_assign.py"),
        str(TESTS_DIRECTORY / "engine" / "test_fit.py"),
        "-pno:cacheprovider",
        "-k",
        "(test_assign.py and not float32) or iris",  # The Iris test covers the local search kernels.
    ]
    code = f"import pytest; raise SystemExit(pytest.main({arguments}))"
    assert " passed" in run_python(code, NUMBA_CPU_NAME=cpu_name, NUMBA_CPU_FEATURES=features)

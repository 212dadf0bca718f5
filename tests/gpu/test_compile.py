"""Every kernel compiles for Ampere and Hopper, within their resource limits and with the expected instructions."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")

import kentroid.kernels.gpu

CASES_BY_CAPABILITY = {
    80: ["float64:100:5000:minimal", "bfloat16:300:1", "float16:3:5"],
    90: ["float32:8:16:minimal", "float32:128:1024", "float16:768:4096"],
}
TENSOR_CORE_PATTERNS = {80: r"mma\.sync.*f32\.f16\.f16\.f32", 90: r"wgmma\.mma_async.*f32\.f16\.f16"}
SCORING_KERNELS = ("_filter_kernel", "_candidates_kernel")
COMPENSATED_SUM_KERNELS = ("_accumulate_kernel", "_means_kernel")
MAX_SHARED_BYTES = 99 * 1024  # The smallest limit per block among GPUs of compute capability 8.0 or later.


@pytest.fixture(scope="module", params=CASES_BY_CAPABILITY, ids="sm_{}".format)
def capability(request):
    return request.param


@pytest.fixture(scope="module")
def kernels(capability):
    # Triton warns if a launch depends on a default that is about to change, such as `enable_fp_fusion`.
    script_path = Path(__file__).with_name("compile_kernels.py")
    command = [sys.executable, "-Werror::UserWarning", script_path, str(capability), *CASES_BY_CAPABILITY[capability]]
    return json.loads(subprocess.check_output(command, env=os.environ | {"TRITON_INTERPRET": "0"}))


def test_every_kernel_compiles_within_resource_limits(kernels):
    source = "".join(path.read_text() for path in Path(kentroid.kernels.gpu.__file__).parent.glob("*.py"))
    assert {kernel["name"] for kernel in kernels} == set(re.findall(r"@triton.jit\(.*\ndef (\w+)", source))
    for kernel in kernels:
        assert kernel["shared_bytes"] <= MAX_SHARED_BYTES, kernel
        assert kernel["register_count"] * kernel["thread_count"] <= 2**16, kernel
        has_register_cap = kernel["name"] in SCORING_KERNELS and kernel["register_count"] == 128
        assert kernel["spilled_bytes"] <= (640 if has_register_cap else 64), kernel


def test_scoring_kernels_accumulate_float16_products_in_float32_on_tensor_cores(capability, kernels):
    scoring_kernels = [kernel for kernel in kernels if kernel["name"] in SCORING_KERNELS]
    assert {kernel["name"] for kernel in scoring_kernels} == set(SCORING_KERNELS)
    for kernel in scoring_kernels:
        assert any(re.match(TENSOR_CORE_PATTERNS[capability], name) for name in kernel["instructions"]), kernel


def test_no_kernel_flushes_subnormals_to_zero(kernels):
    for kernel in kernels:
        assert not [name for name in kernel["instructions"] if re.match(r"(add|sub|mul|fma|cvt)\..*ftz", name)], kernel


def test_compensated_sums_use_no_fused_multiply_add(kernels):
    sum_kernels = [kernel for kernel in kernels if kernel["name"] in COMPENSATED_SUM_KERNELS]
    assert {kernel["name"] for kernel in sum_kernels} == set(COMPENSATED_SUM_KERNELS)
    for kernel in sum_kernels:
        # The assembler may fuse only instructions that have no explicit rounding mode.
        assert not {"fma.rn.f64", "mul.f64", "add.f64", "sub.f64"} & set(kernel["instructions"]), kernel
        assert "add.rn.f64" in kernel["instructions"]

"""Compile every kernel ahead of time, without a GPU, and print its resource usage and instructions as JSON.

    python tests/gpu/compile_kernels.py 90 float32:768:4096 bfloat16:8:16:minimal

The arguments are a compute capability, then cases of the form DTYPE:FEATURE_COUNT:CLUSTER_COUNT. The suffix ":minimal"
omits the optional kernel arguments: row indices, bounds and weights. The real launchers are called with host tensors,
so the kernels are specialized as they are on a GPU.
"""

import json
import re
import subprocess
import sys
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget

from kentroid.kernels.gpu import bounds, cluster_sums, distances, filtering, packing, refine, tensor_core_filter

ROW_COUNT = 64
WARP_SIZE = 32


class StubDriver:
    """The part of a driver that Triton calls before it launches a kernel."""

    def __init__(self, capability):
        self._capability = capability

    def get_current_target(self):
        return GPUTarget("cuda", self._capability, WARP_SIZE)

    def get_current_device(self):
        return 0

    def get_current_stream(self, _device):
        return 0


def describe_kernel(kernel):
    with tempfile.NamedTemporaryFile() as cubin:
        cubin.write(kernel.asm["cubin"])
        cubin.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True)
    register_count, stack_bytes = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    return {
        "name": kernel.name,
        "instructions": sorted(set(re.findall(r"^\s*(?:@\S+ )?([a-z]+\.[\w.]+)", kernel.asm["ptx"], re.MULTILINE))),
        "shared_bytes": kernel.metadata.shared,
        "register_count": register_count,
        "thread_count": WARP_SIZE * kernel.metadata.num_warps,
        "spilled_bytes": stack_bytes,
    }


def call_all_launchers(dtype, feature_count, cluster_count, is_minimal):
    """Only the dtypes and shapes of the arguments matter, so one vector of each dtype serves for many."""
    X = torch.zeros((ROW_COUNT, feature_count), dtype=dtype)
    centers = torch.zeros((cluster_count, feature_count), dtype=torch.float64)
    int32s = torch.zeros(ROW_COUNT, dtype=torch.int32)
    float32s = int32s.float()
    float64s = int32s.double()
    optional_int32s = None if is_minimal else int32s
    optional_float32s = None if is_minimal else float32s
    optional_float64s = None if is_minimal else float64s
    compute_dtype = torch.promote_types(dtype, torch.float32)
    origin_and_scale = torch.ones(packing.pad_feature_count(feature_count) + 1, dtype=compute_dtype)
    partial_sums = centers.new_zeros((2, cluster_count, 2, feature_count))

    packed = packing.pack_centers(centers, centers, origin_and_scale)
    filtering.filter_rows(X, optional_int32s, packed, int32s, optional_float32s, optional_float64s)
    bounds.find_active_rows(int32s, float32s, float64s)
    candidate_bits = tensor_core_filter.find_candidates(X, int32s, float32s, packed)
    refine.refine_in_float64(X, int32s, centers, candidate_bits, int32s)
    distances.compute_squared_distances(X, optional_int32s, centers, int32s)
    distances.compute_pairwise_distances(X, centers, torch.zeros((ROW_COUNT, cluster_count), dtype=compute_dtype))
    distances.compute_potential_reductions(X, optional_float64s, float64s, centers[:256], origin_and_scale[:1])
    cluster_sums.accumulate_rows(X, optional_float64s, int32s.long(), int32s.long(), partial_sums, float64s)
    cluster_sums.compute_means(partial_sums, float64s, float64s, round_to_float32=dtype == torch.float32)


def main(capability, *cases):
    triton.runtime.driver.set_active(StubDriver(int(capability)))
    run_kernel = triton.JITFunction.run
    descriptions = []

    def compile_without_launch(kernel, *args, grid, warmup, **kwargs):
        compiled_kernel = run_kernel(kernel, *args, grid=grid, warmup=True, **kwargs)
        descriptions.append({"case": case} | describe_kernel(compiled_kernel))

    triton.JITFunction.run = compile_without_launch
    for case in cases:
        dtype_name, feature_count, cluster_count, *suffix = case.split(":")
        call_all_launchers(getattr(torch, dtype_name), int(feature_count), int(cluster_count), bool(suffix))
    print(json.dumps(descriptions))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""The instruction set extensions of the CPU that Numba compiles for."""

from numba import config
from numba.core.codegen import get_host_cpu_features

# Numba applies the same rule, so NUMBA_CPU_FEATURES and NUMBA_CPU_NAME=generic also select kentroid's code paths.
FEATURES = (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")

HAS_AVX2 = "+avx2" in FEATURES
HAS_AVX512 = "+avx512bw" in FEATURES
HAS_VNNI = ("+avx512vnni" if HAS_AVX512 else "+avxvnni") in FEATURES

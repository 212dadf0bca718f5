"""Triton kernels, each beside the function that launches it. Only the GPU back end imports them.

`X` is a contiguous matrix of any floating-point dtype, and offsets into it are 64-bit. No kernel adds floating-point
values atomically, so results do not depend on the order in which programs run. Every launch sets `enable_fp_fusion`,
because its default depends on the Triton version.
"""

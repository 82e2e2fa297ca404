"""What the `tuning.py` of every folder shares.

Each class in those files is a policy: the tile sizes of one kernel, or the thresholds of one choice
between kernels. They were measured with Triton 3.6 on an H100 80GB HBM3, or for `topk` on an H200.

- The "cases" that a policy names are the benchmarks of `make bench` that show a change to it.
- A dict with the keys 1 to 8 is indexed by the bytes of an element.
- A name that ends in `_L2` is a share of the L2 cache that the GPU reports: 50 MiB on that H100.
"""

from typing import NamedTuple


class Tiling(NamedTuple):
    """The elements that one program handles, and its warps."""

    tile: int
    warps: int = 4

"""What the experts' products share: a step on the tensor cores, and a tile that fits the GPU."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Callable

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..._runtime import INTERPRETED, Run
from ..._runtime.devices import caches, capability
from .tuning import OtherGPUs, ProductTile

_INTERPRETED = tl.constexpr(INTERPRETED)
# Triton does not use the tensor cores of older GPUs.
_FIRST_WITH_TENSOR_CORES, _HOPPER = (8, 0), (9, 0)


def in_torchs_precision(
    x: Tensor, exact_method: str, bind: Callable[[str], Run[..., Tensor]]
) -> Run[..., Tensor]:
    """Return a product that multiplies float32 in TF32 only when torch's setting allows that.

    `bind` takes one of Triton's `input_precision` methods. The setting is read on every call.
    """
    has_tf32 = capability(x) >= _FIRST_WITH_TENSOR_CORES and not torch.version.hip
    if x.dtype is not torch.float32 or not has_tf32:
        return bind("ieee")
    exact, rough, matmul = bind(exact_method), bind("tf32"), torch.backends.cuda.matmul
    return lambda *operands: (rough if matmul.fp32_precision == "tf32" else exact)(*operands)


def for_rows(choices: dict[float, ProductTile], rows_per_expert: float) -> ProductTile:
    """Return the first tile whose key is at least `rows_per_expert`."""
    return next(tile for most, tile in choices.items() if rows_per_expert <= most)


def fitted(tile: ProductTile, left: Tensor, right: Tensor) -> ProductTile:
    """The tile, shrunk until it fits this GPU's registers and shared memory, for these operands."""
    if capability(left) < _FIRST_WITH_TENSOR_CORES:
        tile = OtherGPUs.TURING._replace(rows=min(tile.rows, OtherGPUs.TURING.rows))
    elif capability(left) != _HOPPER or torch.version.hip:
        if left.itemsize == 4 and tile.rows >= OtherGPUs.FLOAT32.rows:
            tile = OtherGPUs.FLOAT32
        warps = 8 if tile.rows * tile.columns >= OtherGPUs.EIGHT_WARPS else tile.warps
        tile = tile._replace(warps=warps, registers=OtherGPUs.REGISTERS)

    def size(tile: ProductTile) -> int:
        stage = (tile.rows * left.itemsize + tile.columns * right.itemsize) * tile.step
        return stage * tile.unroll * tile.stages

    return next(tile for tile in _ever_smaller(tile) if size(tile) <= caches(left).shared)


def _ever_smaller(tile: ProductTile) -> Iterator[ProductTile]:
    while True:
        yield tile
        if tile.stages > 3:
            tile = tile._replace(stages=3)
        elif tile.unroll > 1:
            tile = tile._replace(unroll=tile.unroll // 2)
        elif tile.step > 32:
            tile = tile._replace(step=tile.step // 2)
        else:
            tile = tile._replace(columns=tile.columns // 2)


@triton.jit
def plus_product(
    total: tl.tensor, left: tl.tensor, right: tl.tensor, METHOD: tl.constexpr
) -> tl.tensor:
    """Return `total + left @ right`. The last total must go through `finished`."""
    if METHOD != "ieee" and METHOD != "tf32":
        # These methods split each operand into rounded parts, and the largest floats would round
        # to infinity. So both are halved.
        left, right = left * 0.5, right * 0.5
    if _INTERPRETED:  # The interpreter multiplies only float32 correctly, and has one method.
        total = tl.dot(left.to(tl.float32), right.to(tl.float32), total, input_precision="ieee")
    else:
        total = tl.dot(left, right, total, input_precision=METHOD)
    return total


@triton.jit
def finished(total: tl.tensor, METHOD: tl.constexpr) -> tl.tensor:
    """Undo the halving of both operands in `plus_product`."""
    return total * 4 if METHOD != "ieee" and METHOD != "tf32" else total

"""Selection by mask, and compaction."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, Callable

import torch
from torch import Tensor

from .. import peers
from ..timing import Call
from ..torch_compaction import SPELLINGS
from .contest import BF16, F32, Case, Contest, data, label, like_torch


def _mask(*shape: int, kept: float = 0.5, run: int = 1) -> Tensor:
    """Random flags, in runs of `run` equal ones."""
    n = math.prod(shape)
    flags = torch.rand(-(-n // run), device="cuda") < kept
    return flags.repeat_interleave(run)[:n].view(shape)


def _selected_bytes(x: Tensor, mask: Tensor) -> int:
    return int(mask.expand_as(x).sum()) * x.itemsize


def select(
    bitsieve: Any, n: int, dtype: torch.dtype, kept: float, run: int = 1, rivals: bool = True
) -> Contest:
    x, mask = data(n, dtype=dtype), _mask(n, kept=kept, run=run)
    calls = like_torch(bitsieve, "masked_select", x, mask, rivals=rivals)
    calls["CUB"] = peers.cub(x, mask)
    return Contest(x.nbytes + n + _selected_bytes(x, mask), calls)


def select_static(bitsieve: Any, n: int, dtype: torch.dtype) -> Contest:
    x, mask = data(n, dtype=dtype), _mask(n)
    size = int(mask.sum())
    calls = {
        "ours": lambda: bitsieve.masked_select_static(x, mask, size=size)[0],
        "torch": lambda: x.masked_select(mask),
        "CUB": peers.cub(x, mask),
    }
    return Contest(x.nbytes + n + size * x.itemsize, calls, ("ours", "CUB"))


def select_view(bitsieve: Any, view: Callable[[Tensor], Tensor], of_mask: bool = True) -> Contest:
    x = view(data(8192, 8192, dtype=F32))
    mask = view(_mask(8192, 8192)) if of_mask else _mask(*x.shape)
    calls = like_torch(bitsieve, "masked_select", x, mask, rivals=False)
    return Contest(x.nbytes + mask.nbytes + _selected_bytes(x, mask), calls)


def select_backward(bitsieve: Any, n: int, dtype: torch.dtype) -> Contest:
    x, mask = data(n, dtype=dtype).requires_grad_(), _mask(n)
    grad = data(int(mask.sum()), dtype=dtype)
    calls: dict[str, Call | None] = {
        name: partial(torch.autograd.grad, module.masked_select(x, mask), x, grad, True)
        for name, module in (("ours", bitsieve), ("torch", torch))
    }
    return Contest(x.nbytes + n + grad.nbytes, calls)


def select_rows(bitsieve: Any, rows: int, width: int, dtype: torch.dtype) -> Contest:
    x, mask = data(rows, width, dtype=dtype), _mask(rows, 1)
    calls, flat = like_torch(bitsieve, "masked_select", x, mask, rivals=False), mask[:, 0]
    calls["x[mask]"] = lambda: x[flat].view(-1)
    return Contest(rows + 2 * _selected_bytes(x, mask), calls)


def scatter(bitsieve: Any, rows: int, width: int, dtype: torch.dtype) -> Contest:
    x, mask = data(rows, width, dtype=dtype), _mask(rows, 1)
    source = data(int(mask.sum()) * width, dtype=dtype)
    calls = like_torch(bitsieve, "masked_scatter", x, mask, source)
    return Contest(2 * x.nbytes + rows, calls, ("ours", "torch"))


def put_in_place(bitsieve: Any, rows: int, width: int) -> Contest:
    x, mask = data(rows, width, dtype=BF16), _mask(rows, kept=0.25)
    source, wide = data(int(mask.sum()), width, dtype=BF16), mask[:, None]
    ours, scattered, torchs, theirs, inductors = (x.clone() for _ in range(5))
    calls: dict[str, Call | None] = {
        "ours": lambda: bitsieve.Selection(mask).put_(ours, source),
        "torch": lambda: torchs.index_put_((mask,), source),
        "compiled": peers.compiled(Tensor.index_put_, inductors, (mask,), source),
        "ours masked_scatter_": lambda: bitsieve.masked_scatter_(scattered, wide, source),
        "torch masked_scatter_": lambda: theirs.masked_scatter_(wide, source),
    }
    return Contest(rows + 2 * source.nbytes, calls)


def take_along(bitsieve: Any, planes: int, n: int, dtype: torch.dtype) -> Contest:
    x, mask = (data(planes, n, dtype=F32) * 1000).to(dtype), _mask(n)
    calls: dict[str, Call | None] = {
        "ours": lambda: bitsieve.Selection(mask).take(x, dim=1),
        "torch": lambda: x[:, mask],
        "compiled": peers.compiled(lambda x, mask: x[:, mask], x, mask),
    }
    return Contest(x.nbytes + n + _selected_bytes(x, mask), calls)


def compact(bitsieve: Any, shape: tuple[int, ...]) -> Contest:
    """To half the length. Every row keeps that many or more, so torch needs no padding."""
    (rows, length), x = shape[:2], data(*shape, dtype=BF16)
    mask, size = data(rows, length, dtype=F32).argsort() < 0.6 * length, length // 2

    def by_sorting(x: Tensor, mask: Tensor) -> Tensor:
        order = (~mask).argsort(dim=1, stable=True)[:, :size]
        return x.gather(1, order[..., None].expand(-1, -1, shape[2]) if x.ndim > 2 else order)

    calls: dict[str, Call | None] = {
        "ours": lambda: bitsieve.Selection(mask).compact(x, size=size),
        "torch": partial(by_sorting, x, mask),
        "compiled": peers.compiled(by_sorting, x, mask),
    }
    return Contest(mask.nbytes + 2 * x[:, :size].nbytes, calls, tuple(calls))


def offsets(bitsieve: Any, rows: int, length: int) -> Contest:
    mask = _mask(rows, length)
    calls: dict[str, Call | None] = {
        "ours": lambda: bitsieve.Selection(mask).offsets,
        "torch": lambda: torch.nn.functional.pad(mask.sum(1).cumsum(0, dtype=torch.int32), (1, 0)),
    }
    return Contest(mask.nbytes, calls)


def nonzero(bitsieve: Any, shape: tuple[int, ...], kept: float = 0.5) -> Contest:
    mask = _mask(*shape, kept=kept)
    calls = like_torch(bitsieve, "nonzero", mask)
    return Contest(mask.nbytes + 8 * len(shape) * int(mask.sum()), calls)


def nonzero_static(bitsieve: Any, shape: tuple[int, ...]) -> Contest:
    mask = _mask(*shape)
    size = int(mask.sum())
    calls: dict[str, Call | None] = {
        "ours": lambda: bitsieve.nonzero_static(mask, size=size),
        "torch": lambda: torch.nonzero_static(mask, size=size),
    }
    return Contest(mask.nbytes + 8 * len(shape) * size, calls, ("ours", "torch"))


def bits(bitsieve: Any, n: int) -> Contest:
    mask = _mask(n)

    def round_trip(package: Any) -> Tensor:
        return package.unpack_bits(package.pack_bits(mask), n)

    calls: dict[str, Call | None] = {
        "ours": partial(round_trip, bitsieve),
        "torch": partial(round_trip, bitsieve.reference),
    }
    return Contest(2 * (n + n // 8), calls)


def compaction(bitsieve: Any, rows: int, k: int) -> Contest:
    yv = data(rows, k, dtype=BF16)
    yi = torch.randint(128, (rows, k), dtype=torch.int32, device="cuda")
    arguments = yv, yi, bitsieve.pack_bits(_mask(rows, 128))
    calls: dict[str, Call | None] = {
        "ours": partial(bitsieve.compaction, *arguments),
        "torch": peers.fastest([partial(spelling, *arguments) for spelling in SPELLINGS]),
        "compiled": peers.fastest([peers.compiled(spelling, *arguments) for spelling in SPELLINGS]),
        "triton_kernels": peers.triton_kernels("compaction", *arguments),
    }
    return Contest(2 * (yv.nbytes + yi.nbytes) + 16 * rows, calls, tuple(calls))


def cases() -> Iterator[tuple[str, Case]]:
    odd = 100_000_007
    for dtype in (F32, BF16):
        tag = label(dtype)
        for kept in (0.01, 0.5, 0.99):
            yield f"select 2^28 {tag} {kept:.0%}", partial(select, n=2**28, dtype=dtype, kept=kept)
        for kept, run in ((0.1, 1), (0.5, 1), (0.1, 5000), (0.5, 5000)):
            name = f"select {odd} {tag} {kept:.0%}" + (f" in runs of {run}" if run > 1 else "")
            yield name, partial(select, n=odd, dtype=dtype, kept=kept, run=run, rivals=False)
        for n in (2**28, 2**24, 5_000_011):
            yield f"static {label(n)} {tag}", partial(select_static, n=n, dtype=dtype)
    yield "view misaligned", partial(select_view, view=lambda x: x.view(-1)[1:])
    yield "view sliced", partial(select_view, view=lambda x: x[:, :8000])
    yield "view transposed", partial(select_view, view=lambda x: x.t())
    yield "view transposed, mask contiguous", partial(select_view, view=Tensor.t, of_mask=False)

    for n, dtype in ((2**26, F32), (odd, BF16)):
        tag = f"{label(n)} {label(dtype)}"
        yield f"backward {tag}", partial(select_backward, n=n, dtype=dtype)
        yield f"scatter {tag}", partial(scatter, rows=n, width=1, dtype=dtype)
    for rows, width, dtype in ((32768, 4096, BF16), (30011, 1001, BF16), (5_000_011, 3, F32)):
        tag = f"{rows}x{width} {label(dtype)}"
        yield f"rows select {tag}", partial(select_rows, rows=rows, width=width, dtype=dtype)
        yield f"rows scatter {tag}", partial(scatter, rows=rows, width=width, dtype=dtype)

    for rows, width in ((32768, 4096), (70_001, 1001)):
        yield f"put_ {rows}x{width}", partial(put_in_place, rows=rows, width=width)
    for planes, n, dtype in ((2, 8_000_000, torch.int64), (30011, 1001, F32)):
        name = f"take dim 1 {planes}x{n} {label(dtype)}"
        yield name, partial(take_along, planes=planes, n=n, dtype=dtype)
    for batch in ((256, 8192, 128), (301, 4099, 80), (4099, 8191), (64, 4096)):
        yield f"compact {label(batch)}", partial(compact, shape=batch)

    for shape in ((2**26,), (8192, 8192), (301, 401, 503)):
        yield f"nonzero {label(shape)}", partial(nonzero, shape=shape)
    yield f"nonzero {odd} 1%", partial(nonzero, shape=(odd,), kept=0.01)
    yield "nonzero 8192x8192 1%", partial(nonzero, shape=(8192, 8192), kept=0.01)
    yield "nonzero_static 8192x8192", partial(nonzero_static, shape=(8192, 8192))

    for rows, k in ((2**20, 8), (2**20, 6), (2**20, 10), (100_003, 50), (8192, 4), (128, 4)):
        yield f"compaction {label(rows)}x{k}", partial(compaction, rows=rows, k=k)

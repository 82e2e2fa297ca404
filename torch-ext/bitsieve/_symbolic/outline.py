"""The stand-in for a tensor while its call is prepared."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Callable

import torch
from torch import Tensor

from .symbols import Trace

Dims = tuple[int, ...]


def contiguous_strides(shape: Sequence[int]) -> Dims:
    strides, step = [], 1
    for size in shape[::-1]:
        strides.append(step)
        step = step * (size or 1)
    return tuple(strides[::-1])


class Outline:
    """Like a tensor, but with symbols for sizes and strides, no data, and an address modulo 16.

    It has only the tensor methods that checks and launchers use. Those functions are annotated as
    taking a `Tensor`. Any other method raises, so a `prepare` cannot depend on something that the
    cache does not test.
    """

    layout, is_nested, is_quantized = torch.strided, False, False

    def __init__(
        self, shape: Dims, strides: Dims, dtype: torch.dtype, device: torch.device, address: int = 0
    ) -> None:
        self.shape, self._strides, self.ndim = shape, strides, len(shape)
        self.dtype, self.itemsize = dtype, dtype.itemsize
        self.device, self.is_cuda = device, device.type == "cuda"
        self._address, self._is_inference = address % 16, False

    @staticmethod
    def of(x: Tensor, trace: Trace, shape_name: str, strides_name: str | None) -> Outline:
        """Make the outline of `x`, whose shape and strides have these variables in the trace.

        `strides_name` is None for a contiguous tensor, whose strides follow from its shape.
        """

        def read(formula: str, values: Sequence[int]) -> Dims:
            return tuple(trace.symbol(f"{formula}[{d}]", n, least=0) for d, n in enumerate(values))

        # Most comparisons ask whether a size is 0 or 1. Making those sizes plain integers, and
        # requiring the others to be larger, answers them all at once.
        shape = tuple(n if n > 1 else int(n != 0) for n in read(shape_name, x.shape))
        strides = read(strides_name, x.stride()) if strides_name else contiguous_strides(shape)
        outline = Outline(shape, strides, x.dtype, x.device, x.data_ptr())
        outline._is_inference = x.is_inference()
        return outline

    def stride(self, dim: int | None = None) -> Any:
        return self._strides if dim is None else self._strides[dim]

    def numel(self) -> int:
        return math.prod(self.shape[::-1])  # In this order it shares the strides' formulas.

    def is_contiguous(self) -> bool:
        dims = zip(self.shape, self._strides, contiguous_strides(self.shape))
        return 0 in self.shape or all(size == 1 or stride == usual for size, stride, usual in dims)

    def data_ptr(self) -> int:
        return self._address

    def get_device(self) -> int:
        return self.device.index if self.is_cuda else -1

    def is_floating_point(self) -> bool:
        return self.dtype.is_floating_point

    def is_complex(self) -> bool:
        return self.dtype.is_complex

    def is_inference(self) -> bool:
        return self._is_inference

    # Copies.

    def new_empty(self, shape: Dims) -> Outline:
        return Outline(tuple(shape), contiguous_strides(shape), self.dtype, self.device)

    def to(self, dtype: torch.dtype, *, memory_format: torch.memory_format) -> Outline:
        assert dtype is not self.dtype and memory_format is torch.contiguous_format
        return Outline(self.shape, contiguous_strides(self.shape), dtype, self.device)

    def contiguous(self) -> Outline:
        return self if self.is_contiguous() else self.new_empty(self.shape)

    # Views.

    def __getitem__(self, key: Any) -> Outline:
        """Only None, which adds a dim, 0, which drops one, and slices like `:n` are supported."""
        dims, kept = list(zip(self.shape, self._strides)), []
        for item in key if isinstance(key, tuple) else (key,):
            if item is None:
                kept.append((1, math.prod(dims[0]) if dims else 1))
                continue
            size, stride = dims.pop(0)
            if isinstance(item, slice):
                kept.append((size if item.stop is None else min(size, item.stop), stride))
        return self._viewed(*kept, *dims)

    def view(self, shape: Sequence[int]) -> Outline:
        """Only a contiguous tensor is supported, or a vector that just gains dims of size 1."""
        strides = contiguous_strides(shape) if self.is_contiguous() else self._strides * len(shape)
        return self._viewed(*zip(shape, strides))

    def expand(self, shape: Sequence[int]) -> Outline:
        dims = [(1, 0)] * (len(shape) - self.ndim) + list(zip(self.shape, self._strides))
        strides = [0 if size == 1 else stride for size, stride in dims]
        return self._viewed(*zip(shape, strides))

    @property
    def mT(self) -> Outline:
        *outer, rows, columns = zip(self.shape, self._strides)
        return self._viewed(*outer, columns, rows)

    @property
    def real(self) -> Outline:
        return self._part(0)

    @property
    def imag(self) -> Outline:
        return self._part(self.itemsize // 2)

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, arguments: Any, keywords: Any = None
    ) -> Any:
        if function is torch.view_as_real:
            real = arguments[0].real
            return real._viewed(*zip(real.shape, real.stride()), (2, 1))
        if function is torch.broadcast_tensors:
            ndim = max(x.ndim for x in arguments)
            padded = ((1,) * (ndim - x.ndim) + x.shape for x in arguments)
            shape = [next((n for n in sizes if n != 1), 1) for sizes in zip(*padded)]
            return tuple(x.expand(shape) for x in arguments)
        return NotImplemented

    def _viewed(self, *dims: tuple[int, int]) -> Outline:
        shape, strides = tuple(size for size, _ in dims), tuple(stride for _, stride in dims)
        return Outline(shape, strides, self.dtype, self.device, self._address)

    def _part(self, offset: int) -> Outline:
        """The real or imaginary part, which begins `offset` bytes into each complex element."""
        strides, address = tuple(2 * stride for stride in self._strides), self._address + offset
        return Outline(self.shape, strides, self.dtype.to_real(), self.device, address)

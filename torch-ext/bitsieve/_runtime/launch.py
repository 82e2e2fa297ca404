"""Launching a kernel with little host time: bind its scalars once, then pass only tensors."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, Callable, NamedTuple

import torch
import triton
from torch import Tensor

from .._checks.values import INTEGER_OF_SIZE
from .._internals import TESTED_TRITONS, TRITON, current_stream, starter_of, verdicts_on
from .building import building
from .devices import INTERPRETED

Values = tuple[Any, ...]

# ROCm also specialises on the size of a tensor's storage, which no key here holds.
_KEEPS_VARIANTS = TRITON in TESTED_TRITONS and not INTERPRETED and torch.version.hip is None

# Left to the compiler, whether a product is rounded before it is added differs between releases,
# and between the variants for two layouts. So only `tl.fma` fuses.
_OPTIONS = {"enable_fp_fusion": False}
# Keeps tl.device_assert, without the overflow checks that debug mode adds to all arithmetic.
_ASSERTING = {**_OPTIONS, "debug": True, "sanitize_overflow": False}

_FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64
_UNSIGNED = torch.uint8, torch.uint16, torch.uint32, torch.uint64
_NATIVE = frozenset({*INTEGER_OF_SIZE.values(), *_UNSIGNED, *_FLOATS})


class Kernel:
    """A Triton kernel whose parameters are pointers, then scalars, then constexprs.

    A pointer takes a tensor or None, and the first names the device. A scalar takes an integer, a
    flat tuple of them, or None.
    """

    def __init__(self, name: str, function: Any, asserts: bool) -> None:
        self.name, self.function = name, function
        self.options = _ASSERTING if asserts else _OPTIONS
        self.variants: dict[Values, _Variant] = {}

    def bind(
        self, programs: int, scalars: Values, constants: Values = (), warps: int = 4
    ) -> Launch:
        return Launch(self, programs, scalars, constants, warps)


def kernel(*, unspecialized: str = "", asserts: bool = False) -> Callable[[Any], Kernel]:
    """Decorate a kernel. It is not recompiled for the values of its `unspecialized` scalars."""
    jit = triton.jit(do_not_specialize=unspecialized.split())
    return lambda function: Kernel(function.__name__, jit(function), asserts)


class _Variant(NamedTuple):
    """One compiled form of a kernel."""

    start: Callable[..., None]
    header: Values
    device: int
    compiled: Any  # Triton 3.9 unloads a kernel that nothing holds


class Launch:
    """A kernel with all but its tensors, which must always have the same dtypes and alignment."""

    __slots__ = ("constants", "kernel", "programs", "scalars", "variant", "warps")

    def __init__(
        self, kernel: Kernel, programs: int, scalars: Values, constants: Values, warps: int
    ) -> None:
        self.kernel, self.programs, self.warps = kernel, programs, warps
        self.scalars, self.constants = scalars, constants
        self.variant: _Variant | None = None

    def __call__(self, *tensors: Any) -> None:
        addresses = []  # given a tensor, Triton would ask the driver where it is
        for x in tensors:
            addresses.append(None if x is None else x.data_ptr())
        if variant := self.variant or self._find_variant(tensors, addresses, self.programs):
            start, header, device, _ = variant
            stream = current_stream(device)
            start(self.programs, 1, 1, stream, *header, *addresses, *self.scalars, *self.constants)

    def into(self, new_result: Callable[[], Tensor]) -> Callable[..., Tensor]:
        """Return a `run` that makes the result, and launches with it after its own tensors."""

        def run(*tensors: Any) -> Tensor:
            self(*tensors, result := new_result())
            return result

        return run

    def build(self, *tensors: Any) -> None:
        """Compile now, for a launch that must not fail after an earlier one has written."""
        if self.variant is None:
            self._find_variant(tensors, [None if x is None else x.data_ptr() for x in tensors], 0)

    def arguments(self, tensors: Values) -> Values:
        """As Triton is shown them."""
        return *map(_in_native_dtype, tensors), *self.scalars, *self.constants

    def _find_variant(
        self, tensors: Values, addresses: list[Any], programs: int
    ) -> _Variant | None:
        """Return None after launching so many programs through Triton, which compiles first."""
        if not _KEEPS_VARIANTS:
            self._through_triton(tensors, programs)
            return None
        # The key must tell apart all that Triton does, or a wrong variant runs silently.
        device, variants = tensors[0].get_device(), self.kernel.variants
        key: Values = device, self.warps, self.constants, verdicts_on(self.scalars)
        for x, address in zip(tensors, addresses):
            key += (None,) if x is None else (x.dtype, not address & 15)
        self.variant = variant = variants.get(key)
        if variant is None:
            compiled = self._through_triton(tensors, programs)
            self.variant = variants[key] = _Variant(*starter_of(compiled), device, compiled)
        return variant

    def _through_triton(self, tensors: Values, programs: int) -> Any:
        launch, arguments = self.kernel.function[(programs,)], self.arguments(tensors)
        with building(f"the kernel {self.kernel.name}"):
            return launch(*arguments, num_warps=self.warps, **self.kernel.options)


def _in_native_dtype(x: Tensor | None) -> Tensor | None:
    """Bool, float8 and complex are shown as integers, and complex128 as pairs of float64.

    Triton copies those unchanged on every target. Later launches need only the address.
    """
    if x is None or x.dtype in _NATIVE:
        return x
    return torch.view_as_real(x) if x.itemsize == 16 else x.view(INTEGER_OF_SIZE[x.itemsize])


@contextlib.contextmanager
def watching(watcher: Callable[[Launch, Values, Callable[[], None]], None]) -> Iterator[None]:
    """For tests: give every launch to `watcher(launch, tensors, proceed)`. Blocks nest."""
    proceed = Launch.__call__

    def watched(launch: Launch, *tensors: Any) -> None:
        watcher(launch, tensors, lambda: proceed(launch, *tensors))

    Launch.__call__ = watched  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        Launch.__call__ = proceed  # type: ignore[method-assign]

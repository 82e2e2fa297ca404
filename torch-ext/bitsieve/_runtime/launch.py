"""Launching a kernel with little host time: bind its arguments once, then pass only tensors."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator
from threading import Thread
from typing import Any, Callable, Concatenate, Generic, Literal, NamedTuple, ParamSpec, overload

import torch
import triton
from torch import Tensor

from .._checks.values import INTEGER_OF_SIZE
from .._internals import (
    TESTED_TRITONS,
    TRITON,
    current_gpu,
    current_stream,
    starter_of,
    verdicts_on,
)
from .._symbolic import Sizes, later, pinned
from .building import building
from .devices import INTERPRETED
from .runs import Allocate, Run, Values

# ROCm also specialises on the size of a tensor's storage, which no key here holds.
HAS_FAST_LAUNCH = TRITON in TESTED_TRITONS and not INTERPRETED and torch.version.hip is None

# Left to the compiler, whether a product is rounded before it is added differs between releases,
# and between the variants for two layouts. So only `tl.fma` fuses.
_OPTIONS: dict[str, int] = {"enable_fp_fusion": False}
# Keeps tl.device_assert, without the overflow checks that debug mode adds to all arithmetic.
_ASSERTING = {**_OPTIONS, "debug": True, "sanitize_overflow": False}

_FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64
_UNSIGNED = torch.uint8, torch.uint16, torch.uint32, torch.uint64
_NATIVE = frozenset({*INTEGER_OF_SIZE.values(), *_UNSIGNED, *_FLOATS})


Named = ParamSpec("Named")


class Kernel(Generic[Named]):
    """A Triton kernel whose parameters are pointers, then scalars, then constexprs.

    A pointer takes a tensor or None, and the first names the device. A scalar takes an integer, a
    flat tuple of them, or None.
    """

    def __init__(self, function: Any, pointers: int, unspecialized: str, asserts: bool) -> None:
        self.name, self._unspecialized = function.__name__, unspecialized.split()
        self.function = triton.jit(do_not_specialize=self._unspecialized)(function)
        self._options = _ASSERTING if asserts else _OPTIONS
        self.variants: dict[Values, _Variant] = {}
        self.builders: dict[Values, Thread] = {}
        named = list(inspect.signature(function).parameters.values())[pointers:]
        self._constants = [p.name for p in named if "constexpr" in str(p.annotation)]
        self._scalars = [p.name for p in named if p.name not in self._constants]

    def bind(
        self,
        programs: int,
        warps: int = 4,
        registers: int | None = None,
        *_: Named.args,
        **named: Named.kwargs,
    ) -> Launch:
        """Take all arguments but the pointers, by name.

        `registers` is a thread's budget on an NVIDIA GPU, in place of the assembler's guess.
        """
        if strays := named.keys() ^ {*self._scalars, *self._constants}:
            raise TypeError(f"{self.name} is bound with too many or too few of {sorted(strays)}")
        constants = tuple(pinned(named[name]) for name in self._constants)
        for name in self._scalars:
            _pin_variant(named[name], is_specialized=name not in self._unspecialized)
        scalars = tuple(named[name] for name in self._scalars)
        options = {**self._options, "num_warps": pinned(warps)}
        if registers and torch.version.hip is None:
            options["maxnreg"] = registers
        return Launch(self, options, later((programs, (*scalars, *constants))), constants)


def _pin_variant(scalar: Any, is_specialized: bool) -> None:
    """Ask what Triton does of an integer, so that one path's launch always has one variant."""
    if isinstance(scalar, tuple):
        for item in scalar:
            _pin_variant(item, is_specialized)
    elif scalar is not None and not (is_specialized and scalar == 1):
        _ = -(2**31) <= scalar < 2**31 or scalar < 2**63
        _ = is_specialized and scalar % 16 == 0


# An overload for each number of pointers shows mypy which parameters are left to `bind`.
@overload
def kernel(
    pointers: Literal[2], unspecialized: str = "", asserts: bool = False
) -> Callable[[Callable[Concatenate[Any, Any, Named], None]], Kernel[Named]]: ...
@overload
def kernel(
    pointers: Literal[3], unspecialized: str = "", asserts: bool = False
) -> Callable[[Callable[Concatenate[Any, Any, Any, Named], None]], Kernel[Named]]: ...
@overload
def kernel(
    pointers: Literal[4], unspecialized: str = "", asserts: bool = False
) -> Callable[[Callable[Concatenate[Any, Any, Any, Any, Named], None]], Kernel[Named]]: ...
@overload
def kernel(
    pointers: Literal[5], unspecialized: str = "", asserts: bool = False
) -> Callable[[Callable[Concatenate[Any, Any, Any, Any, Any, Named], None]], Kernel[Named]]: ...
@overload
def kernel(
    pointers: Literal[6], unspecialized: str = "", asserts: bool = False
) -> Callable[
    [Callable[Concatenate[Any, Any, Any, Any, Any, Any, Named], None]], Kernel[Named]
]: ...
@overload
def kernel(
    pointers: Literal[7], unspecialized: str = "", asserts: bool = False
) -> Callable[
    [Callable[Concatenate[Any, Any, Any, Any, Any, Any, Any, Named], None]], Kernel[Named]
]: ...
@overload
def kernel(
    pointers: Literal[8], unspecialized: str = "", asserts: bool = False
) -> Callable[
    [Callable[Concatenate[Any, Any, Any, Any, Any, Any, Any, Any, Named], None]], Kernel[Named]
]: ...
def kernel(pointers: int, unspecialized: str = "", asserts: bool = False) -> Any:
    """Decorate a kernel. It is not recompiled for the values of its `unspecialized` scalars."""
    return lambda function: Kernel(function, pointers, unspecialized, asserts)


class _Variant(NamedTuple):
    """One compiled form of a kernel."""

    start: Callable[..., None]
    header: Values
    device: int
    compiled: Any  # Triton 3.9 unloads a kernel that nothing holds


class Launch:
    """A kernel with all but its tensors, which must always have the same dtypes and alignment.

    Given meta tensors, it launches nothing, and starts to compile for the current GPU in a thread.

    Attributes:
        options: for Triton's compiler.
        measured: gives a call's programs, and its arguments after the pointers.
    """

    __slots__ = ("constants", "kernel", "measured", "options", "variant")

    def __init__(
        self,
        kernel: Kernel[...],
        options: dict[str, int],
        measured: Callable[[Sizes], tuple[int, Values]],
        constants: Values,
    ) -> None:
        self.kernel, self.options = kernel, options
        self.measured, self.constants = measured, constants
        self.variant: _Variant | None = None

    def __call__(self, sizes: Sizes, *tensors: Tensor | None, programs: int = 0) -> None:
        """`programs` replaces the number that was bound, where only a count can tell it."""
        bound_programs, arguments = self.measured(sizes)
        addresses = []  # Given a tensor, Triton would ask the driver where it is.
        for x in tensors:
            addresses.append(None if x is None else x.data_ptr())
        programs = programs or bound_programs
        if variant := self.variant or self._find_variant(programs, tensors, arguments):
            start, header, device, _ = variant
            start(programs, 1, 1, current_stream(device), *header, *addresses, *arguments)

    def build(self, sizes: Sizes, *tensors: Tensor | None) -> None:
        """Compile now, for a launch that must not fail after an earlier one has written."""
        if self.variant is None:
            self._find_variant(0, tensors, self.measured(sizes)[1])

    def _find_variant(self, programs: int, tensors: Values, arguments: Values) -> _Variant | None:
        """Return None after launching so many programs through Triton, which compiles first."""
        if tensors[0].is_meta:
            self._build_ahead(tensors, arguments)
            return None
        if not HAS_FAST_LAUNCH:
            self._through_triton(programs, tensors, arguments)
            return None
        device, variants = tensors[0].get_device(), self.kernel.variants
        self.variant = variant = variants.get(key := self._key(device, tensors, arguments))
        if variant is None:
            if builder := self.kernel.builders.pop(key, None):
                builder.join()
            compiled = self._through_triton(programs, tensors, arguments)
            self.variant = variants[key] = _Variant(*starter_of(compiled), device, compiled)
        return variant

    def _key(self, device: int, tensors: Values, arguments: Values) -> Values:
        """It must tell apart all that Triton does, or a wrong variant runs silently."""
        scalars = arguments[: len(arguments) - len(self.constants)]
        key: Values = device, *self.options.values(), self.constants, verdicts_on(scalars)
        for x in tensors:
            key += (None,) if x is None else (x.dtype, not x.data_ptr() & 15)
        return key

    def _build_ahead(self, tensors: Values, arguments: Values) -> None:
        if not HAS_FAST_LAUNCH:
            return
        kernel, key = self.kernel, self._key(device := current_gpu(), tensors, arguments)
        if key in kernel.variants or key in kernel.builders:
            return
        arguments = *map(_in_native_dtype, tensors), *arguments

        def build() -> None:
            # The first launch meets any failure again, and reports it.
            with contextlib.suppress(Exception), torch.cuda.device(device):
                starter_of(kernel.function.warmup(*arguments, grid=(1,), **self.options))

        (builder := Thread(target=build)).start()
        kernel.builders[key] = builder

    def _through_triton(self, programs: int, tensors: Values, arguments: Values) -> Any:
        launch, pointers = self.kernel.function[(programs,)], map(_in_native_dtype, tensors)
        with building(f"the kernel {self.kernel.name}"):
            return launch(*pointers, *arguments, **self.options)


def into(launch: Run[..., None], new_result: Allocate) -> Run[..., Tensor]:
    """Return a `run` that makes the result, and launches with it after its own tensors."""

    def run(sizes: Sizes, *tensors: Tensor | None) -> Tensor:
        launch(sizes, *tensors, result := new_result(sizes))
        return result

    return run


def _in_native_dtype(x: Tensor | None) -> Tensor | None:
    """Bool, float8 and complex are shown as integers, and complex128 as pairs of float64.

    Triton copies those unchanged on every target. Later launches need only the address.
    """
    if x is None or x.dtype in _NATIVE:
        return x
    return torch.view_as_real(x) if x.itemsize == 16 else x.view(INTEGER_OF_SIZE[x.itemsize])


class Watched(NamedTuple):
    """One start of a launch, with its `arguments` as Triton is shown them."""

    bound: Launch
    kernel: Kernel[...]
    programs: int
    options: dict[str, int]
    arguments: Values


@contextlib.contextmanager
def watching(watcher: Callable[[Watched, Values, Callable[[], None]], None]) -> Iterator[None]:
    """For tests: give every launch to `watcher(watched, tensors, proceed)`. Blocks nest."""
    proceed = Launch.__call__

    def watch(launch: Launch, sizes: Sizes, *tensors: Any, programs: int = 0) -> None:
        bound_programs, arguments = launch.measured(sizes)
        arguments = *map(_in_native_dtype, tensors), *arguments
        watched = Watched(
            launch, launch.kernel, programs or bound_programs, launch.options, arguments
        )
        watcher(watched, tensors, lambda: proceed(launch, sizes, *tensors, programs=programs))

    Launch.__call__ = watch  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        Launch.__call__ = proceed  # type: ignore[method-assign]

"""Launching a kernel with little host time: bind its arguments once, then pass only tensors.

A variant is one compiled form of a kernel. Triton compiles one for each combination of compiler
options, constexprs, dtypes and alignments of pointers, and properties of integers (`verdicts_on`).
"""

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
    current_gpu,
    current_stream,
    starter_of,
    verdicts_on,
)
from .._symbolic import Sizes, later, pinned
from .building import building
from .devices import HAS_FAST_LAUNCH
from .runs import Allocate, Run, Values

# The compiler would fuse a multiplication and an addition in some releases and variants, and not in
# others, which changes the rounding. With this option only `tl.fma` fuses them.
_OPTIONS: dict[str, int] = {"enable_fp_fusion": False}
# These keep `tl.device_assert`, without the overflow checks that debug mode adds to all arithmetic.
_ASSERTING = {**_OPTIONS, "debug": True, "sanitize_overflow": False}

_FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64
_UNSIGNED = torch.uint8, torch.uint16, torch.uint32, torch.uint64
_NATIVE = frozenset({*INTEGER_OF_SIZE.values(), *_UNSIGNED, *_FLOATS})


Named = ParamSpec("Named")


class Kernel(Generic[Named]):
    """A Triton kernel whose parameters are pointers, then scalars, then constexprs.

    A pointer takes a tensor or None. The first must be a tensor, and decides the device. A scalar
    takes an integer, a flat tuple of integers, or None.

    Attributes:
        variants: the compiled variants, by `Launch._key`.
        builders: the threads that compile variants ahead of their first launch, by the same key.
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
        """Return a launch of `programs` programs, given every argument but the pointers by name.

        `registers` limits a thread's registers on an NVIDIA GPU, in place of the assembler's guess.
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
    """Make the comparisons on an integer by which Triton picks a variant.

    Comparing a symbol leaves a condition in its trace, so the answers are not needed here. The
    conditions ensure that all calls on one path need the same variant.
    """
    if isinstance(scalar, tuple):
        for item in scalar:
            _pin_variant(item, is_specialized)
    elif scalar is not None and not (is_specialized and scalar == 1):
        _ = -(2**31) <= scalar < 2**31 or scalar < 2**63  # Is it int32, int64 or uint64?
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
    """Return a decorator that makes a `Kernel` of a Triton function.

    Args:
        pointers: how many of its leading parameters are pointers.
        unspecialized: the names of scalars, separated by spaces, that get no separate variant for
            being 1 or a multiple of 16.
        asserts: whether to compile its `tl.device_assert` calls.
    """
    return lambda function: Kernel(function, pointers, unspecialized, asserts)


class _Variant(NamedTuple):
    """One compiled form of a kernel, with the `start` and `header` that `starter_of` gives."""

    start: Callable[..., None]
    header: Values
    device: int
    compiled: Any  # This keeps it alive: Triton 3.9 unloads a kernel that nothing refers to.


class Launch:
    """A kernel with every argument bound except its tensors.

    Every call must pass tensors of the same dtypes and alignment. A call with meta tensors launches
    nothing, and starts a thread that compiles the kernel for the current GPU.

    Attributes:
        options: the options for Triton's compiler.
        measured: `measured(sizes)` gives the number of programs, and the arguments that follow the
            pointers.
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
        """Launch. `programs` replaces the bound number, for a grid that depends on the data."""
        bound_programs, arguments = self.measured(sizes)
        addresses = []  # Given a tensor, Triton would ask the driver where it is.
        for x in tensors:
            addresses.append(None if x is None else x.data_ptr())
        programs = programs or bound_programs
        if variant := self.variant or self._find_variant(programs, tensors, arguments):
            start, header, device, _ = variant
            start(programs, 1, 1, current_stream(device), *header, *addresses, *arguments)

    def build(self, sizes: Sizes, *tensors: Tensor | None) -> None:
        """Compile without launching, so that no build fails after another kernel has written."""
        if self.variant is None:
            self._find_variant(0, tensors, self.measured(sizes)[1])

    def _find_variant(self, programs: int, tensors: Values, arguments: Values) -> _Variant | None:
        """Return the variant for the caller to start, or None if there is nothing left to start.

        A variant that is not in the table is launched here through Triton, which compiles it.
        """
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
        """Name a variant. A key that misses one of Triton's distinctions runs the wrong one."""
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
            # If this fails, the first real launch fails in the same way and reports it.
            with contextlib.suppress(Exception), torch.cuda.device(device):
                starter_of(kernel.function.warmup(*arguments, grid=(1,), **self.options))

        (builder := Thread(target=build)).start()
        kernel.builders[key] = builder

    def _through_triton(self, programs: int, tensors: Values, arguments: Values) -> Any:
        launch, pointers = self.kernel.function[(programs,)], map(_in_native_dtype, tensors)
        with building(f"the kernel {self.kernel.name}"):
            return launch(*pointers, *arguments, **self.options)


def into(launch: Run[..., None], new_result: Allocate) -> Run[..., Tensor]:
    """Return a `run` that allocates a result, passes it as the last tensor, and returns it."""

    def run(sizes: Sizes, *tensors: Tensor | None) -> Tensor:
        launch(sizes, *tensors, result := new_result(sizes))
        return result

    return run


def _in_native_dtype(x: Tensor | None) -> Tensor | None:
    """View bool, float8 and complex64 as integers, and complex128 as pairs of float64.

    Triton copies those unchanged on every target. The fast launch passes only addresses, so it
    needs the view only to compile.
    """
    if x is None or x.dtype in _NATIVE:
        return x
    return torch.view_as_real(x) if x.itemsize == 16 else x.view(INTEGER_OF_SIZE[x.itemsize])


class Watched(NamedTuple):
    """One call of a `Launch`, with its `arguments` as Triton sees them."""

    bound: Launch
    kernel: Kernel[...]
    programs: int
    options: dict[str, int]
    arguments: Values


@contextlib.contextmanager
def watching(watcher: Callable[[Watched, Values, Callable[[], None]], None]) -> Iterator[None]:
    """For tests: hand each launch in the block to `watcher(watched, tensors, proceed)`.

    The launch happens only if the watcher calls `proceed()`. These blocks can be nested.
    """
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
